"""Growing the same trees in several processes, each on its own rows: the sums are added up between the steps.

Each process owns some of the features. It gets all processes' histograms of those, and searches them alone. Then all
choose among the best splits that each has found.

Backends number their nodes as they please, so sums travel in the order of the trees' levels, left to right.
"""

from typing import Annotated, Any

import numpy as np

from gpuboost.backends.later import Later
from gpuboost.backends.protocol import Bins, Grown, Order, Settling, Shareable, Step
from gpuboost.collective import Collective
from gpuboost.formulas.boosting.residuals import Probe, choose_digit_bits, needed_weight, value_of_key
from gpuboost.formulas.layouts.records import NONE, SPLIT
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import ArrayOf

_BYTES_BEFORE_CATEGORIES = dict(SPLIT.fields or {})["left_categories"][1]
_SplitArray = Annotated[np.ndarray, ArrayOf(SPLIT)]
_SplitArray2D = Annotated[np.ndarray, ArrayOf(SPLIT, 2)]


class SharedGrowth:
    """A Growth across processes. A method that needs no sum over rows is that of this process's own Growth."""

    blind_width = 0  # it waits at every level anyway

    def __init__(self, own: Shareable, collective: Collective, bins: Bins, leaf_width: int) -> None:
        self._own = own
        self._collective = collective
        self._bin_counts = np.diff(bins.bin_offsets)
        self._share_out(np.arange(bins.n_features))
        self._split_bytes = SPLIT.itemsize if bins.is_categorical.any() else _BYTES_BEFORE_CATEGORIES
        self._width = leaf_width
        self._levels = list[np.ndarray]()
        self._built_slots = np.arange(0)
        self._summed: Grown | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def set_lots(self, lot_places: np.ndarray) -> None:
        self._own.set_lots(lot_places)
        self._share_out(np.flatnonzero(lot_places != NONE))

    def _share_out(self, features: np.ndarray) -> None:
        """Choose each feature's owner, so that the processes own about equally many bins."""
        counts = self._bin_counts[features]
        self._owners = np.full(len(self._bin_counts), NONE)
        self._owners[features] = (np.cumsum(counts) - (counts + 1) // 2) * self._collective.size // counts.sum()

    def set_order(self, order: Order) -> None:
        self._own.set_order(order)
        self._order = order

    def count_gradient_sizes(self) -> np.ndarray:
        return self._collective.add_up(self._own.count_gradient_sizes())

    def probe_leaves(self, probe: Probe, n_sums: int) -> np.ndarray:
        return self._collective.add_up(self._own.probe_leaves(probe, n_sums))

    def find_quantiles(self, leaf_of_node: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        """Return each leaf's quantile. Its integer key is found digit by digit, from all processes' histograms."""
        digit_bits = choose_digit_bits(len(fractions))
        keys = np.zeros(len(fractions), np.int64)
        leaves = np.arange(len(fractions))
        for shift in range(64 - digit_bits, -1, -digit_bits):
            weights = self.probe_leaves(Probe(digit_bits, shift, 0.0, leaf_of_node, keys, None), 1 << digit_bits)
            through = np.cumsum(weights, axis=1)
            if shift + digit_bits == 64:
                has_rows = through[:, -1] > 0
                needed = np.array(list(map(needed_weight, fractions, through[:, -1])))
            digits = np.argmax(through >= needed[:, None], axis=1)
            needed -= through[leaves, digits] - weights[leaves, digits]
            keys |= digits << shift
        return np.where(has_rows, list(map(value_of_key, keys.tolist())), 0.0)

    def make_settler(self, settling: Settling) -> None:
        """Return None: a device cannot settle a tree, as it has only this process's sums."""

    def fetch_trees(self) -> Later[Grown]:
        return self.read_trees

    def read_trees(self) -> Grown:
        return self._summed or self._own.read_trees()

    def run(self, steps: tuple[Step, ...]) -> None:
        self._summed = None
        for step in steps:
            if step == Step.START_TREES:
                first, n_trees = self._order.first_output, self._order.n_trees
                self._own.exchange_spreads(range(first, first + n_trees * self._width), self._merge_spreads)
                self._levels = [np.arange(n_trees)]
                self._built_slots = np.arange(n_trees)
            if step == Step.SPLITS and len(self._built_slots):
                self._own.split_together(len(self._levels[-1]), self._owners == self._collective.rank, self._choose)
                continue
            self._own.run((step,))
            if step == Step.HISTOGRAMS and len(self._built_slots):
                self._collective.reduce_scatter(self._own.locate_histograms(self._built_slots), self._owners)
            elif step == Step.PARTITION:
                self._open_level()
            elif step == Step.SUM_LEAVES:
                self._summed = self._add_up_leaves()

    def _choose(self, candidates: np.ndarray) -> np.ndarray:
        """Return each node's best split among the candidates of all processes."""
        order = self._levels[-1] - self._levels[-1].min()
        best = np.empty(len(order), SPLIT)
        _take_best(candidates, best)
        own = best.view(np.uint8).reshape(len(order), -1)[order, : self._split_bytes]
        found = np.zeros((len(order), self._collective.size, SPLIT.itemsize), np.uint8)
        for rank, each in enumerate(self._collective.gather(own.tobytes())):
            found[order, rank, : self._split_bytes] = np.frombuffer(each, np.uint8).reshape(len(order), -1)
        _take_best(found.view(SPLIT)[..., 0], best)
        return best

    def _merge_spreads(self, own: np.ndarray) -> np.ndarray:
        spreads = np.frombuffer(b"".join(self._collective.gather(own.tobytes())), own.dtype).reshape(-1, len(own))
        for name in ("top_gradient", "top_hessian"):
            own[name] = spreads[name].max(axis=0)
        for name in ("exponent_sum", "n_nonzero"):
            own[name] = spreads[name].sum(axis=0)
        return own

    def _list_children(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes of the last level that were split, and their children as [split][side]."""
        parents = self._levels[-1][nodes["left_child"][self._levels[-1]] != NONE]
        return parents, nodes["left_child"][parents, None] + np.arange(2)

    def _open_level(self) -> None:
        """Choose for each split the child whose histogram is built. The other child inherits its parent's slot."""
        grown = self._own.read_trees()
        nodes = grown.nodes
        (parents, children) = self._list_children(grown.nodes)
        self._levels.append(children.reshape(-1))
        inherited = nodes["slot"][parents]
        self._built_slots = np.flatnonzero(np.bincount(inherited, minlength=2 * len(parents)) == 0)[: len(parents)]
        if len(parents):
            nodes["n_all_rows"][children] = counts = self._collective.add_up(nodes["n_rows"][children].astype(np.int64))
            # All processes must choose alike, so the child with fewer rows in all of them together is built.
            is_built = (counts[:, 0] > counts[:, 1])[:, None] == np.arange(2)
            nodes["slot"][children[is_built]] = self._built_slots
            nodes["slot"][children[~is_built]] = inherited
            self._own.restart_level(nodes, grown.level.start)

    def _add_up_leaves(self) -> Grown:
        grown = self._own.read_trees()
        order = np.concatenate([*self._levels, self._list_children(grown.nodes)[1].reshape(-1)])
        for sums in [grown.nodes["sums"]] + [grown.vector_sums] * (self._width > 1):
            sums[order] = self._collective.add_up(sums[order])
        return grown


@entry_point
def _take_best(candidates: _SplitArray2D, best: _SplitArray) -> None:
    """Copy the best of each node's candidate splits. A tie goes to the lowest feature."""
    for node in range(len(best)):
        best[node] = candidates[node, 0]
        for share in range(1, candidates.shape[1]):
            own, top = candidates[node, share], best[node]
            is_better = own.score > top.score or (own.score == top.score and own.feature < top.feature)
            if own.feature != NONE and (top.feature == NONE or is_better):
                best[node] = own
