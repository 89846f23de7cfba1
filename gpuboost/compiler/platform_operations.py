"""The operations whose instructions depend on the platform.

A function is lowered once for all platforms, so its intrinsics only call these by name. The definitions for one
platform are linked in just before the function is optimised, and are always inlined.
"""

from collections.abc import Sequence

from llvmlite import binding, ir

from gpuboost.native.platforms import X86_LEVELS, Platform

_INT32 = ir.IntType(32)
EIGHT_WORDS = ir.VectorType(_INT32, 8)
_BYTES_16, _BYTES_32 = (ir.VectorType(ir.IntType(8), count) for count in (16, 32))
_SIGNATURES = {
    "look_up": ir.FunctionType(_BYTES_32, [_BYTES_16, _BYTES_32]),  # table[places], or 0 for places from 128 on
    "permute_eight": ir.FunctionType(EIGHT_WORDS, [EIGHT_WORDS, EIGHT_WORDS]),  # words[places], for places below 8
    "yield_core": ir.FunctionType(ir.VoidType(), []),
}


def call_operation(builder: ir.IRBuilder, name: str, *arguments: ir.Value) -> ir.Value:
    return builder.call(_declare(builder.module, name, _SIGNATURES[name]), arguments)


def take_lanes(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: Sequence[int]) -> ir.Value:
    """Return a vector of the given lanes. Those of the second vector are numbered on from those of the first."""
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(list(lanes)))


def define_operations(platform: Platform, level: str) -> binding.ModuleRef:
    module = ir.Module()

    def define(name: str) -> ir.IRBuilder:
        function = _declare(module, name, _SIGNATURES[name])
        function.linkage = "linkonce_odr"  # so that no copy remains once it has been inlined
        function.attributes.add("alwaysinline")
        return ir.IRBuilder(function.append_basic_block())

    builder = define("look_up")
    builder.ret(_look_up(builder, platform, level))

    builder = define("permute_eight")
    permute = _permute_by_table if platform.architecture == "aarch64" else _permute_by_lane
    builder.ret(permute(builder, *builder.function.args))

    builder = define("yield_core")
    name = "SwitchToThread" if platform.system == "windows" else "sched_yield"
    builder.call(_declare(module, name, ir.FunctionType(_INT32, [])), [])
    builder.ret_void()
    return binding.parse_assembly(str(module))


def _declare(module: ir.Module, name: str, signature: ir.FunctionType) -> ir.Function:
    return module.globals.get(name) or ir.Function(module, signature, name)


def _look_up(builder: ir.IRBuilder, platform: Platform, level: str) -> ir.Value:
    """x86's `pshufb` and NEON's `tbl` both look up 16 bytes in a table of 16. AVX2 does two such halves at once."""
    table, places = builder.function.args
    if level in X86_LEVELS[1:]:
        shuffle = _declare(builder.module, "llvm.x86.avx2.pshuf.b", ir.FunctionType(_BYTES_32, [_BYTES_32] * 2))
        return builder.call(shuffle, [take_lanes(builder, table, table, range(32)), places])
    name = "llvm.x86.ssse3.pshuf.b.128" if platform.is_x86 else "llvm.aarch64.neon.tbl1.v16i8"
    shuffle = _declare(builder.module, name, ir.FunctionType(_BYTES_16, [_BYTES_16] * 2))
    low, high = (builder.call(shuffle, [table, half]) for half in _halve(builder, places))
    return take_lanes(builder, low, high, range(32))


def _halve(builder: ir.IRBuilder, vector: ir.Value) -> list[ir.Value]:
    as_bytes = builder.bitcast(vector, _BYTES_32)
    return [take_lanes(builder, as_bytes, as_bytes, range(start, start + 16)) for start in (0, 16)]


def _permute_by_lane(builder: ir.IRBuilder, words: ir.Value, places: ir.Value) -> ir.Value:
    """With AVX2, LLVM makes one instruction of this."""
    places = builder.and_(places, EIGHT_WORDS([7] * 8))  # the mask keeps the load of the places whole
    permuted = EIGHT_WORDS(None)
    for lane in map(_INT32, range(8)):
        word = builder.extract_element(words, builder.extract_element(places, lane))
        permuted = builder.insert_element(permuted, word, lane)
    return permuted


def _permute_by_table(builder: ir.IRBuilder, words: ir.Value, places: ir.Value) -> ir.Value:
    """NEON's `tbl` looks up 16 bytes in a table of 32. The word at place p has the bytes from 4p to 4p + 3."""
    byte_places = builder.add(builder.mul(places, EIGHT_WORDS([0x04040404] * 8)), EIGHT_WORDS([0x03020100] * 8))
    look_up = _declare(builder.module, "llvm.aarch64.neon.tbl2.v16i8", ir.FunctionType(_BYTES_16, [_BYTES_16] * 3))
    low, high = (builder.call(look_up, [*_halve(builder, words), each]) for each in _halve(builder, byte_places))
    return builder.bitcast(take_lanes(builder, low, high, range(32)), EIGHT_WORDS)
