"""Optimising IR, and turning it into object code for one platform and level."""

import re
from functools import cache

from llvmlite import binding

from gpuboost.compiler.linking import PYTHON_SYMBOLS
from gpuboost.compiler.platform_operations import define_operations
from gpuboost.native.platforms import Platform

_TRIPLES = {"linux": "{}-unknown-linux-gnu", "macos": "{}-apple-macosx11.0.0", "windows": "{}-pc-windows-msvc"}
# Each of these instructions could round differently from a GPU.
_INEXACT = re.compile(r"llvm\.fmuladd|llvm\.fma\.|\bf(?:add|sub|mul|div) (?:\w+ )*?(?:fast|contract|reassoc|arcp) ")


@cache
def _make_machine(platform: Platform, level: str) -> binding.TargetMachine:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    cpu = "apple-m1" if platform == ("macos", "aarch64") else level  # no Mac has an older ARM
    target = binding.Target.from_triple(_TRIPLES[platform.system].format(platform.architecture))
    return target.create_target_machine(cpu=cpu, opt=3, reloc="pic", codemodel="default")


def emit_object(lowered: binding.ModuleRef, platform: Platform, level: str) -> bytes:
    """Return the object code of a module. What the module leaves visible will be exported by the library."""
    machine = _make_machine(platform, level)
    module, operations = lowered.clone(), define_operations(platform, level)
    exported = [each.name for each in module.functions if not each.is_declaration and each.linkage.name == "external"]
    for part in (module, operations):
        part.triple, part.data_layout = machine.triple, str(machine.target_data)
    module.link_in(operations)
    if platform.system == "windows":
        for value in (*module.functions, *module.global_variables):
            if value.name in (*exported, *PYTHON_SYMBOLS):
                value.storage_class = "dllimport" if value.is_declaration else "dllexport"
    options = binding.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = True
    options.slp_vectorization = False
    builder = binding.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    _check_portable(str(module), exported[0])
    return machine.emit_object(module)


def _check_portable(optimised: str, symbol: str) -> None:
    """Raise unless the code will run in another process, and round there as a GPU does."""
    if "numba.dynamic" in optimised:
        raise ValueError(f"{symbol} holds the address of something that only this process has.")
    if inexact := _INEXACT.search(optimised):
        raise ValueError(f"{symbol} uses {inexact[0].strip()}, which would break the equality of CPU and GPU.")
