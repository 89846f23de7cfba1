"""The counts that have targets, and whether they meet them."""

import json
import operator
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.gpu_counts.cases import CASES, H100, Case
from benchmarks.gpu_counts.fits import Counts, count_large_node_atomics
from benchmarks.gpu_counts.forests import LARGE_FOREST, TALL_FOREST, count_forest_bytes_per_row, count_root_blocks
from benchmarks.gpu_counts.memory import count_least_row_bytes
from benchmarks.gpu_counts.plans import count_nodes_without_slots
from benchmarks.gpu_counts.prediction import (
    count_explaining_blocks,
    count_predicting_blocks,
    count_prediction,
    count_shap_loads,
)
from benchmarks.gpu_counts.searches import count_float64_per_cut
from benchmarks.gpu_counts.waits import count_default_waits, count_round_waits
from gpuboost import Dataset
from gpuboost.backends.cuda.runtime.launcher import PTX_FOLDER
from tests.emulator import emulated_gpu

_RELATIONS = {"Under": operator.lt, "At most": operator.le, "At least": operator.ge}
_MOST_REGISTERS = {"search_numbers": 80, "partition": 48}
_PLANNED_FITS = (Case(400_000, 2000, {"max_depth": 10}), Case(10_000_000, 28, {"max_leaves": 255}))
_CUT_TABLE = Case(300, 500, {})  # few rows, as the emulator sorts slowly


class Target(NamedTuple):
    name: str
    value: float
    relation: str
    bound: float

    @property
    def is_met(self) -> bool:
        return _RELATIONS[self.relation](self.value, self.bound)


def count_binning_waits(case: Case) -> int:
    """To cut the columns of a table on the device, and then to bin it."""
    with emulated_gpu(**H100) as gpu:
        Dataset(gpu.to_device(case.make_table()[0]), max_bin=case.max_bin, device="cuda")
    return gpu.counters.waits


def list_targets(counted: dict[str, Counts]) -> Iterator[Target]:
    """Those of a case are left out unless it was counted."""
    ceilings = json.loads((PTX_FOLDER / "manifest.json").read_text())["max_registers"]
    for kernel, bound in _MOST_REGISTERS.items():
        yield Target(f"Register ceiling of `{kernel}`", ceilings[kernel], "At most", bound)
    if "tall" in counted:
        yield Target("Global atomics a tree, tall case", counted["tall"].total("global_atomics"), "Under", 6_000_000)
    for case in _PLANNED_FITS:
        yield Target(f"Nodes with no histogram slot, {case.describe()}", count_nodes_without_slots(case), "At most", 0)
    for name, counts in counted.items():
        if not CASES[name].is_forest:  # whose leaves are summed on the host
            ratio = counts.leaf_sector_ratio
            yield Target(f"Sector bytes over warp bytes of the leaf sums, {name} case", ratio, "Under", 1.5)
    if "forest" in counted:
        atomics = count_large_node_atomics(CASES["forest"])
        yield Target("Global atomics for each row and feature of a forest's large nodes", atomics, "Under", 0.1)
    if "tall" in counted:
        yield Target("Waits a plain round", count_round_waits(), "At most", 0.1)
        yield Target("Waits a round under quantile loss", count_round_waits(objective="quantile"), "At most", 1)
    if "default" in counted:
        yield Target("Waits a round of a default fit", count_default_waits(), "At most", 0.2)
    if "leaf-wise" in counted:
        yield Target("Waits a tree of 255 leaves", counted["leaf-wise"].calls["waits"], "At most", 6)
    waits = count_binning_waits(_CUT_TABLE)
    yield Target(f"Waits to cut and bin a device table of {_CUT_TABLE.n_features} columns", waits, "Under", 5)
    yield Target("Blocks that predict 1,000,000 x 2,000", count_predicting_blocks(1_000_000, 2000), "At least", 528)
    if "wide" in counted:
        yield Target("Float64 operations for each cut searched", count_float64_per_cut(), "At most", 5)
    if "default" in counted:
        given = count_least_row_bytes(n_estimators=2, max_depth=8)
        yield Target("Least bytes a row for a fit of 1,000,000 x 28", given, "At most", 81)
        yield Target("Least bytes a row for a default fit of that table", count_least_row_bytes(), "At most", 81)
        yield from _list_prediction_targets()
    if "forest" in counted:
        for case in (TALL_FOREST, LARGE_FOREST):
            name = f"Least bytes a row for a forest on {case.n_rows:,} x {case.n_features}"
            yield Target(name, count_forest_bytes_per_row(case), "At most", 250)
        yield Target("Blocks in the root level of a forest on 1,000,000 x 28", count_root_blocks(), "At least", 264)


def _list_prediction_targets() -> Iterator[Target]:
    counts = count_prediction()
    yield Target("Prediction: global bytes read for each row and tree", counts.bytes_read, "At most", 90)
    yield Target("Prediction: float64 operations for each row and tree", counts.float64_operations, "At most", 2)
    yield Target("Prediction: bytes uploaded by a second call with GPU rows", counts.bytes_uploaded, "At most", 0)
    yield Target("SHAP: global loads for each row and node", count_shap_loads(), "At most", 10)
    n_blocks = count_explaining_blocks(100_000, 300)
    yield Target("Blocks for the interactions of a host table of 300 columns", n_blocks, "At least", 264)
