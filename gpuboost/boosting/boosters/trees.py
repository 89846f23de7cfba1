"""A round of boosting: grow a tree for each score, prune it, shrink it, add it to the scores."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.backends.cuda.runtime.driver import GpuMemoryError
from gpuboost.backends.later import Later, at_once
from gpuboost.backends.layout import make_cut_table
from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import (
    Backend,
    Bins,
    EvalScores,
    Grown,
    Growth,
    Order,
    Problem,
    Routing,
    Settler,
    Settling,
    Step,
)
from gpuboost.boosting.boosters.base import Booster, Rows, Setup
from gpuboost.boosting.boosters.sampling import RoundKeys, draw_lots, leave_out, remap_choice, sample_by_gradient
from gpuboost.data.category_pairs import code_pairs, learn_pairs
from gpuboost.data.labels import Labels
from gpuboost.data.last_cycles import find_last_cycles
from gpuboost.data.target_statistics import (
    Bucketed,
    apply_buckets,
    categories_of,
    columns_of_features,
    learn_buckets,
    list_bucketed_columns,
    list_crowded_columns,
)
from gpuboost.formulas.boosting.losses import GIVEN
from gpuboost.formulas.layouts.workspace import Loss, Rules, Sampling
from gpuboost.formulas.runtime.randomness import Purpose
from gpuboost.objectives.leaf_refits import take_quantiles
from gpuboost.objectives.metrics import make_eval_table
from gpuboost.objectives.regression import Regression, Scaled
from gpuboost.trees.forest import Forest, as_category_sets, join_trees
from gpuboost.trees.grower import Shape, grow, is_queued_whole, queue_whole_trees, start_growing
from gpuboost.trees.monotone import enforce_directions
from gpuboost.trees.pruning import Pruned, Thresholds, largest_size, prune
from gpuboost.trees.renumbering import renumber_forest
from gpuboost.trees.routing import make_routing
from gpuboost.trees.shared_growth import SharedGrowth

_MAX_SCORE = 2.0**1022  # up to here, the difference of two scores is still finite
_MAX_GAIN_EXPONENT = 900


class TreeBooster(Booster):
    name = "gbtree"

    def __init__(self, setup: Setup, rows: Rows, backend: Backend, first_backend: Backend) -> None:
        super().__init__(setup, rows, backend, first_backend)
        self._adjust_start()
        self._journal = setup.journal
        self._given_trees = setup.given_trees
        self._keys = RoundKeys(self._config.seed)
        self._n_earlier_rounds = self._n_queued_rounds = self.n_rounds
        self._rounds: list[list[Pruned]] = []
        self._eval_scores: list[EvalScores] = []

        table = Bucketed(rows.as_unseen().cells, self.cuts, categories_of(self.cuts, rows.cells.is_categorical))
        self.schema = learn_pairs(backend, table, self.schema, self._config.pairs, self._labels.row_partition)
        self._plain_table = code_pairs(backend, table, self.schema)
        self.cuts = self._plain_table.cuts
        bins, cuts, self._categories, flattered = self._bucket_crowded_columns()
        if self._earlier is not None:
            self._earlier = renumber_forest(self._earlier, self._categories)
        self._has_buckets = bool(list_bucketed_columns(self._categories))
        self._thresholds = Thresholds(bins.bin_offsets, make_cut_table(cuts).upper_edges, bins.is_categorical)
        self._features = self._config.features
        if len(cuts) > self.schema.width:
            columns = columns_of_features(self._categories, self.schema.width)
            self._features = remap_choice(self._features, self._config.column_fractions, columns)
        if self._earlier is not None:
            # Some of the first fit's rows may have come again, and new trees would trust these features too much.
            self._features = leave_out(
                self._features, self._config.column_fractions, [*flattered, *self.schema.list_fitted()]
            )
        self._features = self._features._replace(last_cycles=find_last_cycles(self.schema, cuts))

        loss, self._factors = self._scale_loss()
        self._scaled = scaled = self._scale_outputs()
        if scaled.labels is not self._labels:
            loss = loss._replace(targets=scaled.labels.by_column, parameters=scaled.objective.parameter_array)
        self._problem = self._make_problem(loss)
        self._trees_per_round = self.objective.n_scores // self._problem.leaf_width
        start_scores = self._find_start_scores(bins)
        self._problem = self._problem._replace(start_scores=start_scores)
        first_scores = scaled.objective.base_scores if start_scores is None else start_scores
        self._score_bound = np.abs(first_scores).max(initial=0).item()  # no training row's score is larger in size
        growth = self.backend.start_growth(bins, self._problem)
        self._growth: Growth = growth
        if (collective := self._labels.row_partition.collective) is not None:
            self._growth = SharedGrowth(growth, collective, bins, self._problem.leaf_width)
        self._joint_loss = self._bind_joint_loss(growth, self._config.subsample)
        self._gamma = self._config.gamma * self._factors.gradient * self._factors.weight * self._factors.gradient
        self._settler = None if setup.is_stepped else self._make_settler()
        if self._settler is not None and self.objective.function is None:
            self.rounds_per_wait = self._settler.rounds_per_wait

    @property
    def _shrinkage(self) -> float:
        return self._config.learning_rate / (1.0 if self.objective.refits_leaves else self._factors.gradient)

    def _scale_outputs(self) -> Scaled:
        """Return the problem that the backend grows trees on. A vector leaf's gain must not favour large outputs."""
        factors = self.objective.output_factors
        if factors is None or not self._config.has_vector_leaves:
            return Scaled(self.objective, self._labels)
        assert isinstance(self.objective, Regression)
        return self.objective.scale_outputs(self._labels, factors)

    def _scale_routing(self, routing: Routing) -> Routing:
        """Return some of the model's trees in the units of the training rows' scores."""
        return routing._replace(values=self._scaled.scale_leaves(routing.values))

    def try_to_set_rate(self, learning_rate: float) -> bool:
        if self._settler is not None:  # the settler has the old rate built in, and may have queued rounds with it
            return False
        self._config = replace(self._config, learning_rate=learning_rate)
        return True

    def _make_settler(self) -> Settler | None:
        """Return a settler, which prunes and shrinks trees on the device, or None if Python has to do that."""
        objective, config = self.objective, self._config
        is_refitted_here = objective.refits_leaves and not objective.has_quantile_leaves
        if is_refitted_here or self._features.has_directions or self._journal or not is_queued_whole(config.shape):
            return None
        if self._scaled.leaf_factors is not None:  # a settler gives the same leaf values to all tables
            return None
        settling = Settling(self._gamma, self._shrinkage, objective.refits_leaves, config.rules.max_delta_step)
        return self._growth.make_settler(settling)

    def queue_round(self) -> Later[None]:
        recalled = None if self._journal is None else self._journal.recall()
        batches = self._queue_trees() if recalled is None else self._replay(recalled)
        self._n_queued_rounds += 1

        def finish() -> None:
            self._rounds.append([Pruned(*each[:-1]) for each in batches()])  # to save memory, drop `fitted_node_of`
            if self._journal is not None and recalled is None:
                self._journal.record(self._rounds[-1])
            self.n_rounds += 1

        return finish

    def _replay(self, batches: list[Pruned]) -> Later[list[Pruned]]:
        routing = make_routing(self._join(batches), self._thresholds)
        self._growth.add_trees(self._scale_routing(routing))
        for eval_scores in self._eval_scores:
            eval_scores.add_trees(routing)
        return at_once(batches)

    def _queue_trees(self) -> Later[list[Pruned]]:
        growth, shape = self._growth, self._config.shape
        first_steps = self._prepare_derivatives()
        first_tree = self._n_queued_rounds * self._trees_per_round
        keys = self._key(Purpose.ROUNDING), self._key(Purpose.ROW_SAMPLE), self._key(Purpose.NODE_FEATURES)
        orders = [
            Order(keys[0], first, min(growth.trees_per_batch, self._trees_per_round - first), *keys[1:])
            for first in range(0, self._trees_per_round, growth.trees_per_batch)
        ]

        def prepare(order: Order) -> tuple[Growth, Order, Shape, tuple[Step, ...]]:
            if shape.is_given:
                given = self._given_trees[first_tree + order.first_output :][: order.n_trees]
                growth.set_routing(make_routing(self._join(given), self._thresholds))
            return growth, order, shape, (Step.ADD_LEAVES,) if order.first_output else first_steps

        if self._settler is not None:
            settled = []
            for order in orders:
                queue_whole_trees(*prepare(order))
                settled.append((order, self._settler.settle()))
            return lambda: [self._prune_and_shrink(order, grown()) for order, grown in settled]
        first_batch = start_growing(*prepare(orders[0]))
        return lambda: [
            self._settle(order, grow(*prepare(order)) if order.first_output else first_batch()) for order in orders
        ]

    def _prepare_derivatives(self) -> tuple[Step, ...]:
        """Do the part of a round's derivatives that needs Python, and return the steps that are left to queue."""
        growth, features = self._growth, self._features
        if features.n_tree_features < len(features.features):
            key = self._key(Purpose.TREE_FEATURES)
            growth.set_lots(draw_lots(key, features.lot_places, features.n_tree_lots))
        # Each batch of trees begins by adding the previous batch's leaves, so that it needs only one queue of steps.
        first_steps: tuple[Step, ...] = (Step.ADD_LEAVES, Step.DERIVATIVES)
        if self._problem.loss.code == GIVEN:
            growth.run((Step.ADD_LEAVES,))
            if self._joint_loss is None:
                growth.set_derivatives(self._call_objective(self._problem.loss, growth.read_scores()))
            else:
                self._joint_loss(self._key(Purpose.ROW_SAMPLE))
            first_steps = (Step.DERIVATIVES,)
        if self._config.gradient_rates is not None:
            growth.run(first_steps)
            sample_by_gradient(growth, *self._config.gradient_rates, self._key(Purpose.ROW_SAMPLE))
            first_steps = ()
        return first_steps

    def _prune_and_shrink(self, order: Order, grown: Grown) -> Pruned:
        """Return a grown batch of trees, pruned, and with its leaf values refitted, clamped and shrunk."""
        if any(grown.trees["has_diverged"].tolist()[: grown.n_trees]):
            raise self._divergence()
        batch = prune(grown, self._problem.rules, self._gamma, self._thresholds)
        if grown.quantiles is not None:
            take_quantiles(batch, grown.quantiles)
        elif self.objective.refits_leaves:
            scores = slice(order.first_output, order.first_output + order.n_trees * self._problem.leaf_width)
            self._scaled.objective.refit_leaves(self._growth, batch, scores)
        if self.objective.refits_leaves and (limit := self._config.rules.max_delta_step):
            np.clip(batch.values, -limit, limit, out=batch.values)
        if self._features.has_directions:
            enforce_directions(batch, self._features.directions)
        # The derivatives would show an overflow only a round later, so a bound on all scores is checked here.
        self._score_bound += largest_size(batch.values) * self._shrinkage
        if not self._score_bound <= _MAX_SCORE:
            raise self._divergence()
        if self._scaled.leaf_factors is not None:
            np.divide(batch.values, self._scaled.leaf_factors, out=batch.values)
        self._shrink(batch.values, self._shrinkage)
        return batch

    def _settle(self, order: Order, grown: Grown) -> Pruned:
        """Finish a grown batch in Python, and send its leaf values to the backend and to the watched tables."""
        batch = self._prune_and_shrink(order, grown)
        self._growth.set_leaf_values(self._scaled.scale_leaves(batch.values.take(batch.fitted_node_of, 0)))
        skips_rows = self._problem.sampling.skips_rows
        if self._eval_scores or skips_rows:
            routing = make_routing(batch, self._thresholds, order.first_output)
            for eval_scores in self._eval_scores:
                eval_scores.add_trees(routing)
            if skips_rows:
                self._growth.set_routing(self._scale_routing(routing))
        return batch

    def _shrink(self, values: np.ndarray, shrinkage: float) -> None:
        values *= shrinkage

    def _key(self, purpose: Purpose) -> int:
        return self._keys.of(self._n_queued_rounds, purpose)

    def _join(self, parts: Sequence[Any]) -> Forest:
        return join_trees(parts, self.objective.base_scores, self._categories)

    def list_trees(self, n_rounds: int) -> list[Forest]:
        """Return the trees one by one, still splitting on bucket numbers, so that another booster can refit them."""
        return self._join([batch for batches in self._rounds[:n_rounds] for batch in batches]).split(1)

    def make_model(self, n_rounds: int) -> Forest:
        new_parts = [batch for batches in self._rounds[: n_rounds - self._n_earlier_rounds] for batch in batches]
        forest = self._join(new_parts if self._earlier is None else [self._earlier, *new_parts])
        new_nodes = forest.nodes[0 if self._earlier is None else len(self._earlier.nodes) :]
        gradient_power, weight_power = (math.frexp(factor)[1] - 1 for factor in self._factors)  # factor = 2**power
        # Gains were scaled by gradient factor**2 * weight factor. Undoing that may overflow, so the exponent is capped.
        exponent = -2 * gradient_power - weight_power
        new_nodes["gain"] = np.ldexp(new_nodes["gain"], min(max(exponent, -_MAX_GAIN_EXPONENT), _MAX_GAIN_EXPONENT))
        new_nodes["cover"] /= self._factors.weight
        new_nodes["weight"] /= self._factors.weight
        return as_category_sets(forest) if self._has_buckets else forest

    def track_scores(self, cells: Bins, labels: Labels) -> EvalScores:
        bins, base_scores = self._apply_buckets(cells), self.objective.base_scores
        eval_scores = self._start_eval_scores(self.backend, self._earlier, bins, labels, base_scores)
        self._eval_scores.append(eval_scores)
        if self._settler is not None:
            self._settler.lead(eval_scores)
        return eval_scores

    def score(self, model: Forest, rows: Rows) -> np.ndarray:
        return self._score_once(model, self._apply_buckets(rows.cells), rows.labels, model.base_scores)

    def _adjust_start(self) -> None:
        """A subclass may change the base scores and the margins before anything reads them."""

    def _bucket_crowded_columns(self) -> Bucketed:
        """Return the table to grow on, in which each column of many categories becomes features that hold buckets."""
        table, earlier = self._plain_table, None
        is_wanted = self._config.uses_target_statistics
        columns = list_crowded_columns(table.cuts, self.schema.is_categorical) if is_wanted else []
        if self._earlier is not None:
            bucketed = list_bucketed_columns(self._earlier.categories)
            # A column that has neither buckets nor splits yet is treated as in a first fit.
            kept = {*bucketed, *np.unique_values(self._earlier.nodes["feature"]).tolist()}
            earlier = {feature: each for feature, each in self._earlier.categories.items() if each.column in kept}
            columns = sorted({*columns, *bucketed})
        if not columns:
            return table
        return learn_buckets(
            self.backend,
            table,
            columns,
            self.objective.list_responses(self._labels),
            are_ordered=True,
            seed=self._config.seed,
            earlier=earlier,
            adds_counts=self._config.counts_categories,
        )

    def _apply_buckets(self, bins: Bins) -> Bins:
        """Replace each category by the bucket that was learned for it."""
        if not self._has_buckets:
            return bins
        table = code_pairs(self.backend, self._plain_table._replace(bins=bins), self.schema)
        return apply_buckets(self.backend, table, self._categories, True).bins

    def _find_start_scores(self, bins: Bins) -> np.ndarray | None:
        """Return each row's score before the first new round, or None if all rows start from the base scores."""
        objective, labels, _ = self._scaled
        if self._earlier is not None:
            earlier = replace(self._earlier, values=self._scaled.scale_leaves(self._earlier.values))
            return self._score_once(earlier, bins, labels, objective.base_scores)
        return None if labels.margins is None else labels.start_scores(objective.base_scores)

    def _score_once(self, forest: Forest, bins: Bins, labels: Labels, base_scores: np.ndarray) -> np.ndarray:
        """Return the forest's scores for these rows. If the GPU is too full for this, the CPU gives the same bits."""
        with suppress(GpuMemoryError):
            return self._start_eval_scores(self.backend, forest, bins, labels, base_scores).read_scores()
        with open_backend("cpu", self._config.n_jobs) as host:
            host_bins = host.import_bins(self.backend.export_bins(bins))
            return self._start_eval_scores(host, forest, host_bins, labels, base_scores).read_scores()

    def _start_eval_scores(
        self, backend: Backend, forest: Forest | None, bins: Bins, labels: Labels, base_scores: np.ndarray
    ) -> EvalScores:
        scores = labels.start_scores(base_scores)
        eval_scores = backend.start_eval_scores(bins, make_eval_table(scores, labels, self.objective))
        if forest is not None:
            eval_scores.add_trees(make_routing(forest, self._thresholds))
        return eval_scores

    def _make_problem(self, loss: Loss) -> Problem:
        config, (objective, labels, _), factors = self._config, self._scaled, self._factors
        rules = config.rules
        by_gradient = config.gradient_rates is not None
        is_shared = labels.row_partition.collective is not None
        hessians_count_rows = objective.has_unit_hessian and labels.weights is None and not by_gradient
        min_hessian = max(rules.min_hessian, rules.min_rows) if hessians_count_rows else rules.min_hessian
        return Problem(
            loss=loss,
            base_scores=objective.base_scores,
            rules=Rules(
                reg_lambda=rules.reg_lambda * factors.weight,
                reg_alpha=rules.reg_alpha * factors.weight * factors.gradient,
                max_delta_step=rules.max_delta_step * factors.gradient if objective.is_smooth else 0.0,
                min_hessian=min_hessian * factors.weight,
                min_rows=rules.min_rows,
            ),
            max_depth=config.shape.max_depth,
            max_leaves=config.shape.max_leaves,
            counts_rows=rules.min_rows > 1 and not hessians_count_rows,
            watches_outliers=labels.weights is not None or not objective.has_bounded_gradient,
            typical_gradient=objective.find_typical_gradient(labels) * factors.gradient,
            sampling=Sampling(
                skips_rows=config.subsample < 1 or by_gradient,
                bound=math.ceil(config.subsample * 2**32),
                by_gradient=by_gradient or (objective.draws_queries and config.subsample < 1),
                is_shared=is_shared,
                row_numbers=labels.row_partition.number_rows(len(labels.values) if is_shared else 0).astype(np.uint32),
            ),
            n_all_rows=labels.n_all_rows if is_shared else None,
            choice=self._features,
            leaf_width=objective.n_scores if config.has_vector_leaves else 1,
            has_given_splits=config.shape.is_given,
        )
