"""Finding, checking and calling the CPU's machine code."""

import ast
import re
import subprocess
import sys

import numpy as np
import pytest

from gpuboost.formulas.runtime.compiling import list_symbols
from gpuboost.formulas.runtime.pointers import advance
from gpuboost.native import building, bundles, loading, targets
from gpuboost.trees.pruning import largest_size

OBJECTS = {"one": b"code", "two": b"more code"}
V2 = {"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"}
V3 = V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
V4 = V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """A package with nothing built and an empty cache, on a CPU of the third level. Lists the targets compiled for."""
    asked = []
    monkeypatch.setenv("GPUBOOST_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(bundles, "SHIPPED_FOLDER", tmp_path / "built")
    monkeypatch.setattr(loading, "list_host_targets", lambda: targets.list_usable_targets(V3))
    monkeypatch.setattr(loading, "compile_all", lambda _, wanted: asked.extend(wanted) or {wanted[0]: OBJECTS})
    return asked


def ship(target):
    bundles.write_bundle(bundles.SHIPPED_FOLDER / bundles.name_bundle(target), {"target": target.encode()})


def test_no_marked_function_is_missed_by_a_build():
    """A build compiles what importing the package registers. This reads the sources instead."""
    marked = {
        ".".join(("gpuboost", *path.relative_to(bundles.PACKAGE).with_suffix("").parts, node.name))
        for path in bundles.PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.FunctionDef)
        and {"entry_point", "c_function"} & {*map(ast.unparse, node.decorator_list)}
    }
    script = "import gpuboost.formulas.runtime.compiling as marks; print(*marks.list_symbols())"
    registered = subprocess.check_output([sys.executable, "-c", script], cwd=bundles.PACKAGE.parent, text=True).split()
    assert len(marked) > 40 and marked == set(registered) == set(loading.find_objects(list_symbols()))
    assert all(loading.find_address(symbol, list_symbols) for symbol in marked)


def test_every_file_with_compiled_code_is_in_the_hash_and_only_the_compiler_imports_numba():
    for path in bundles.PACKAGE.rglob("*.py"):
        name, source = path.relative_to(bundles.PACKAGE).as_posix(), path.read_bytes()
        has_marks = any(
            f"\n@{mark}\n".encode() in source for mark in ("subroutine", "inlined", "formula", "c_function")
        )
        assert not has_marks or bundles.is_compiled(name, source), name
        assert name.startswith("compiler/") or not re.search(rb"(from|import) numba", source), name


def test_a_fit_does_not_import_numba():
    script = "import sys, gpuboost; gpuboost.GradientBoostingRegressor().fit([[1], [2]], [1, 2]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=bundles.PACKAGE.parent, text=True).split()
    assert "llvmlite.binding" in modules and "numba" not in modules


@pytest.mark.parametrize(
    ("features", "best"),
    [(V4, "x86-64-v4"), (V4 - {"avx512vl"}, "x86-64-v3"), (V4 - {"movbe"}, "x86-64-v2"), (V3 - {"popcnt"}, "x86-64")],
)
def test_a_level_needs_every_feature_of_it_and_of_those_below(features, best):
    assert targets.list_usable_targets(features)[0] == best


def test_the_best_shipped_level_that_the_cpu_meets_is_taken(compiles):
    ship("x86-64-v4")
    ship("x86-64-v2")
    assert loading.find_objects([]) == {"target": b"x86-64-v2"}
    ship("x86-64-v3")
    assert loading.find_objects([]) == {"target": b"x86-64-v3"} and not compiles


def test_code_for_a_better_cpu_is_never_taken_even_under_another_name(compiles, capsys):
    ship("x86-64-v4")
    [path] = bundles.SHIPPED_FOLDER.iterdir()
    path.with_name(bundles.name_bundle("x86-64-v3")).write_bytes(path.read_bytes())
    assert loading.find_objects([]) == loading.find_objects([]) == OBJECTS and compiles == ["x86-64-v3"]
    assert capsys.readouterr().err.count("takes about half a minute") == 1


@pytest.mark.parametrize(
    "damage", [lambda kept: b"", lambda kept: kept[:-9], lambda kept: kept.replace(b"more", b"mare")]
)
def test_a_damaged_cache_is_a_miss_and_is_replaced(compiles, damage):
    loading.find_objects([])
    [path] = bundles.cache_folder().iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert loading.find_objects([]) == loading.find_objects([]) == OBJECTS and len(compiles) == 2


def test_it_works_with_nowhere_to_write(compiles, capsys):
    bundles.cache_folder().write_text("not a folder")
    assert loading.find_objects([]) == OBJECTS
    assert "Set GPUBOOST_CACHE_DIR" in capsys.readouterr().err


def test_a_compiler_that_fails_is_reported(capfd):
    with pytest.raises(RuntimeError, match="The process that compiled absent ended with status 1"):
        building.compile_all(["absent"], targets.SHIPPED_TARGETS[:1])
    assert "KeyError: 'absent'" in capfd.readouterr().err


NOISY_START = """
import os, sys, threading, time

print("Monitoring started")
os.write(1, b"\\x80 and no end of line")

def chatter():
    while True:
        os.write(1, b"I")
        print("Still monitoring", file=sys.__stdout__, flush=True)
        time.sleep(0.05)

threading.Thread(target=chatter, daemon=True).start()
"""


def test_a_python_that_prints_compiles_the_same_code(monkeypatch, tmp_path):
    objects = loading.find_objects(list_symbols())
    job = [min(objects, key=lambda symbol: len(objects[symbol]))], targets.SHIPPED_TARGETS[:1]
    monkeypatch.setattr(building, "_MOST_PROCESSES", 1)
    expected = building.compile_all(*job)
    (tmp_path / "sitecustomize.py").write_text(NOISY_START)
    monkeypatch.syspath_prepend(tmp_path)
    assert building.compile_all(*job) == expected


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
