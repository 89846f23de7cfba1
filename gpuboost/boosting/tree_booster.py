"""A round of boosting: grow a tree for each output, prune it, shrink it, add it to the scores."""

import math
from typing import NamedTuple

import numpy as np

from gpuboost.backends.layout import make_cut_table
from gpuboost.backends.protocol import Backend, Bins, FeatureCuts, Growth, Order, Problem, Step, Tally
from gpuboost.boosting.booster import Factors, divergence, scale_loss
from gpuboost.boosting.gradient_sampling import sample_by_gradient
from gpuboost.boosting.sampling import draw_features, widen_choice
from gpuboost.boosting.statistics import Statistics
from gpuboost.collective import RowPartition
from gpuboost.data.target_statistics import columns_of_features
from gpuboost.formulas.losses import HUBER, LOGISTIC, QUANTILE, SOFTMAX, SQUARED_ERROR
from gpuboost.formulas.randomness import Purpose
from gpuboost.formulas.workspace import FeatureChoice, Loss, Rules, Sampling
from gpuboost.objectives.base import Objective, Target
from gpuboost.objectives.custom import Presenter, call_objective
from gpuboost.objectives.leaf_refits import refit_leaves
from gpuboost.trees.forest import Forest, as_level_sets, join_trees
from gpuboost.trees.grower import Shape, grow
from gpuboost.trees.keys import RoundKeys
from gpuboost.trees.monotone import enforce_directions
from gpuboost.trees.pruning import Pruned, Thresholds, largest_size, prune
from gpuboost.trees.routing import make_routing
from gpuboost.trees.shared_growth import SharedGrowth

_SPREAD_SAMPLE_ROWS = 4096
_MAX_SCORE = 2.0**1022  # the difference of two scores is still finite


class Settings(NamedTuple):
    learning_rate: float
    shape: Shape
    rules: Rules
    gamma: float
    subsample: float
    gradient_rates: tuple[float, float] | None  # for one-side sampling
    choice: FeatureChoice
    seed: int
    has_vector_leaves: bool = False
    shares: tuple[float, float, float] = (1.0, 1.0, 1.0)  # of the features, as `choice` counts them
    uses_statistics: bool = False


class Booster:
    """The Learner of trees. It goes on from the trees of `earlier`, if given, which must be on the same cuts."""

    def __init__(
        self,
        backend: Backend,
        bins: Bins,
        cuts: list[FeatureCuts],
        objective: Objective,
        target: Target,
        settings: Settings,
        presenter: Presenter,
        earlier: Forest | None = None,
    ) -> None:
        known = None if earlier is None else earlier.levels
        self._statistics = Statistics(
            backend, bins, cuts, (objective, target), settings.uses_statistics, settings.seed, known
        )
        n_columns, (bins, cuts, self._levels) = len(cuts), self._statistics.training
        if len(cuts) > n_columns:
            columns = columns_of_features(self._levels, n_columns)
            settings = settings._replace(choice=widen_choice(settings.choice, settings.shares, columns))
        self.objective, self.presenter, self._settings, self._earlier = objective, presenter, settings, earlier
        self._thresholds = Thresholds(bins.bin_offsets, make_cut_table(cuts).upper_edges, bins.is_categorical)
        self._backend, self._tallies = backend, list[Tally]()
        self.n_rounds = self._n_earlier_rounds = 0 if earlier is None else earlier.n_rounds
        self._keys = RoundKeys(settings.seed)
        self._rounds: list[list[Pruned]] = []

        loss, self._factors = scale_loss(objective, target)
        self._problem = _pose_problem(objective, target, loss, settings, self._factors)
        self._trees_per_round = len(objective.base_scores) // self._problem.leaf_width
        if earlier is not None and earlier.trees_per_round != self._trees_per_round:
            raise ValueError("warm_start cannot change multi_strategy.")
        self._score_bound = float(np.abs(objective.base_scores).max())
        if earlier is not None or target.margins is not None:
            scores = target.start_scores(objective.base_scores)
            scores = scores if earlier is None else self._start_tally(earlier, bins, target).read_scores()
            self._problem = self._problem._replace(start_scores=scores)
            self._score_bound = float(np.abs(scores).max(initial=0))
        self._peers, growth = target.row_partition.peers, backend.start_growth(bins, self._problem)
        self._growth: Growth = (
            growth if self._peers is None else SharedGrowth(growth, target.row_partition, self._problem.leaf_width)
        )

    def follow(self, bins: Bins, target: Target) -> Tally:
        self._tallies.append(self._start_tally(self._earlier, self._statistics.apply(bins), target))
        return self._tallies[-1]

    def score(self, forest: Forest, bins: Bins, target: Target) -> np.ndarray:
        return self._start_tally(forest, self._statistics.apply(bins), target).read_scores()

    def _start_tally(self, forest: Forest | None, bins: Bins, target: Target) -> Tally:
        scores = target.start_scores(self.objective.base_scores)
        tally = self._backend.start_tally(
            bins, scores, target.by_output, target.weights, self.objective.parameters, target.row_partition
        )
        if forest is not None:
            tally.add_trees(make_routing(forest, self._thresholds))
        return tally

    def grow_round(self) -> None:
        if self._peers is None:
            self._rounds.append(self._grow_trees())
        elif (batches := self._peers.recall()) is None:
            self._rounds.append(self._grow_trees())
            self._peers.record(self._rounds[-1])
        else:
            routing = make_routing(join_trees(batches, self.objective.base_scores, self._levels), self._thresholds)
            self._growth.add_trees(routing)
            for tally in self._tallies:
                tally.add_trees(routing)
            self._rounds.append(batches)
        self.n_rounds += 1

    def _grow_trees(self) -> list[Pruned]:
        growth, choice = self._growth, self._settings.choice
        if choice.n_tree_features < len(choice.features):
            key = self._key(Purpose.TREE_FEATURES)
            growth.set_features(draw_features(key, len(choice.features), choice.n_tree_features))
        # The last batch's leaves are added as the first step of the next, so that each batch is one queue.
        first_steps: tuple[Step, ...] = (Step.ADD_LEAVES, Step.DERIVATIVES)
        if self.objective.function is not None:
            growth.run((Step.ADD_LEAVES,))
            loss, first_steps = self._problem.loss, (Step.DERIVATIVES,)
            scores = growth.read_scores()
            growth.set_derivatives(call_objective(self.objective, loss.targets.T, scores, loss.weights, self.presenter))
        if self._settings.gradient_rates is not None:
            growth.run(first_steps)
            sample_by_gradient(growth, *self._settings.gradient_rates, self._key(Purpose.ROW_SAMPLE))
            first_steps = ()

        keys = self._key(Purpose.ROUNDING), self._key(Purpose.ROW_SAMPLE), self._key(Purpose.NODE_FEATURES)
        skips_rows, batches = self._problem.sampling.skips_rows, []
        for first_output in range(0, self._trees_per_round, growth.trees_per_batch):
            n_trees = min(growth.trees_per_batch, self._trees_per_round - first_output)
            batches.append(self._grow_batch(Order(keys[0], first_output, n_trees, *keys[1:]), first_steps))
            first_steps = (Step.ADD_LEAVES,)
            if self._tallies or skips_rows:
                routing = make_routing(batches[-1], self._thresholds, first_output)
                for tally in self._tallies:
                    tally.add_trees(routing)
                if skips_rows:
                    growth.set_routing(routing)
        return batches

    def _key(self, purpose: Purpose) -> int:
        return self._keys.of(self.n_rounds, purpose)

    def _grow_batch(self, order: Order, first_steps: tuple[Step, ...]) -> Pruned:
        settings, factors = self._settings, self._factors
        grown = grow(self._growth, order, settings.shape, first_steps)
        if any(grown.trees["has_diverged"].tolist()[: grown.n_trees]):
            raise divergence(self.n_rounds)
        gamma = settings.gamma * factors.gradient * factors.weight * factors.gradient
        batch = prune(grown, self._problem.rules, gamma, self._thresholds)
        shrinkage = settings.learning_rate / factors.gradient
        if self.objective.code in (QUANTILE, HUBER):
            self._refit(batch, order)
            shrinkage = settings.learning_rate
        if settings.choice.has_directions:
            enforce_directions(batch, settings.choice.directions)
        # Derivatives show an overflow only a round later, and only in the leaves that training rows reach.
        self._score_bound += largest_size(batch.values) * shrinkage
        if not self._score_bound <= _MAX_SCORE:
            raise divergence(self.n_rounds)
        self._shrink(batch.values, shrinkage)
        self._growth.set_leaf_values(batch.values.take(batch.fitted_node_of, 0))
        return Pruned(*batch[:-1])

    def _shrink(self, values: np.ndarray, shrinkage: float) -> None:
        values *= shrinkage

    def _refit(self, batch: Pruned, order: Order) -> None:
        reach, limit = self.objective.huber_reach, self._settings.rules.max_delta_step
        n_outputs = order.n_trees * self._problem.leaf_width
        levels = self.objective.parameters[order.first_output :][:n_outputs] if reach is None else (0.5,) * n_outputs
        refit_leaves(self._growth, batch, np.array(levels), reach)
        if limit:
            np.clip(batch.values, -limit, limit, out=batch.values)

    def make_model(self, n_rounds: int) -> Forest:
        parts: list[Forest | Pruned] = [] if self._earlier is None else [self._earlier]
        parts += [batch for batches in self._rounds[: n_rounds - self._n_earlier_rounds] for batch in batches]
        forest, factors = join_trees(parts, self.objective.base_scores, self._levels), self._factors
        new_nodes = forest.nodes[0 if self._earlier is None else len(self._earlier.nodes) :]
        with np.errstate(over="ignore", under="ignore"):  # a gain is a square, which float64 may not hold
            new_nodes["gain"] = new_nodes["gain"] / factors.gradient / factors.weight / factors.gradient
        new_nodes["cover"] /= factors.weight
        new_nodes["weight"] /= factors.weight
        return as_level_sets(forest) if self._statistics.columns else forest


def _typical_spread(targets: np.ndarray, row_partition: RowPartition) -> float:
    """Outliers shift the mean, and so every residual. Distances from the median still show the usual spread."""
    step = row_partition.count(len(targets)) // _SPREAD_SAMPLE_ROWS + 1
    own = (
        targets[::step] if row_partition.peers is None else targets[row_partition.number_rows(len(targets)) % step == 0]
    )
    sample = np.concatenate(row_partition.gather(own))
    distances = np.abs(sample - np.median(sample))
    return float(np.median(distances[distances > 0])) if distances.any() else math.inf


def _pose_problem(objective: Objective, target: Target, loss: Loss, settings: Settings, factors: Factors) -> Problem:
    rules, weights, is_squared_error = settings.rules, target.weights, objective.code == SQUARED_ERROR
    by_gradient, is_shared = settings.gradient_rates is not None, target.row_partition.peers is not None
    hessians_count_rows = objective.code in (SQUARED_ERROR, QUANTILE, HUBER) and weights is None and not by_gradient
    min_hessian = max(rules.min_hessian, rules.min_rows) if hessians_count_rows else rules.min_hessian
    return Problem(
        loss=loss,
        base_scores=objective.base_scores,
        rules=Rules(
            reg_lambda=rules.reg_lambda * factors.weight,
            reg_alpha=rules.reg_alpha * factors.weight * factors.gradient,
            # A quantile's gradients say nothing of the size of its step.
            max_delta_step=0.0 if objective.code == QUANTILE else rules.max_delta_step * factors.gradient,
            min_hessian=min_hessian * factors.weight,
            min_rows=rules.min_rows,
        ),
        max_depth=settings.shape.max_depth,
        max_leaves=settings.shape.max_leaves,
        counts_rows=rules.min_rows > 1 and not hessians_count_rows,
        watches_outliers=weights is not None or objective.code not in (LOGISTIC, SOFTMAX, QUANTILE),
        typical_gradient=min(_typical_spread(each, target.row_partition) for each in np.atleast_2d(loss.targets))
        * factors.gradient
        if is_squared_error
        else math.inf,
        sampling=Sampling(
            skips_rows=settings.subsample < 1 or by_gradient,
            bound=math.ceil(settings.subsample * 2**32),
            by_gradient=by_gradient,
            is_shared=is_shared,
            row_numbers=target.row_partition.number_rows(len(target.values) if is_shared else 0).astype(np.uint32),
        ),
        n_all_rows=target.n_all_rows if is_shared else None,
        choice=settings.choice,
        leaf_width=len(objective.base_scores) if settings.has_vector_leaves else 1,
    )
