"""The command that times the peers on a GPU. None of these figures is a time."""

import subprocess
import traceback
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest

from benchmarks import gpu_peers, hardware, options, runner, worker
from benchmarks.libraries import Library
from benchmarks.results import Results
from benchmarks.workloads import GPU_FITS, catalogue
from gpuboost.backends.cuda.runtime import cards
from tests.benchmarks.tiny import shrink
from tools import gpu_docs


@pytest.mark.parametrize(
    ("packages", "peers", "workloads"),
    [
        (["xgboost"], ["xgboost"], gpu_peers.WORKLOADS),
        (["bonsai", "falcata", "lightgbm"], ["falcata", "bonsai-gbt"], GPU_FITS),
        (["nvforest"], ["nvforest"], ["gpu-predict"]),
        ([], [], gpu_peers.WORKLOADS),
    ],
)
def test_a_run_has_the_workloads_of_the_installed_peers(monkeypatch, packages, peers, workloads):
    monkeypatch.setattr(Library, "is_installed", lambda self: self.package in packages)
    words = gpu_peers.list_defaults()
    assert words[words.index("--libraries") :] == ["--libraries", "gpuboost", *peers, "--workloads", *workloads]


def run_here(command, **options):
    """In place of a worker's process, as only this one has the simulation."""
    try:
        worker.main(*map(Path, command[-2:]))
    except Exception:
        return subprocess.CompletedProcess(command, 1, stderr=traceback.format_exc())
    return subprocess.CompletedProcess(command, 0)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_whole_command_on_the_simulation(simulation, monkeypatch, tmp_path):
    """XGBoost's CPU wheel stands for a peer that fails on the GPU."""
    simulation.gpus[0].n_multiprocessors = 2
    monkeypatch.setattr(options, "catalogue", lambda *data: {key: shrink(each) for key, each in catalogue().items()})
    monkeypatch.setattr(runner, "subprocess", SimpleNamespace(run=run_here, TimeoutExpired=subprocess.TimeoutExpired))
    monkeypatch.setattr(worker, "_MOST_CALLS", 1)
    monkeypatch.setattr(worker, "WARM_UP_ROUNDS", 1)
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)  # the simulation has no NVML
    monkeypatch.setattr(cards, "installed_cards", list)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByPciBusId", lambda bus_id: 0)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda handle: SimpleNamespace(used=0))

    assert gpu_peers.main(["--out", str(tmp_path), "--repeats=1", "--threads=2", "--seconds=3000"]) == 0
    results = Results.load(tmp_path / "benchmark.json")
    assert (results.emulated, results.not_run) == (True, [])
    assert list(results.descriptions) == list(gpu_peers.WORKLOADS)
    for entry in results.entries:
        if entry.library == "xgboost" and entry.device == "cuda":
            assert entry.error is not None
        else:
            assert entry.median("ingest_seconds") + entry.median("rounds_seconds") == pytest.approx(
                entry.median("fit_seconds")
            )
    for name in GPU_FITS:
        entries = [entry for entry in results.select(name) if entry.library == "gpuboost"]
        assert len({entry.median("loss") for entry in entries}) == 1
        assert all("device_bytes" in entry.samples for entry in entries)
    assert results.find("gpu-predict", "gpuboost").median("gpu_rows_seconds") > 0
    assert results.find("gpu-shap", "gpuboost").median("interaction_seconds") > 0
    assert [entry.threads for entry in results.select("cpu-threads")] == [None, 1, None]

    with pytest.raises(ValueError, match="simulation"):
        hardware.publish(tmp_path / "benchmark.json", tmp_path)
    # The docs can be written from a file of this form.
    replace(results, emulated=False).save(tmp_path / "peers.json")
    assert "that machine's CPU | Threads" in "".join(gpu_docs.make_files(tmp_path).values())
