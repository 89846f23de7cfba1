"""What the compiler lets into a library, on each platform. `make wheels` checks the real libraries."""

import subprocess

import pytest
from llvmlite import binding

from gpuboost.compiler.linking import link, list_imports
from gpuboost.compiler.optimising import emit_object
from gpuboost.native.platforms import PLATFORMS

pytestmark = pytest.mark.parametrize("platform", PLATFORMS, ids=str)


def build(platform, body):
    module = binding.parse_assembly(
        f"""
        declare ptr @PyFloat_FromDouble(double)
        define ptr @sample(double %x, ptr %memory, i64 %size) {{
          {body}
          %object = call ptr @PyFloat_FromDouble(double %y)
          ret ptr %object
        }}"""
    )
    return link([emit_object(module, platform, platform.levels[-1])], platform, f"sample{platform.library_suffix}")


def test_python_and_the_functions_that_fill_memory_may_be_called(platform):
    library = build(platform, "call void @llvm.memset(ptr %memory, i8 1, i64 %size, i1 0) %y = fadd double %x, 1.0")
    assert list_imports(library) - {"dyld_stub_binder"} == {"PyFloat_FromDouble", "memset"}


def test_a_call_that_llvm_adds_after_the_ir_is_refused(platform, capfd):
    """The IR has only an instruction, for which LLVM calls the system's fmod."""
    with pytest.raises((ValueError, subprocess.CalledProcessError)) as refusal:
        build(platform, "%y = frem double %x, 3.0")
    assert "fmod" in str(refusal.value) + capfd.readouterr().err


def test_a_fused_multiply_add_is_refused(platform):
    with pytest.raises(ValueError, match=r"sample uses llvm\.fmuladd"):
        build(platform, "%y = call double @llvm.fmuladd(double %x, double %x, double %x)")
