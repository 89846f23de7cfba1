"""A boosting fit's claim on a GPU's memory, which becomes a `CudaGrowth` when it is first used."""

from functools import partial
from typing import Any

from gpuboost.backends import tuning
from gpuboost.backends.cuda.growth.boosting import MAX_BLIND_READ_BYTES, CudaGrowth
from gpuboost.backends.cuda.growth.quantiles import bound_selection_bytes
from gpuboost.backends.cuda.growth.settling import CudaSettler
from gpuboost.backends.cuda.growth.workspace import Plan, list_input_sizes, plan_memory
from gpuboost.backends.cuda.joint import CudaPasses
from gpuboost.backends.cuda.planning import Allowance, Claim, Planner, list_joint_sizes, list_tables
from gpuboost.backends.protocol import Bins, Joint, Passes, Problem, Settling
from gpuboost.formulas.boosting.gradient_sampling import N_SIZE_CLASSES
from gpuboost.formulas.boosting.losses import HUBER, PSEUDO_HUBER, QUANTILE

_LOSSES_THAT_PROBE_LEAVES = (QUANTILE, HUBER, PSEUDO_HUBER)


class PlannedGrowth:
    """A Shareable that allocates on first use. Ask for its settler and passes before that, as the claim covers them."""

    def __init__(self, planner: Planner, bins: Bins, problem: Problem) -> None:
        self._planner = planner
        self._bins = bins
        self._problem = problem
        self._growth: CudaGrowth | None = None
        self._settler: CudaSettler | None = None
        self._joints: list[Joint] = []
        self._passes: list[CudaPasses] = []
        self._fastest_plan = plan_memory(planner.launcher, bins, problem)
        layout = self._fastest_plan.layout
        planner.expect_tree(layout.max_nodes // layout.trees_per_batch, problem.leaf_width)
        planner.claim_growth(self._make_claim)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._open(), name)

    def _open(self) -> CudaGrowth:
        if self._growth is None:
            self._planner.allocate(includes_growths=True)
        assert self._growth is not None
        return self._growth

    def make_settler(self, settling: Settling) -> CudaSettler | None:
        """Return a settler if the node table is small enough. The fastest plan decides, as it has the largest."""
        assert self._growth is None
        if self._fastest_plan.report_bytes <= MAX_BLIND_READ_BYTES and tuning.current.rounds_per_wait:
            self._settler = CudaSettler(self._planner.launcher, self._fastest_plan, settling)
        return self._settler

    def bind_passes(self, joint: Joint) -> Passes:
        assert self._growth is None
        self._joints.append(joint)
        return partial(self._run_passes, len(self._joints) - 1)

    def _run_passes(self, index: int, key: int) -> None:
        self._open()
        self._passes[index](key)

    def _make_claim(self, allowance: Allowance) -> Claim:
        bins, problem = self._bins, self._problem
        plan = plan_memory(self._planner.launcher, bins, problem, allowance)
        sizes = [*list_input_sizes(bins, problem), *plan.sizes]
        sizes += [size for joint in self._joints for size in list_joint_sizes(joint)]
        sizes.append(4 * bins.n_features if plan.keeps_bins_once else 0)  # the list of all features
        room_bytes = 8 * N_SIZE_CLASSES * len(problem.base_scores) // problem.leaf_width * problem.sampling.by_gradient
        if self._settler is not None:
            sizes += self._settler.list_sizes(plan, bool(problem.sampling.skips_rows))
        elif problem.loss.code in _LOSSES_THAT_PROBE_LEAVES:
            room_bytes = max(room_bytes, bound_selection_bytes(plan.layout.max_nodes, problem.leaf_width))
        allocate = partial(self._allocate, plan)
        if plan.keeps_bins_once:
            return Claim(sizes, allocate, room_bytes=room_bytes, copied_tables=list_tables(bins))
        return Claim(sizes, allocate, list_tables(bins), room_bytes)

    def _allocate(self, plan: Plan) -> None:
        launcher, arena = self._planner.launcher, self._planner.growth_arena
        growth = CudaGrowth(self._planner, self._bins, self._problem, plan)
        work = growth.work
        self._passes = [CudaPasses(launcher, arena, joint, work.scores, work.derivatives) for joint in self._joints]
        if self._settler is not None:
            self._settler.allocate(arena, work, plan, growth.fetch_trees)
        self._growth = growth
