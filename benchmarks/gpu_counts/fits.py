"""Running a case on the emulator, and reading its counters."""

from collections import Counter
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from benchmarks.gpu_counts.cases import H100, Case
from gpuboost import (
    Dataset,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gpuboost.backends import tuning
from gpuboost.formulas.layouts.records import NONE
from tests.emulator import emulated_gpu

_INDEX_BYTES = _GRADIENT_BYTES = 4
_LEAF_KERNELS = ("walk_to_leaves", "plan_leaves", "sum_leaves", "sum_any_leaves", "place_leaves", "tally_leaves")
_NODE_SEARCHES = ("search_nodes", "search_nodes_in_shared_memory", "sum_spread_nodes")


class Counts(NamedTuple):
    calls: Counter[str]  # the fields of the emulator's Counters
    kernels: dict[str, Counter[str]]  # and of its KernelCounters
    minimum_bytes: int = 0  # 0 for a forest, which builds no histograms

    def total(self, field: str, names: tuple[str, ...] | None = None) -> int:
        return sum(counts[field] for name, counts in self.kernels.items() if names is None or name in names)

    @property
    def passes_per_atomic(self) -> float:
        return self.total("shared_atomic_passes") / self.total("shared_atomic_instructions")

    @property
    def leaf_sector_ratio(self) -> float:
        return self.total("sector_bytes", _LEAF_KERNELS) / self.total("warp_bytes", _LEAF_KERNELS)


def count_case(case: Case, card: dict[str, int] = H100) -> Counts:
    """A forest's tree, or a booster's second round: the first that also adds earlier leaves to the scores."""
    if case.is_forest:
        return _count_fit(case, card, 1)[0]
    shorter, _ = _count_fit(case, card, 1)
    longer, model = _count_fit(case, card, 2)
    longer.calls.subtract(shorter.calls)
    for name, counts in shorter.kernels.items():
        longer.kernels[name].subtract(counts)
    forest = model._forest
    trees = np.split(forest.nodes, np.cumsum(forest.trees["n_nodes"])[:-1])[-forest.trees_per_round :]
    least = sum(minimum_bytes(np.rint(tree["weight"]), tree["left_child"], case.n_features) for tree in trees)
    return Counts(longer.calls, {name: counts for name, counts in longer.kernels.items() if counts["runs"]}, least)


def count_large_node_atomics(forest: Case) -> float:
    """Global atomics of the search, for each row and drawn feature of the split nodes that get a whole block."""
    # The counters are by kernel, and small nodes are searched by the same one. So none may be split.
    parameters = forest.parameters | {"min_samples_split": tuning.current.min_large_node_rows, "max_features": 1.0}
    counts, model = _count_fit(forest._replace(parameters=parameters), H100, 1)
    (cart,) = model._fitted.carts
    n_rows = int(cart.row_counts[cart.nodes["left_child"] != NONE].sum())
    return counts.total("global_atomics", _NODE_SEARCHES) / (n_rows * forest.n_features)


def minimum_bytes(rows: np.ndarray, left_children: np.ndarray, n_features: int) -> int:
    """For one tree, from each node's number of rows and its left child. Parents come before their children."""
    depths, splits = np.zeros(len(rows), int), np.flatnonzero(left_children != NONE)
    for node in splits:
        depths[left_children[node] : left_children[node] + 2] = depths[node] + 1
    searched = left_children[splits[depths[splits] + 1 < depths.max()]]
    histogrammed = rows[0] + np.minimum(rows[searched], rows[searched + 1]).sum()
    partitioned = rows[splits].sum()
    return int(histogrammed * (n_features + _GRADIENT_BYTES + _INDEX_BYTES) + partitioned * (1 + 2 * _INDEX_BYTES))


def _count_fit(case: Case, card: dict[str, int], n_estimators: int) -> tuple[Counts, Any]:
    X, y = case.make_table()
    kind: Any = GradientBoostingClassifier if case.n_classes else GradientBoostingRegressor
    if case.is_forest:
        kind = RandomForestClassifier if case.n_classes else RandomForestRegressor
    model = kind(n_estimators=n_estimators, max_bin=case.max_bin, device="cuda", random_state=0, **case.parameters)
    # Gradients are coarse, as in a large fit, however few the rows.
    with emulated_gpu(**card) as gpu, tuning.override(min_coarse_rows=0):
        gpu.counts_traffic = True
        model.fit(Dataset(X, max_bin=case.max_bin, device="cpu"), y)
    calls = Counter({name: count for name, count in vars(gpu.counters).items() if name != "kernels"})
    return Counts(calls, {name: Counter(asdict(counts)) for name, counts in gpu.counters.kernels.items()}), model
