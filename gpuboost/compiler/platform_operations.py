"""The operations whose instructions depend on the platform.

A function is lowered once for all platforms, so its intrinsics only call these by name. The definitions for one
platform are linked in just before the function is optimised, and are always inlined.
"""

from llvmlite import binding, ir

from gpuboost.native.platforms import Platform

_INT32 = ir.IntType(32)
EIGHT_WORDS = ir.VectorType(_INT32, 8)
_SIGNATURES = {
    "permute_eight": ir.FunctionType(EIGHT_WORDS, [EIGHT_WORDS, EIGHT_WORDS]),  # words[places], for places below 8
    "yield_core": ir.FunctionType(ir.VoidType(), []),
}


def call_operation(builder: ir.IRBuilder, name: str, *arguments: ir.Value) -> ir.Value:
    return builder.call(_declare(builder.module, name, _SIGNATURES[name]), arguments)


def define_operations(platform: Platform) -> binding.ModuleRef:
    module = ir.Module()

    def define(name: str) -> ir.IRBuilder:
        function = _declare(module, name, _SIGNATURES[name])
        function.linkage = "linkonce_odr"  # so that no copy remains once it has been inlined
        function.attributes.add("alwaysinline")
        return ir.IRBuilder(function.append_basic_block())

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
    half, whole = ir.VectorType(ir.IntType(8), 16), ir.VectorType(ir.IntType(8), 32)

    def take(first: ir.Value, second: ir.Value, lanes: range) -> ir.Value:
        return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(list(lanes)))

    def halve(vector: ir.Value) -> list[ir.Value]:
        as_bytes = builder.bitcast(vector, whole)
        return [take(as_bytes, as_bytes, range(start, start + 16)) for start in (0, 16)]

    byte_places = builder.add(builder.mul(places, EIGHT_WORDS([0x04040404] * 8)), EIGHT_WORDS([0x03020100] * 8))
    look_up = _declare(builder.module, "llvm.aarch64.neon.tbl2.v16i8", ir.FunctionType(half, [half] * 3))
    low, high = (builder.call(look_up, [*halve(words), each]) for each in halve(byte_places))
    return builder.bitcast(take(low, high, range(32)), EIGHT_WORDS)
