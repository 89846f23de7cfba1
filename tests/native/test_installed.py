"""What must hold of an installed wheel. `.ci/check_platform.py` runs these outside the checkout, with `--installed`."""

import importlib.util
from pathlib import Path

import pytest

from gpuboost.native import libraries
from gpuboost.native.loading import load_library


@pytest.fixture(autouse=True)
def _needs_a_wheel(pytestconfig):
    if not pytestconfig.getoption("--installed"):
        pytest.skip("needs an installed wheel")


def test_the_code_comes_from_the_wheel():
    assert Path(load_library()._name).parent == libraries.SHIPPED_FOLDER
    assert list(libraries.PACKAGE.parent.glob("gpuboost-*.dist-info"))


def test_the_library_is_found_without_the_sources(monkeypatch, tmp_path):
    """Tools that freeze or slim a program keep only the bytecode."""
    monkeypatch.setattr(libraries, "PACKAGE", tmp_path)
    assert libraries.hash_sources.__wrapped__() in Path(load_library()._name).name


@pytest.mark.parametrize("package", ["numba", "llvmlite", "ziglang", "lief"])
def test_the_compiler_is_not_installed(package):
    assert importlib.util.find_spec(package) is None
