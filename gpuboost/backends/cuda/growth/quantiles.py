"""Selecting each leaf's quantile on the device, with no wait between the digits."""

import numpy as np

from gpuboost.backends.cuda.arguments import Selection
from gpuboost.backends.cuda.growth.workspace import WARPS
from gpuboost.backends.cuda.runtime.launcher import Launch, Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, download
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
    """For leaves that Python has pruned. Its room doubles when a batch needs more."""

    def __init__(self, launcher: Launcher, arena: Arena, work: Workspace) -> None:
        self._launcher = launcher
        self._arena = arena
        self._work = work
        self._most_nodes = 0

    def find(self, leaf_of_node: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        driver = self._launcher.driver
        if len(leaf_of_node) > self._most_nodes:
            self._most_nodes = 2 * len(leaf_of_node)
            self._selection = allocate_selection(self._arena, self._most_nodes, self._work.sizes.leaf_width)
            self._select = self._launcher.join(bind_selection(self._launcher, self._work, self._selection))
        driver.upload(self._selection.leaf_of_node.address, leaf_of_node)
        driver.upload(self._selection.fractions.address, fractions)
        self._select()
        return download(driver, self._selection.keys, len(fractions)).view(np.float64)
