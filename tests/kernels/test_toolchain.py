"""The build refuses instructions that round differently from the CPU. A mock stands in for numba-cuda."""

import re
import runpy
import sys
from unittest import mock

import numba
import pytest

from gpuboost.backends.cuda.runtime.launcher import PTX_FOLDER


@pytest.fixture
def compile_to(monkeypatch):
    """Compiles a kernel for which numba gives this PTX."""
    cuda = mock.MagicMock()
    monkeypatch.setitem(vars(numba), "cuda", cuda)
    for name in ("numba.cuda", "numba.cuda.cudadrv", "numba.cuda.extending"):
        monkeypatch.setitem(sys.modules, name, cuda)
    toolchain = runpy.run_module("kernels.toolchain")

    def example():
        pass

    def compile_to(ptx):
        cuda.compile_ptx.return_value = ptx, None
        return toolchain["compile_kernel"](toolchain["Kernel"](example, 256))

    return compile_to


@pytest.mark.parametrize(
    "instruction",
    ["fma.rn.f64", "mad.rn.f32", "mul.f64", "add.f32", "sub.f64", "ex2.approx.f32", "div.full.f32", "mul.rn.ftz.f32"],
)
def test_an_inexact_instruction_stops_the_build(compile_to, instruction):
    with pytest.raises(ValueError, match=f"example uses {re.escape(instruction)},"):
        compile_to(f".entry mangled()\n{{\n\t{instruction} \t%fd1, %fd2, %fd3;\n}}")


def test_exact_instructions_pass_and_the_entry_gets_its_plain_name(compile_to):
    body = "()\n{\n\tmul.rn.f64 \t%fd1, %fd2, %fd3;\n\tmad.lo.s32 \t%r1, %r2, %r3, %r4;\n}"
    assert compile_to(f".entry mangled{body}") == f".entry example{body}"


@pytest.mark.parametrize("path", sorted(PTX_FOLDER.glob("*.ptx")), ids=lambda path: path.stem)
def test_the_shipped_ptx_passes(compile_to, path):
    assert ".entry example(" in compile_to(path.read_text())
