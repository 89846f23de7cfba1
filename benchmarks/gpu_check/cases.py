"""The fits that the check compares and times, the most telling first."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from benchmarks.libraries.gpuboost import make_estimator
from benchmarks.workloads import Workload, catalogue
from gpuboost import GradientBoostingClassifier, RandomForestClassifier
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
    "min_wide_level_nodes": (1 << 12, 1 << 30),
}


class Case(NamedTuple):
    name: str
    workload: Workload
    estimator: Callable[[], Any]  # for a whole fit
    n_short_trees: int  # in a fit that is timed many times
    choices: Choices


def boosting_case(workload: Workload, n_short_trees: int, choices: Choices) -> Case:
    settings = replace(workload.settings, threads=usable_cores())
    return Case(workload.name, workload, lambda: make_estimator(settings), n_short_trees, choices)


def list_cases() -> list[Case]:
    workloads = catalogue()
    return [
        boosting_case(workloads["gpu-tall"], 100, _HISTOGRAM_CHOICES | _ROW_CHOICES),
        boosting_case(workloads["gpu-wide"], 100, _HISTOGRAM_CHOICES | _SEARCH_CHOICES),
        boosting_case(workloads["gpu-small"], 300, _HISTOGRAM_CHOICES | _ROW_CHOICES | _SMALL_FIT_CHOICES),
        Case("default", workloads["tall"], lambda: GradientBoostingClassifier(random_state=0), 100, {}),
        boosting_case(workloads["gpu-leaf-wise"], 20, {}),
        boosting_case(workloads["gpu-very-wide"], 20, _SEARCH_CHOICES),
        Case("forest", workloads["tall"], lambda: RandomForestClassifier(20, random_state=0), 4, _FOREST_CHOICES),
    ]
