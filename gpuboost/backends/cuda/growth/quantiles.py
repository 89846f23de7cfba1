"""Selecting each leaf's quantile on the device, with no wait between the digits."""

import numpy as np

from gpuboost.backends.cuda.arguments import Selection
from gpuboost.backends.cuda.growth.workspace import WARPS
from gpuboost.backends.cuda.runtime.launcher import Launch, Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, download
from gpuboost.backends.cuda.runtime.room import Room
from gpuboost.formulas.boosting.residuals import Probe, choose_digit_bits
from gpuboost.formulas.layouts.workspace import Workspace


def allocate_selection(arena: Arena, n_nodes: int, leaf_width: int) -> Selection:
    n_leaves = n_nodes * leaf_width
    digit_bits = choose_digit_bits(n_leaves)
    return Selection(
        n_leaves=n_leaves,
        digit_bits=digit_bits,
        leaf_of_node=arena.empty(n_nodes, np.int32),
        fractions=arena.zeros(n_leaves, np.float64),
        needed=arena.empty(n_leaves, np.int64),
        keys=arena.empty(n_leaves, np.int64),
        sums=arena.zeros(n_leaves << digit_bits, np.int64),
    )


def list_selection_sizes(n_nodes: int, leaf_width: int) -> list[int]:
    """Return the size of each buffer that `allocate_selection` takes."""
    n_leaves = n_nodes * leaf_width
    return [4 * n_nodes, *[8 * n_leaves] * 3, 8 * n_leaves << choose_digit_bits(n_leaves)]


def bound_selection_bytes(n_nodes: int, leaf_width: int) -> int:
    """Return the most bytes that a selection takes for up to `n_nodes`. Fewer nodes may have longer digits."""
    n_leaves = n_nodes * leaf_width
    *sizes, _ = list_selection_sizes(n_nodes, leaf_width)
    # The digits get shorter just after a power of two of leaves, so the peaks are at those powers.
    counts = [n_leaves, *(1 << exponent for exponent in range(n_leaves.bit_length()))]
    return sum(sizes) + max(8 * count << choose_digit_bits(count) for count in counts)


def bind_selection(launcher: Launcher, work: Workspace, selection: Selection) -> list[Launch]:
    launches = []
    for shift in range(64 - selection.digit_bits, -1, -selection.digit_bits):
        probe = Probe(selection.digit_bits, shift, 0.0, selection.leaf_of_node, selection.keys, selection.sums)
        launches += [
            launcher.bind("probe_leaves", (work, probe), launcher.count_blocks(work.sizes.n_rows)),
            launcher.bind("choose_digits", (selection, shift), launcher.count_blocks(selection.n_leaves, WARPS)),
        ]
    return launches


class QuantileFinder:
    """Finds the quantiles of leaves that Python has pruned. Its capacity doubles when a batch has more nodes."""

    def __init__(self, launcher: Launcher, room: Room, work: Workspace, max_nodes: int) -> None:
        self._launcher = launcher
        self._room = room
        self._work = work
        self._max_nodes = max_nodes
        self._n_nodes = 0
        self._selectors: dict[Selection, Launch] = {}

    def find(self, leaf_of_node: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        driver, width = self._launcher.driver, self._work.sizes.leaf_width
        if len(leaf_of_node) > self._n_nodes:
            self._n_nodes = min(2 * len(leaf_of_node), self._max_nodes)
        loan = self._room.lend(sum(list_selection_sizes(self._n_nodes, width)))
        selection = allocate_selection(loan, self._n_nodes, width)
        if selection not in self._selectors:
            self._selectors[selection] = self._launcher.join(bind_selection(self._launcher, self._work, selection))
        driver.upload(selection.leaf_of_node.address, leaf_of_node)
        driver.upload(selection.fractions.address, fractions)
        self._selectors[selection]()
        return download(driver, selection.keys, len(fractions)).view(np.float64)
