"""From result files to the docs. The results here are invented, and never leave the test's folder."""

import json

import pytest

from benchmarks import hardware
from benchmarks.environment import hash_kernels
from benchmarks.results import Entry, Results
from tools import gpu_docs

MACHINE = {"GPU": "Loom, 1 GiB", "CuPy": "1", "CPU": "Abacus", "Threads": "16", "Date": "1801-01-01"}
OUTCOME = {"passed": 1200, "selected": 1201, "exit_code": 0}


def entry(library, seconds, workload="gpu-tall", input="cupy", n_processes=3, threads=None, error=None, **measures):
    measures = {"fit_seconds": seconds, "ingest_seconds": seconds / 4, "rounds_seconds": 3 * seconds / 4} | measures
    samples = {name: [value] * n_processes for name, value in ({"loss": 1.0} | measures).items()}
    return Entry(workload, library, "cuda", input, samples, error, threads)


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("hardware")


@pytest.fixture
def publish_run(tmp_path, folder):
    def publish(*entries, emulated=False, quick=False, **facts):
        environment = MACHINE | {"Kernels": hash_kernels()} | facts
        Results("cuda", quick, environment, entries=list(entries), emulated=emulated).save(tmp_path / "run.json")
        return hardware.publish(tmp_path / "run.json", folder)

    return publish


@pytest.fixture
def publish_check(tmp_path, folder):
    def publish(**content):
        environment = MACHINE | {"Kernels": hash_kernels()}
        plain = {"environment": environment, "emulated": False, "passed": True, "failures": [], "not_run": []}
        (tmp_path / "check.json").write_text(json.dumps(plain | content))
        hardware.publish(tmp_path / "check.json", folder)

    return publish


def read_blocks(pages):
    return {found[2]: found[3] for text in pages.values() for found in gpu_docs.BLOCK.finditer(text)}


def test_the_docs_are_up_to_date():
    for path, text in gpu_docs.make_files().items():
        assert path.read_text(encoding="utf-8") == text, "run `make docs`"


def test_figures_that_have_no_result_file_say_so():
    blocks = read_blocks(gpu_docs.make_files())
    lacking = dict.fromkeys(["status", "jobs"], hardware.read_check() is None)
    lacking |= dict.fromkeys(["headline", "peers"], not hardware.read_peer_runs())
    assert {name: "whose file is lost" in " ".join(text.split()) for name, text in blocks.items()} == lacking


def test_runs_with_different_peers_combine_and_each_ratio_is_from_one_run(publish_run, folder):
    publish_run(entry("gpuboost", 1, device_bytes=2**20), entry("xgboost", 8, loss=0.5, device_bytes=2**21))
    publish_run(entry("gpuboost", 2), entry("falcata", 6, n_processes=2), entry("bonsai-gbt", 1, error="SIGSEGV"))
    blocks = read_blocks(gpu_docs.make_files(folder))
    assert [line for line in blocks["peers"].splitlines() if line.startswith("| `gpu-tall`")] == [
        "| `gpu-tall` | CuPy | Falcata | 2.000 (0.500 + 1.500) | 6.000 (1.500 + 4.500) | 3.00 | +0.00% |  | 2 |",
        "| `gpu-tall` | CuPy | XGBoost | 1.000 (0.250 + 0.750) | 8.000 (2.000 + 6.000) | 8.00 | +100.00% | 1; 2 | 3 |",
    ]
    assert "- `gpu-tall: bonsai-gbt on cuda, cupy input: SIGSEGV`" in blocks["peers"]
    assert "in 2.00 s | 3.0 times Falcata's; 8.0 times XGBoost's |" in blocks["headline"]
    assert "changed since" not in blocks["headline"] + blocks["peers"]


def test_a_peer_has_no_ratio_in_a_run_where_gpuboost_failed(publish_run, folder):
    publish_run(entry("gpuboost", 1), entry("falcata", 3))
    publish_run(entry("gpuboost", 1, error="SIGSEGV"), entry("xgboost", 8), entry("hessboost", 9))
    assert "XGBoost's" not in read_blocks(gpu_docs.make_files(folder))["headline"]


def test_the_newest_run_of_a_peer_counts(publish_run, folder):
    publish_run(entry("gpuboost", 1), entry("xgboost", 2), entry("falcata", 3), Kernels="others")
    for seconds in (4, 5):
        path = publish_run(entry("gpuboost", 1), entry("xgboost", seconds), Date="1802-01-01")
    assert sorted(folder.iterdir()) == [folder / "peers_falcata_xgboost.json", path]
    headline = read_blocks(gpu_docs.make_files(folder))["headline"]
    assert "3.0 times Falcata's; 5.0 times XGBoost's" in headline and "kernels have changed since" in headline


def test_other_fits_prediction_shap_and_threads_have_their_rows(publish_run, folder):
    publish_run(
        *(entry(name, seconds, "gpu-wide") for name, seconds in [("gpuboost", 1), ("xgboost", 9)]),
        *(entry(name, seconds, "flights-weather", "host") for name, seconds in [("gpuboost", 1), ("xgboost", 2)]),
        entry("gpuboost", 1, "gpu-predict", "host", gpu_rows_seconds=0.5, predict_seconds=1),
        entry("nvforest", 1, "gpu-predict", "host", gpu_rows_seconds=0.25, predict_seconds=1),
        *(entry(name, 1, "gpu-shap", "host", shap_seconds=time) for name, time in [("gpuboost", 1), ("xgboost", 4)]),
        *(entry("gpuboost", seconds, "cpu-threads", "host", threads=n) for n, seconds in [(None, 1), (1, 9), (4, 3)]),
    )
    blocks = read_blocks(gpu_docs.make_files(folder))
    assert "| Other fits, on 2 workloads | 2.0 to 9.0 times XGBoost's |" in blocks["headline"]
    assert "| SHAP values | 4.0 times XGBoost's |" in blocks["headline"]
    assert "| Predicting rows that are on the GPU | nvForest | 0.5000 | 0.2500 | 0.50 | 3 |" in blocks["peers"]
    assert (
        "| gpuboost | 1 | 9.000 | 3 |\n| gpuboost | 4 | 3.000 | 3 |\n| gpuboost | 16 | 1.000 | 3 |" in blocks["peers"]
    )


def test_a_check_shows_its_jobs_and_what_went_wrong(publish_check, folder):
    host, gpu = {"same_bits": True, "seconds": 2}, {"same_bits": False, "seconds": 1}
    publish_check(
        passed=False,
        failures=[f"failure {number}" for number in range(12)],
        tests=OUTCOME,
        memcheck=OUTCOME | {"exit_code": 99},
        jobs={"a": {"title": "A", "shape": [1000, 2], "rounds": 5, "host": host, "gpu": gpu}, "b": {"title": "B"}},
        kernels={"gpu-tall": {"rounds": 100, "kernels": [{"name": "histograms", "launches": 800, "seconds": 0.05}]}},
    )
    blocks = read_blocks(gpu_docs.make_files(folder))
    assert "| A | 1,000 x 2 | **No** | 5 | 2.0000 | 1.0000 |\n| B |  | Not compared |  |  |  |" in blocks["jobs"]
    assert "| `histograms` | 0.50 |" in blocks["jobs"] and "- `failure 9`\n- 2 more" in blocks["jobs"]
    for words in ("on one Loom", "did not pass", "1,200 of 1,201 GPU", "ended with an error", "racecheck was not run"):
        assert words in blocks["status"]
    assert blocks["peers"] == read_blocks({page: page.read_text() for page in gpu_docs.PAGES})["peers"]


def test_what_is_not_a_full_run_on_hardware_is_refused(publish_run, publish_check, folder):
    with pytest.raises(ValueError, match="emulator or the simulation"):
        publish_run(entry("gpuboost", 1), emulated=True)
    with pytest.raises(ValueError, match="emulator or the simulation"):
        publish_check(emulated=True)
    with pytest.raises(ValueError, match="--quick"):
        publish_run(entry("gpuboost", 1), quick=True)
    with pytest.raises(ValueError, match="not the result of a run on a GPU"):
        publish_check(environment={"CPU": "Abacus"})
    assert list(folder.iterdir()) == []


def test_an_emulated_result_is_refused_even_if_it_was_copied_by_hand(folder):
    Results("cuda", False, MACHINE, emulated=True).save(folder / "peers.json")
    with pytest.raises(ValueError, match="emulator or the simulation"):
        gpu_docs.make_files(folder)
