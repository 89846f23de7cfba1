"""The launches that grow trees by impurity."""

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import GROUP_SHARED_BYTES, MAX_GROUP_THREADS, ROWS_PER_THREAD, THREADS, WARP
from gpuboost.backends.cuda.growth.stepping import CudaStepping
from gpuboost.backends.cuda.growth.workspace import plan_without_histograms
from gpuboost.backends.cuda.runtime.launcher import Launch, Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, download, require_memory
from gpuboost.backends.layout import blank, choose_directions, count_bytes, plan_impurity_layout
from gpuboost.backends.protocol import Bins, ImpurityProblem, Problem, Step
from gpuboost.formulas.cart.impurity import TREE_LIMITS
from gpuboost.formulas.layouts.records import SPLIT
from gpuboost.formulas.layouts.workspace import Loss, Rules

_BLOCKS_PER_MULTIPROCESSOR = 32
_NO_LOSS = Loss(0, 0.0, 0, 0, np.empty(0), np.empty(0, np.float32))


class CudaImpurityGrowth(CudaStepping):
    def __init__(self, launcher: Launcher, arena: Arena, bins: Bins, problem: ImpurityProblem) -> None:
        free_bytes = launcher.driver.free_bytes()
        settings = tuning.current
        layout, search = plan_impurity_layout(bins, problem, min(16 * settings.batch_bytes, free_bytes // 4))
        plan = plan_without_histograms(layout)
        n_ranked = layout.max_nodes * (search.n_ranks + 1) * bool(search.n_ranks)
        n_blocks = _BLOCKS_PER_MULTIPROCESSOR * launcher.driver.limits.n_multiprocessors
        affordable_blocks = min(settings.pool_bytes, free_bytes // 4) // (8 * search.room_size)
        self._n_blocks = max(min(n_blocks, layout.sizes.n_candidates, affordable_blocks), 1)
        n_bytes = plan.n_bytes + count_bytes((search, bins.lists)) + n_ranked * SPLIT.itemsize
        require_memory(free_bytes, "This fit", n_bytes + 8 * self._n_blocks * search.room_size, bins.n_bytes)

        super().__init__(launcher, arena, bins, Problem(_NO_LOSS, np.empty(0), blank(Rules), None, False, False), plan)
        self.work = self.work._replace(choice=arena.upload_fields(choose_directions(problem.directions)))
        # Splits are copied whole, also the fields that they do not use.
        self._driver.zero(self.work.progress.address, plan.report_bytes)
        self._driver.zero(self.work.candidates.address, layout.sizes.n_candidates * SPLIT.itemsize)
        self._search = arena.upload_fields(search)._replace(
            targets=arena.upload_fields(search.targets),
            max_groups=search.n_drawn_features,
            rooms=arena.zeros(self._n_blocks * search.room_size, np.int64),
            limits=arena.empty(layout.trees_per_batch, TREE_LIMITS),
            ranked_splits=arena.zeros(n_ranked, SPLIT),
        )

    def _bind(self, step: Step) -> list[Launch]:
        return {
            Step.START_TREES: self._bind_start,
            Step.HISTOGRAMS: lambda: [],
            Step.SPLITS: self._bind_splits,
            Step.PARTITION: self._bind_partition,
            Step.SUM_LEAVES: lambda: self._bind_leaf_chunks("label_rows"),
        }[step]()

    def _bind_start(self) -> list[Launch]:
        fill = self._call_on_rows("fill_counted_roots", ROWS_PER_THREAD, self._search)
        return [self._call_planner("start_trees"), fill, self._call_planner("plan_sampled_roots")]

    def _bind_splits(self) -> list[Launch]:
        n_blocks = self._launcher.count_blocks(self._plan.layout.max_level_width)
        choose = self._call("choose_node_splits", n_blocks, THREADS, 0, self._search)
        surrogates = self._call_blocks("find_surrogates", may_share=False) if self._search.n_ranks else []
        return [*self._call_blocks("search_nodes", may_share=True), choose, *surrogates]

    def _call_blocks(self, name: str, may_share: bool) -> list[Launch]:
        """A block for each large node, and a warp for each of the others."""
        settings = tuning.current
        n_rows = self.work.sizes.n_rows
        large = settings.min_large_node_rows
        shared_bytes = GROUP_SHARED_BYTES + 8 * self._search.room_size

        def call(n_threads: int, most_shared_bytes: int, *sizes: int) -> Launch:
            if may_share and shared_bytes <= min(most_shared_bytes, self._driver.limits.shared_bytes_per_block):
                kernel = f"{name}_in_shared_memory"
                n_tasks = self.work.sizes.n_candidates
                return self._call_in_waves(kernel, n_tasks, n_threads, shared_bytes, self._search, *sizes)
            n_blocks = self._n_blocks if n_threads == WARP else self._launcher.count_blocks(self._n_blocks, 1)
            return self._call(name, n_blocks, n_threads, GROUP_SHARED_BYTES, self._search, *sizes)

        small_blocks = call(WARP, settings.shared_room_bytes, 0, large - 1)
        if n_rows < large:
            return [small_blocks]
        return [
            call(MAX_GROUP_THREADS, MAX_GROUP_THREADS // WARP * settings.shared_room_bytes, large, n_rows),
            small_blocks,
        ]

    def set_weights(self, weights: np.ndarray) -> None:
        self._driver.upload(self._search.targets.weights.address, weights)

    def set_trees(self, counts: np.ndarray, limits: np.ndarray) -> None:
        self._driver.upload(self.work.leaf_of_row.address, counts)
        self._driver.upload(self._search.limits.address, limits)

    def read_leaves(self, n_trees: int) -> np.ndarray:
        return download(self._driver, self.work.leaf_of_row, (n_trees, self.work.sizes.n_rows))

    def read_ranked_splits(self, n_nodes: int) -> np.ndarray:
        return download(self._driver, self._search.ranked_splits, (n_nodes, self._search.n_ranks + 1))[:, :-1]
