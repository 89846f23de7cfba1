"""The project's speed and memory targets, and whether a run meets them."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.libraries import OURS
from benchmarks.results import STARTUP, Entry, Results
from benchmarks.workloads import GPU_FITS, catalogue

LOSS_TOLERANCE = 0.005
MOST_SCALING = 12
MOST_FIRST_PROCESS_SECONDS = 30
MOST_SPARSE_GIGABYTES = 1

_SPARSE_WORKLOADS = ("sparse", "sparse-binary")
# CatBoost is not among them, as its symmetric trees are another kind of model.
_CPU_PEERS = (
    *("xgboost", "lightgbm", "scikit-learn", "lightgbm-quantised"),
    *("bonsai-gbt", "hessboost", "rgbm", "boosters"),
)
_MEASURE_NAMES = {
    "fit_seconds": "fit time",
    "predict_seconds": "prediction time",
    "gpu_rows_seconds": "prediction time from GPU rows",
    "shap_seconds": "SHAP time",
    "one_row_seconds": "one-row time",
    "later_process_seconds": "later process",
    "host_bytes": "host memory",
    "device_bytes": "device memory",
}


class Target(NamedTuple):
    """The best of the peers' values, over ours, must be at least ``ratio``."""

    workload: str
    measure: str
    peers: tuple[str, ...]
    ratio: float
    input: str = "host"


class Verdict(NamedTuple):
    workload: str
    subject: str
    required: str
    measured: str
    loss_change: float | None
    outcome: str


def _cpu_targets() -> Iterator[Target]:
    ratios = {"tall": 2.5, "wide": 2.7, "small": 3, "multiclass": 2.5, "flights-weather": 2.5, "leaf-wise": 2.5}
    for name, ratio in ratios.items():
        yield Target(name, "fit_seconds", tuple(filter(catalogue()[name].admits, _CPU_PEERS)), ratio)
        yield Target(name, "host_bytes", ("xgboost",), 1)
    for workload in _SPARSE_WORKLOADS:
        yield Target(workload, "fit_seconds", ("xgboost", "lightgbm", "lightgbm-quantised"), 4)
    yield Target("predict", "predict_seconds", (*_CPU_PEERS, "catboost"), 1.5)
    yield Target("predict", "one_row_seconds", ("xgboost",), 4)
    yield Target(STARTUP, "later_process_seconds", ("xgboost",), 1)


def _gpu_targets() -> Iterator[Target]:
    """Each names one peer, so that a run judges those that it has. A table of categories has only host input."""
    for name in GPU_FITS:
        workload = catalogue()[name]
        for peer, ratio in {"xgboost": 8, "falcata": 3, "bonsai-gbt": 3, "hessboost": 3}.items():
            if workload.admits(peer):
                yield Target(name, "fit_seconds", (peer,), ratio, "cupy" if workload.needs_gpu else "host")
    for name in ("gpu-tall", "gpu-wide", "gpu-small"):
        for peer, ratio in {"xgboost": 5, "falcata": 1, "bonsai-gbt": 1}.items():
            yield Target(name, "fit_seconds", (peer,), ratio)
        for input in ("host", "cupy"):
            yield Target(name, "device_bytes", ("xgboost",), 1, input)
    yield Target("gpu-predict", "predict_seconds", ("xgboost",), 3)
    yield Target("gpu-predict", "gpu_rows_seconds", ("xgboost",), 3)
    yield Target("gpu-shap", "shap_seconds", ("xgboost",), 3)


TARGETS = {"cpu": list(_cpu_targets()), "cuda": list(_gpu_targets())}


def judge(results: Results) -> list[Verdict]:
    """Judge the targets of the workloads that ran. A quick run has other sizes than the targets are set for."""
    if results.quick:
        return []
    verdicts = [_compare(target, results) for target in TARGETS[results.device] if results.select(target.workload)]
    tall, tenth = (_median(results.find(name, OURS), "fit_seconds") for name in ("tall", "tall-tenth"))
    if tall and tenth:
        verdicts.append(_limit("tall", "fit time over that of tall-tenth", tall / tenth, MOST_SCALING))
    if seconds := _median(results.find(STARTUP, OURS), "first_process_seconds"):
        verdicts.append(_limit(STARTUP, "seconds for the first process", seconds, MOST_FIRST_PROCESS_SECONDS))
    for workload in _SPARSE_WORKLOADS:
        if n_bytes := _median(results.find(workload, OURS), "host_bytes"):
            verdicts.append(_limit(workload, "host memory in GB", n_bytes / 1e9, MOST_SPARSE_GIGABYTES))
    return verdicts


def _compare(target: Target, results: Results) -> Verdict:
    entries = {name: results.find(target.workload, name, target.input) for name in (OURS, *target.peers)}
    values = {name: value for name, entry in entries.items() if (value := _median(entry, target.measure)) is not None}
    absent = ", ".join(name for name in entries if name not in values)
    ours = values.pop(OURS, None)
    subject = _MEASURE_NAMES[target.measure] + (", CuPy input" if target.input == "cupy" else "")
    required = f"at least {target.ratio:.2f}"
    if ours is None or not values:
        subject = f"{subject}: {', '.join(target.peers)} / {OURS}"
        return Verdict(target.workload, subject, required, "", None, f"not measured: no result for {absent}")

    best = min(values, key=values.__getitem__)
    loss_change = None
    if target.measure in ("fit_seconds", "predict_seconds", "gpu_rows_seconds"):
        our_loss, peer_loss = (_median(entries[name], "loss") for name in (OURS, best))
        assert our_loss is not None and peer_loss is not None
        loss_change = our_loss / peer_loss - 1

    if values[best] < target.ratio * ours:
        outcome = "missed"
    elif loss_change is not None and loss_change > LOSS_TOLERANCE:
        outcome = "missed on loss"
    else:
        outcome = f"open: no result for {absent}" if absent else "met"
    measured = f"{values[best] / ours:.2f}" if ours else "inf"
    return Verdict(target.workload, f"{subject}: {best} / {OURS}", required, measured, loss_change, outcome)


def _limit(workload: str, subject: str, value: float, most: float) -> Verdict:
    return Verdict(workload, subject, f"at most {most}", f"{value:.2f}", None, "met" if value <= most else "missed")


def _median(entry: Entry | None, measure: str) -> float | None:
    return None if entry is None else entry.median(measure)
