"""Pruning and shrinking a batch on the device, so that the next can follow at once."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import Settlement
from gpuboost.backends.cuda.eval_scores import CudaEvalScores
from gpuboost.backends.cuda.growth.quantiles import allocate_selection, bind_selection, list_selection_sizes
from gpuboost.backends.cuda.growth.workspace import Plan
from gpuboost.backends.cuda.runtime.launcher import Launch, Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, fetch
from gpuboost.backends.later import Later
from gpuboost.backends.protocol import EvalScores, Grown, Settling
from gpuboost.formulas.layouts.records import ROUTE
from gpuboost.formulas.layouts.workspace import Workspace

_MAX_PINNED_BYTES = 1 << 24  # the most bytes of node tables that one wait collects
_MAX_CELLS = 1 << 33  # the most cells of work for one wait: under a second, so a callback or Ctrl-C acts soon


class CudaSettler:
    def __init__(self, launcher: Launcher, plan: Plan, settling: Settling) -> None:
        """Any of the fit's plans may be given, as a round has the same number of nodes under each."""
        self._launcher = launcher
        self._settling = settling
        self._followers: list[CudaEvalScores] = []
        sizes = plan.layout.sizes
        round_bytes = plan.report_bytes * sizes.n_outputs // (sizes.leaf_width * plan.layout.trees_per_batch)
        round_cells = sizes.n_rows * sizes.n_features * sizes.n_outputs
        most_rounds = min(_MAX_PINNED_BYTES // round_bytes, _MAX_CELLS // max(round_cells, 1))
        self.rounds_per_wait = min(max(most_rounds, 1), tuning.current.rounds_per_wait)

    def list_sizes(self, plan: Plan, skips_rows: bool) -> list[int]:
        """Return the size of each buffer that `allocate` takes."""
        n_nodes, width = plan.layout.max_nodes, plan.layout.sizes.leaf_width
        n_selected = n_nodes * self._settling.takes_quantiles
        route_bytes = 0 if skips_rows else n_nodes * ROUTE.itemsize
        return [*list_selection_sizes(n_selected, width), 4 * n_nodes, route_bytes, 8 * n_selected * width]

    def allocate(self, arena: Arena, work: Workspace, plan: Plan, fetch_trees: Callable[[], Later[Grown]]) -> None:
        self._work = work
        self._fetch_trees = fetch_trees
        self._n_nodes = plan.layout.max_nodes
        n_selected = self._n_nodes * self._settling.takes_quantiles
        self._selection = allocate_selection(arena, n_selected, work.sizes.leaf_width)
        self._settlement = Settlement(
            *self._settling,
            is_kept=arena.empty(self._n_nodes, np.int32),
            routes=work.routes if work.sampling.skips_rows else arena.empty(self._n_nodes, ROUTE),
            quantiles=arena.empty(self._selection.n_leaves, np.float64),
        )

    def lead(self, eval_scores: EvalScores) -> None:
        assert isinstance(eval_scores, CudaEvalScores)
        self._followers.append(eval_scores)

    @cached_property
    def _launch(self) -> Launch:
        launcher, shared = self._launcher, (self._work, self._settlement)
        n_blocks = launcher.count_blocks(self._n_nodes)
        launches = [launcher.bind(name, shared, n_blocks) for name in ("sum_ancestors", "keep_splits")]
        if self._settlement.takes_quantiles:
            launches.append(launcher.bind("ask_for_quantiles", (*shared, self._selection), n_blocks))
            launches += bind_selection(launcher, self._work, self._selection)
        launches.append(launcher.bind("settle_leaves", (*shared, self._selection), n_blocks))
        for follower in self._followers:
            columns, scores = follower.watched.columns, follower.watched.scores
            n_row_blocks = launcher.count_blocks(columns.n_rows)
            launches.append(launcher.bind("add_settled_trees", (*shared, columns, scores), n_row_blocks))
        return launcher.join(launches)

    def settle(self) -> Later[Grown]:
        self._launch()
        trees = self._fetch_trees()
        if not self._settlement.takes_quantiles:
            return trees
        quantiles = fetch(self._launcher.driver, self._settlement.quantiles, self._selection.n_leaves)

        def receive() -> Grown:
            grown = trees()
            return grown._replace(quantiles=quantiles().reshape(self._n_nodes, -1)[: len(grown.nodes)])

        return receive
