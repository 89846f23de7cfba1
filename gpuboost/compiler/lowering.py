"""Lowering Python to LLVM's IR, unoptimised and for no CPU in particular.

Left to itself, numba would optimise every subroutine and make machine code of it, and then do so again in each caller.
"""

from typing import Any

from llvmlite import binding, ir
from numba import njit
from numba.core import codegen, cpu
from numba.extending import overload

from gpuboost.compiler import vectors  # noqa: F401  (importing it teaches numba the operations on vectors)
from gpuboost.compiler.intrinsics import bind_intrinsics
from gpuboost.compiler.signatures import field_type_of, type_of
from gpuboost.compiler.wrappers import wrap_for_c, wrap_for_python
from gpuboost.formulas.runtime.compiling import C_FUNCTIONS, ENTRY_POINTS, INLINED, SUBROUTINES

# Nothing compiled here allocates, so it needs no reference counts, which threads would fight over.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True, "no_cpython_wrapper": True}


class _Collector(codegen.CPUCodeLibrary):
    """A numba code library that only keeps its IR and the libraries that it calls, and compiles nothing."""

    def add_ir_module(self, module: ir.Module) -> None:
        # Forced inlining comes before a function is simplified, and makes the search for splits a sixth slower.
        self.add_llvm_module(binding.parse_assembly(str(module).replace("alwaysinline", "inlinehint")))

    def add_llvm_module(self, module: binding.ModuleRef) -> None:
        self._final_module.link_in(module)

    def finalize(self) -> None:
        self._finalized = True

    def list_modules(self, found: dict[int, binding.ModuleRef]) -> dict[int, binding.ModuleRef]:
        if id(self) not in found:
            found[id(self)] = self._final_module
            for library in self._linking_libraries:
                library.list_modules(found)
        return found


def prepare_numba() -> None:
    codegen.JITCPUCodegen._library_class = _Collector
    # numba uses a function's executable form only as a key here, so any built-in that equals no other will do.
    cpu.CPUContext.get_executable = lambda *arguments: object().__sizeof__
    binding.set_option("gpuboost", "-inlinehint-threshold=100000")  # so that a hint is always taken
    bind_intrinsics()
    for functions, options in ((SUBROUTINES, _OPTIONS), (INLINED, _OPTIONS | {"forceinline": True})):
        for function in functions:
            overload(function, target="cpu", strict=False, jit_options=options)(_always(function))


def _always(function: Any) -> Any:
    return lambda *arguments: function


def lower(symbol: str) -> binding.ModuleRef:
    """Return the IR of a function and of all that it calls, as a module in which only `symbol` is visible."""
    function = ENTRY_POINTS.get(symbol) or C_FUNCTIONS[symbol]
    *arguments, returned = map(type_of if symbol in ENTRY_POINTS else field_type_of, function.__annotations__.values())
    [compiled] = njit(returned(*arguments), **_OPTIONS)(function).overloads.values()
    wrapper: ir.Module = (wrap_for_python if symbol in ENTRY_POINTS else wrap_for_c)(compiled, symbol)
    module = binding.parse_assembly(str(wrapper))
    for part in compiled.library.list_modules({}).values():
        module.link_in(part, preserve=True)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    return module
