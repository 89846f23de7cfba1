"""The jobs that the check compares with the CPU and times, the most telling first."""

from dataclasses import replace
from typing import Any, NamedTuple

import gpuboost
from benchmarks.libraries.gpuboost import make_estimator
from benchmarks.workloads import Workload
from gpuboost.backends.cores import usable_cores

# What only hardware can settle: a field of `Tuning`, and the values to try.
Choices = dict[str, tuple[int, ...]]

_HISTOGRAM_CHOICES: Choices = {
    "histogram_threads": (512, 1024),
    "histogram_blocks_per_multiprocessor": (1, 2),
    "flush_cost_rows": (256, 1024, 4096),
}
_ROW_CHOICES: Choices = {"partition_threads": (128, 256, 512), "partition_waves": (1, 4), "max_walked_tiles": (0, 4)}
_SMALL_FIT_CHOICES: Choices = {"use_graphs": (False, True), "min_rows_per_histogram_block": (512, 2048, 8192)}
_SEARCH_CHOICES: Choices = {"n_candidates": (1 << 14, 1 << 16, 1 << 18), "small_node_rows": (0, 64)}
_FOREST_CHOICES: Choices = {
    "min_large_node_rows": (256, 1024, 4096),
    "shared_room_bytes": (0, 1 << 15),
    "min_spread_rows": (1 << 12, 1 << 14, 1 << 30),
}

_TWICE = ("cuda:0", "cuda:0")  # this shows the bits of several GPUs, but not their speed
_SHORT_BYTES_PER_ROW = 90  # too few for the plan that a fit of 28 columns makes where there is room


class Job(NamedTuple):
    name: str
    title: str
    table: str
    estimator: Any
    method: str = "fit"  # any other is called on the test rows, after one fit
    inputs: tuple[str, ...] = ("host", "gpu")
    devices: tuple[str, ...] = ("cuda:0",)
    n_compared_trees: int | None = 3  # in the fit that the CPU repeats; None for the whole fit
    n_queries: int = 0
    free_bytes: int | None = None  # all the rest of the GPU's memory is held meanwhile
    n_short_trees: int | None = None  # in a fit that is timed kernel by kernel, or many times
    choices: Choices | None = None


def list_jobs(tables: dict[str, Workload]) -> list[Job]:
    def boost(name: str, title: str, table: str, kind: Any = None, **fields: Any) -> Job:
        """With the settings that the table has in the benchmark."""
        estimator = make_estimator(replace(tables[table].settings, threads=usable_cores()))
        return Job(name, title, table, kind(**estimator.get_params()) if kind else estimator, **fields)

    def fit(table: str, title: str, n_short_trees: int, choices: Choices) -> Job:
        return boost(table, title, table, n_short_trees=n_short_trees, choices=choices)

    forest = gpuboost.RandomForestClassifier(20)
    ranker, pairs = gpuboost.GradientBoostingRanker, "shap_interaction_values"
    regressor = gpuboost.GradientBoostingRegressor()
    from_host_twice: dict[str, Any] = {"inputs": ("host",), "devices": _TWICE}
    short_bytes = _SHORT_BYTES_PER_ROW * tables["gpu-tall"].train_rows
    return [
        fit("gpu-tall", "`gpu-tall`", 100, _HISTOGRAM_CHOICES | _ROW_CHOICES),
        boost("predict", "Predicting", "gpu-predict", method="predict"),
        Job("forest", "A forest", "tall", forest, n_short_trees=4, choices=_FOREST_CHOICES),
        boost("shap", "SHAP values", "gpu-shap", method="shap_values"),
        boost("interactions", "SHAP interactions", "100-columns", method=pairs),
        boost("wide-interactions", "SHAP interactions", "300-columns", method=pairs, inputs=("gpu",)),
        boost("ranking", "Ranking, in 10,000 queries", "grades", ranker, n_queries=10_000, n_short_trees=20),
        boost("large-queries", "Ranking, in 2 queries", "grades", ranker, n_queries=2, n_short_trees=10),
        boost("cox", "Cox's model", "lives", gpuboost.GradientBoostingSurvival, n_short_trees=20),
        boost("missing", "30% of the values missing", "gaps", n_short_trees=20),
        boost("classes", "7 classes", "classes", n_short_trees=10),
        boost("sparse", "A sparse table", "sparse"),
        boost("frame", "A frame with text", "frame"),
        boost(
            "little-memory",
            f"`gpu-tall`, with {_SHORT_BYTES_PER_ROW} bytes a row free",
            "gpu-tall",
            inputs=("host",),
            free_bytes=short_bytes,
        ),
        Job("default", "A default fit", "tall", gpuboost.GradientBoostingClassifier(), n_compared_trees=None),
        Job("forest-twice", "A forest, on GPU 0 named twice", "tall", forest, devices=_TWICE),
        boost("predict-twice", "Predicting, likewise", "gpu-predict", method="predict", **from_host_twice),
        boost("shap-twice", "SHAP values, likewise", "gpu-shap", method="shap_values", **from_host_twice),
        Job(
            "folds-twice",
            "A default fit with folds, likewise",
            "small",
            regressor,
            n_compared_trees=None,
            devices=_TWICE,
        ),
        fit("gpu-wide", "`gpu-wide`", 100, _HISTOGRAM_CHOICES | _SEARCH_CHOICES),
        fit("gpu-small", "`gpu-small`", 300, _HISTOGRAM_CHOICES | _ROW_CHOICES | _SMALL_FIT_CHOICES),
        fit("gpu-leaf-wise", "`gpu-leaf-wise`", 20, {}),
        fit("gpu-very-wide", "`gpu-very-wide`", 20, _SEARCH_CHOICES),
    ]
