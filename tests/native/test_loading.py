"""Finding, checking and calling the CPU's machine code."""

import ast
import ctypes
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gpuboost.formulas.runtime.pointers import advance
from gpuboost.native import libraries, loading
from gpuboost.native.platforms import HOST
from gpuboost.trees.pruning import largest_size

LEVEL = HOST.levels[0]


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """A package with nothing built and an empty cache, whose compiler copies a library. Lists the levels compiled."""
    asked, library = [], loading.load_library()._name

    def compile_level(level, folder):
        asked.append(level)
        shutil.copy(library, Path(folder, libraries.name_library(level)))

    monkeypatch.setenv("GPUBOOST_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(libraries, "SHIPPED_FOLDER", tmp_path / "built")
    monkeypatch.setattr(libraries, "RECORDED_HASH", tmp_path / "built/sources.txt")
    monkeypatch.setattr(loading, "_compile", compile_level)
    return asked


def open_folder(level=LEVEL):
    """Open a level's library, and return the folder that it came from."""
    library = loading.open_library(level)
    assert ctypes.c_char.in_dll(library, "gpuboost.trees.pruning.largest_size")
    return Path(library._name).parent


def test_no_marked_function_is_missed_by_a_build():
    """A build compiles what importing the package registers. This reads the sources instead."""
    marked = {
        ".".join(("gpuboost", *path.relative_to(libraries.PACKAGE).with_suffix("").parts, node.name))
        for path in libraries.PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.FunctionDef)
        and {"entry_point", "c_function"} & {*map(ast.unparse, node.decorator_list)}
    }
    script = "import gpuboost.formulas.runtime.compiling as marks; print(*marks.list_symbols())"
    registered = subprocess.check_output(
        [sys.executable, "-c", script], cwd=libraries.PACKAGE.parent, text=True
    ).split()
    assert len(marked) > 40 and marked == set(registered)
    assert all(map(loading.find_address, marked))


def test_every_file_with_compiled_code_is_in_the_hash_and_only_the_compiler_imports_numba():
    for path in libraries.PACKAGE.rglob("*.py"):
        name, source = path.relative_to(libraries.PACKAGE).as_posix(), path.read_bytes()
        has_marks = any(
            f"\n@{mark}\n".encode() in source for mark in ("subroutine", "inlined", "formula", "c_function")
        )
        assert not has_marks or libraries.is_compiled(name, source), name
        assert name.startswith("compiler/") or not re.search(rb"(from|import) numba", source), name


def test_a_fit_imports_no_part_of_the_compiler():
    script = "import sys, gpuboost; gpuboost.GradientBoostingRegressor().fit([[1], [2]], [1, 2]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=libraries.PACKAGE.parent, text=True).split()
    assert "gpuboost.native.loading" in modules
    assert not {"gpuboost.compiler", "lief", "llvmlite", "numba", "ziglang"} & set(modules)


def test_a_shipped_library_is_taken_only_for_the_sources_that_it_was_built_from(compiles, monkeypatch):
    libraries.SHIPPED_FOLDER.mkdir()
    shutil.copy(loading.load_library()._name, libraries.SHIPPED_FOLDER / libraries.name_library(LEVEL))
    assert open_folder() == libraries.SHIPPED_FOLDER and not compiles
    monkeypatch.setattr(libraries, "hash_sources", lambda: "edited")
    assert open_folder() == open_folder() == libraries.cache_folder() and compiles == [LEVEL]


def test_a_clone_takes_the_library_of_the_install_that_it_hides(compiles, monkeypatch, tmp_path):
    (installed := tmp_path / "site-packages" / libraries.BUILT).mkdir(parents=True)
    shutil.copy(loading.load_library()._name, installed / libraries.name_library(LEVEL))
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "site-packages")])
    assert open_folder() == installed and not compiles


def test_a_wheel_without_the_library_names_what_it_has_and_compiles_nothing(compiles):
    libraries.SHIPPED_FOLDER.mkdir()
    libraries.RECORDED_HASH.touch()
    (libraries.SHIPPED_FOLDER / "other-platform.dylib").touch()
    with pytest.raises(RuntimeError, match=rf"has only other-platform.dylib.*Install the wheel for {HOST}"):
        open_folder()
    assert not compiles


def test_code_for_a_better_cpu_is_never_taken_even_under_another_name(compiles):
    open_folder("better")
    [path] = libraries.cache_folder().iterdir()
    shutil.copy(path, path.with_name(path.name.replace("better", LEVEL)))
    open_folder()
    assert compiles == ["better", LEVEL]


@pytest.mark.parametrize(
    "damage", [lambda kept: b"", lambda kept: kept[:5000], lambda kept: kept.replace(b"largest", b"smaller")]
)
def test_a_damaged_cache_is_a_miss_and_is_replaced(compiles, damage, tmp_path):
    loading._compile(LEVEL, tmp_path)
    path = libraries.add_to_cache(tmp_path / libraries.name_library(LEVEL))
    path.write_bytes(damage(whole := path.read_bytes()))
    assert open_folder() == open_folder() == path.parent and len(compiles) == 2
    assert path.read_bytes() == whole


def test_it_works_with_no_cache_to_write(compiles, capsys):
    libraries.cache_folder().write_text("not a folder")
    assert not open_folder().exists()
    assert "Set GPUBOOST_CACHE_DIR" in capsys.readouterr().err


def test_a_checkout_without_the_compiler_says_how_to_get_it(monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['lief'] = None")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RuntimeError, match=r"(?s)ModuleNotFoundError.*lief.*pip install --editable .*\[compiler\]"):
        loading._compile(LEVEL, str(tmp_path))


@pytest.mark.skipif(not HOST.is_x86, reason="only x86-64 has a probe")
def test_a_python_that_prints_and_has_numbas_settings_compiles_all_the_same(monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; print('Monitoring'); os.write(2, b'\\x80')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "0")  # numba would refuse to be imported
    monkeypatch.setenv("GPUBOOST_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(libraries, "SHIPPED_FOLDER", tmp_path / "built")
    assert "sse4.2" in loading.read_features(loading.open_library(loading.PROBE))


@pytest.mark.parametrize(
    "arguments",
    [(), (np.ones((2, 2)), 1), (np.ones(4),), (np.ones((2, 2), np.float32),), (np.ones((2, 2), np.int64),), ([[1.0]],)],
)
def test_an_entry_point_refuses_arguments_of_another_kind(arguments):
    with pytest.raises(TypeError):
        largest_size(*arguments)


def test_an_entry_point_gives_its_arrays_back():
    values = np.array([[1.0, -3.0], [2.0, 0.0]])
    n_references = sys.getrefcount(values)
    assert largest_size(values) == 3
    with pytest.raises(ValueError, match="contiguous"):
        largest_size(values.T)
    assert sys.getrefcount(values) == n_references


def test_an_intrinsic_says_that_python_cannot_call_it():
    with pytest.raises(TypeError, match="advance works only in compiled code"):
        advance(0, 1)


def test_a_built_in_functions_definition_outlives_the_interpreter():
    """Python reads it as it frees the function, which at exit may be after any module."""
    script = (
        "import functools, os, gpuboost; from gpuboost.native.loading import _MethodDefinition\n"
        "_MethodDefinition.__del__ = staticmethod(functools.partial(os._exit, 3))\n"
        "gpuboost.DecisionTreeRegressor().fit([[1], [2]], [1, 2])"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
