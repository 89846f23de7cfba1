"""Loads, stores and atomics. The runtime checks each address and says where its bytes lie."""

from tests.emulator.errors import UnsupportedPtx
from tests.emulator.translation.operands import c_type, width
from tests.emulator.translation.parser import split_list
from tests.emulator.translation.table import translates

_ELEMENTS = "(?:.v([24]))?.([bus](?:8|16|32|64)|f32|f64)"
_ATOMIC = "(atom|red)(?:.relaxed)?(?:.gpu|.sys)?(?:.(global|shared))?"
_UPDATES = {
    "add": "old + value",
    "min": "value < old ? value : old",
    "max": "value > old ? value : old",
    "and": "old & value",
    "or": "old | value",
    "xor": "old ^ value",
    "inc": "old >= value ? 0 : old + 1",
    "dec": "old == 0 || old > value ? value : old - 1",
    "exch": "value",
    "cas": "old == value ? replacement : old",
}


def _locate(code, address, space, n_bytes, access):
    function = f"block->locate[{(space or 'generic').upper()}][{access}][{n_bytes.bit_length() - 1}]"
    return f"{function}(thread, {address}, {code.line})"


def _point_to_elements(code, location, registers, space, length, kind, access):
    """Declare `elements`, and list the registers that go with them."""
    registers = split_list(registers)
    n_bytes = len(registers) * width(kind) // 8
    if len(registers) != int(length or 1) or n_bytes > 16:
        raise UnsupportedPtx("unknown vector shape")
    if space == "param":
        pointer = code.parameter(location, n_bytes)
    else:
        pointer = _locate(code, code.address(location, space), space, n_bytes, access)
    return f"{c_type(kind)} *elements = (void *){pointer};", registers


@translates(f"ld(?:.volatile)?(?:.(global|shared|local|const|param))?(?:.(?:ca|cg|cs|lu|cv))?(){_ELEMENTS}")
@translates(f"ld.(global)(?:.(?:ca|cg|cs))?(.nc){_ELEMENTS}")
@translates(f"ldu(?:.(global))?(){_ELEMENTS}")
def load(code, operands, space, noncoherent, length, kind):
    results, location = operands
    access = "READ_NONCOHERENT" if noncoherent else "READ"
    pointer, results = _point_to_elements(code, location, results, space, length, kind, access)
    return pointer + "".join(code.write(result, kind, f"elements[{i}]") for i, result in enumerate(results))


@translates(f"st(?:.volatile)?(?:.(global|shared|local|param))?(?:.(?:wb|cg|cs|wt))?{_ELEMENTS}")
def store(code, operands, space, length, kind):
    location, sources = operands
    pointer, sources = _point_to_elements(code, location, sources, space, length, kind, "WRITE")
    return pointer + "".join(f"elements[{i}] = {code.read(source, kind)};" for i, source in enumerate(sources))


@translates(f"{_ATOMIC}.(add).(u32|s32|u64|f64)")
@translates(f"{_ATOMIC}.(min|max).([us](?:32|64))")
@translates(f"{_ATOMIC}.(and|or|xor|exch|cas).(b32|b64)")
@translates(f"{_ATOMIC}.(inc|dec).(u32)")
def atomic(code, operands, opcode, space, operation, kind):
    operands = operands if opcode == "atom" else ["_", *operands]
    result, location, value, replacement = operands if operation == "cas" else (*operands, None)
    pointer = _locate(code, "address", space, width(kind) // 8, "EXCHANGE" if operation == "exch" else "ATOMIC")
    is_shared = {"shared": "1", "global": "0", None: "is_shared(address)"}[space]
    code.n_atomics += 1
    return (
        f"u64 address = {code.address(location, space)};"
        f"{c_type(kind)} *element = (void *){pointer}, old = *element, value = {code.read(value, kind)}"
        + (f", replacement = {code.read(replacement, kind)};" if replacement else ";")
        + f"*element = {_UPDATES[operation]};"
        + f"if ({is_shared}) block->count_banks(thread, address, {code.n_atomics - 1});"
        + code.write(result, kind, "old")
    )
