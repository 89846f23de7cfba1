"""Optimising IR, and turning it into object code for one target."""

import re
from functools import cache

from llvmlite import binding

from gpuboost.native.loading import PYTHON_SYMBOLS

_C_SYMBOLS = ("memcpy", "memmove", "memset", "sched_yield", "SwitchToThread")
# Each of these instructions could round differently from a GPU.
_INEXACT = re.compile(r"llvm\.fmuladd|llvm\.fma\.|\bf(?:add|sub|mul|div) (?:\w+ )*?(?:fast|contract|reassoc|arcp) ")


@cache
def _make_machine(target: str) -> binding.TargetMachine:
    """Return the target machine, with the code model and relocation model that llvmlite's linker accepts."""
    relocation = "static" if target.startswith("x86") else "default"
    return binding.Target.from_default_triple().create_target_machine(
        cpu=target, opt=3, reloc=relocation, codemodel="jitdefault", jit=True
    )


def emit_object(lowered: binding.ModuleRef, symbol: str, target: str) -> bytes:
    machine = _make_machine(target)
    module = lowered.clone()
    module.data_layout = str(machine.target_data)
    options = binding.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = True
    options.slp_vectorization = False
    builder = binding.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    _check_portable(module, symbol)
    return machine.emit_object(module)


def _check_portable(module: binding.ModuleRef, symbol: str) -> None:
    """Raise unless the code will run in a process that has no numba, and round there as a GPU does."""
    for value in (*module.functions, *module.global_variables):
        is_foreign = value.is_declaration and not value.name.startswith("llvm.")
        if (is_foreign and value.name not in (*PYTHON_SYMBOLS, *_C_SYMBOLS)) or "numba.dynamic" in value.name:
            raise ValueError(f"{symbol} needs {value.name}, which only this process has.")
    if inexact := _INEXACT.search(str(module)):
        raise ValueError(f"{symbol} uses {inexact[0].strip()}, which would break the equality of CPU and GPU.")
