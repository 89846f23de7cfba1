import pytest

from benchmarks.libraries import LIBRARIES
from benchmarks.results import STARTUP, Entry, Results
from benchmarks.targets import TARGETS, judge
from benchmarks.workloads import catalogue


def entry(library, workload="tall", input="host", error=None, **measures):
    samples = {measure: [value] for measure, value in ({"loss": 1.0} | measures).items()}
    return Entry(workload, library, "cpu", input, samples, error)


def verdicts(*entries, device="cpu", quick=False):
    return judge(Results(device, quick, {}, entries=list(entries)))


PEERS = [
    entry(library, fit_seconds=seconds)
    for library, seconds in [("xgboost", 9), ("lightgbm", 8), ("scikit-learn", 11), ("lightgbm-quantised", 10)]
] + [entry(library, fit_seconds=8.5) for library in ("bonsai-gbt", "hessboost", "rgbm", "boosters")]


@pytest.mark.parametrize(
    ("seconds", "loss", "outcome"),
    [(3.2, 1.004, "met"), (3.2, 0.9, "met"), (3.2, 1.006, "missed on loss"), (3.3, 1.0, "missed")],
)
def test_a_fit_is_judged_against_the_fastest_peer_and_its_loss(seconds, loss, outcome):
    verdict = verdicts(entry("gpuboost", fit_seconds=seconds, loss=loss), *PEERS)[0]
    assert (verdict.subject, verdict.outcome) == ("fit time: lightgbm / gpuboost", outcome)
    assert verdict.loss_change == pytest.approx(loss - 1)


def test_a_target_is_not_met_while_a_peer_is_absent_or_crashed():
    crashed = entry("lightgbm", fit_seconds=50, error="SIGSEGV")
    main, memory = verdicts(entry("gpuboost", fit_seconds=1), PEERS[0], crashed, *PEERS[4:])
    assert (main.measured, main.outcome) == ("8.50", "open: no result for lightgbm, scikit-learn, lightgbm-quantised")
    assert memory.outcome == "not measured: no result for gpuboost, xgboost"


@pytest.mark.parametrize(("ours", "outcome"), [(0, "met"), (100, "met"), (101, "missed")])
def test_memory_may_equal_xgboosts(ours, outcome):
    assert verdicts(entry("gpuboost", host_bytes=ours), entry("xgboost", host_bytes=100))[1].outcome == outcome


@pytest.mark.parametrize(("seconds", "outcome"), [(12, "met"), (13, "missed")])
def test_ten_times_the_rows_may_cost_twelve_times(seconds, outcome):
    tall, tenth = entry("gpuboost", fit_seconds=seconds), entry("gpuboost", "tall-tenth", fit_seconds=1)
    assert verdicts(tall, tenth)[-1].outcome == outcome


@pytest.mark.parametrize(("later", "first", "outcome"), [(0.9, 29, "met"), (1.1, 31, "missed")])
def test_startup_has_two_limits(later, first, outcome):
    ours = entry("gpuboost", STARTUP, later_process_seconds=later, first_process_seconds=first)
    found = verdicts(ours, entry("xgboost", STARTUP, later_process_seconds=1))
    assert [verdict.outcome for verdict in found] == [outcome] * 2


def test_gpu_inputs_are_compared_like_with_like():
    times = [("gpuboost", "host", 2), ("gpuboost", "cupy", 1), ("xgboost", "host", 10), ("xgboost", "cupy", 3)]
    entries = [entry(library, "gpu-tall", input, fit_seconds=seconds) for library, input, seconds in times]
    found = [(verdict.measured, verdict.outcome) for verdict in verdicts(*entries, device="cuda") if verdict.measured]
    assert found == [("3.00", "missed"), ("5.00", "met")]


def test_a_quick_run_is_not_judged():
    assert verdicts(entry("gpuboost", fit_seconds=1), *PEERS, quick=True) == []


def test_targets_name_real_workloads_and_libraries():
    targets = TARGETS["cpu"] + TARGETS["cuda"]
    assert {target.workload for target in targets} <= {STARTUP, *catalogue()}
    assert {peer for target in targets for peer in target.peers} <= set(LIBRARIES)
