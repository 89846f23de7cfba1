"""What `probe` says about each kind of machine."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuboost.backends.cuda.runtime import discovery, requirements
from tests.simulation import SimulatedGpu


def gpus_of(*compute_capabilities):
    return list(map(SimulatedGpu, compute_capabilities))


def test_two_good_gpus(simulation):
    assert discovery.probe() == (2, None)
    with pytest.raises(RuntimeError, match="cuda:2 cannot be used"):
        discovery.open_driver(2)


def test_without_cupy_it_says_what_to_install(no_cupy):
    n_usable, problem = discovery.probe()
    assert n_usable == 0
    assert 'pip install ".[cuda13]"' in problem
    assert 'pip install "gpuboost[cuda13] @ git+' in problem
    with pytest.raises(RuntimeError, match="CuPy is not installed"):
        discovery.open_driver(0)
    with pytest.raises(RuntimeError, match=r"An array is on a GPU.*CuPy is not installed"):
        discovery.device_at(4096)


def test_a_broken_cupy_is_not_called_missing():
    problem = requirements.import_problem(ModuleNotFoundError("No module named 'cuda'", name="cuda"))
    assert "cannot be imported: No module named 'cuda'" in problem


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({"driver_version": 0, "initialisation_error": 35}, "no NVIDIA driver"),
        ({"driver_version": 12010}, "only CUDA 12.1. Install version 535"),
        ({"driver_version": 12040, "initialisation_error": 35}, "cuda12 extra"),
        ({"initialisation_error": 100}, "CUDA_VISIBLE_DEVICES"),
        ({"initialisation_error": 3}, "spawn"),
        ({"initialisation_error": 803}, "cudaErrorSystemDriverMismatch"),
        ({"gpus": gpus_of((7, 0))}, "compute capability 7.0"),
        ({"gpus": gpus_of((6, 1), (8, 6))}, "Hide it with CUDA_VISIBLE_DEVICES"),
    ],
)
def test_each_problem_has_its_remedy(simulation, machine, expected):
    vars(simulation).update(machine)
    n_usable, problem = discovery.probe()
    assert n_usable == 0
    assert expected in problem


@pytest.mark.parametrize("version", ["13.6.0", "14.0.1"])
def test_an_old_cupy_is_refused(cupy, monkeypatch, version):
    monkeypatch.setattr(cupy, "__version__", version)
    n_usable, problem = discovery.probe()
    assert n_usable == 0
    assert f"CuPy {version} is too old: gpuboost needs 14.1 or newer" in problem


def test_the_oldest_supported_machine(simulation, cupy, monkeypatch):
    monkeypatch.setattr(cupy, "__version__", "14.1.0")
    vars(simulation).update(driver_version=12020, gpus=gpus_of((7, 5), (7, 0), (12, 0)))
    assert discovery.probe() == (1, None)


def test_a_child_forked_after_cuda_started_is_told_to_spawn(simulation, monkeypatch):
    assert discovery.probe().n_usable == 2
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert discovery.probe() == (0, requirements.FORKED)


def test_a_child_of_a_process_without_cupy_is_told_to_install_it(no_cupy, monkeypatch):
    in_parent = discovery.probe()
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert discovery.probe() == in_parent


def test_importing_gpuboost_does_not_import_cupy(tmp_path):
    (tmp_path / "cupy.py").write_text("raise SystemExit('CuPy was imported')")
    code = "import sys; sys.path.insert(0, sys.argv[1]); import gpuboost.backends.choice, gpuboost.backends.hardware"
    child = subprocess.run([sys.executable, "-c", code, tmp_path], cwd=Path(__file__).parents[4], capture_output=True)
    assert child.returncode == 0, child.stderr
