"""DART: each round is grown with some earlier rounds left out, and then shares their weight with them.

Scores and leaf values are all multiples of one small number, so their sums are exact. A round that is taken out
leaves no trace in the scores, and a warm start finds the very scores that the first fit ended with.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuboost.backends.later import Later, then
from gpuboost.backends.protocol import Backend, Routing
from gpuboost.boosting.boosters.base import Rows, Setup
from gpuboost.boosting.boosters.trees import TreeBooster
from gpuboost.data.sums import mean, normaliser
from gpuboost.formulas.runtime.randomness import Purpose, random_array
from gpuboost.trees.forest import Forest
from gpuboost.trees.routing import make_routing

_GRID_BITS = 48  # sums then stay exact for scores of up to 16 times the expected size


@dataclass(frozen=True, eq=False)
class DartForest(Forest):
    """A forest with the DART state that a warm start needs. Its leaf values already include `round_weights`."""

    grid_step: float  # every leaf value is a multiple of this
    round_weights: np.ndarray

    def take_rounds(self, start: int, stop: int) -> "DartForest":
        forest = super().take_rounds(start, stop)
        return DartForest(**vars(forest), grid_step=self.grid_step, round_weights=self.round_weights[start:stop])


class _Drop(NamedTuple):
    """The earlier rounds that one round leaves out."""

    rounds: np.ndarray
    factor: float  # their leaf values are then multiplied by this
    new_weight: float  # the weight of the new round


class DartBooster(TreeBooster):
    name = "dart"

    def __init__(self, setup: Setup, rows: Rows, backend: Backend, first_backend: Backend) -> None:
        super().__init__(setup, rows, backend, first_backend)
        self._drops: list[_Drop] = []
        self._round_forests = [] if self._earlier is None else self._earlier.split(self._trees_per_round)
        self._weights = self._earlier_weights = np.empty(0) if self._earlier is None else self._earlier.round_weights

    def _adjust_start(self) -> None:
        objective, labels = self.objective, self._labels
        if self._earlier is None:
            size = max(float(np.abs(labels.start_scores(objective.base_scores)).max()), objective.bound_scores(labels))
            self._grid_step = 2.0**-_GRID_BITS / normaliser(size)
        else:
            self._grid_step = self._earlier.grid_step
        self.objective = replace(objective, base_scores=self._on_grid(objective.base_scores))
        if labels.margins is not None:
            self._labels = labels._replace(margins=self._on_grid(labels.margins))

    def _on_grid(self, values: np.ndarray) -> np.ndarray:
        return np.rint(values / self._grid_step) * self._grid_step + 0.0

    def _make_settler(self) -> None:
        """DART has no settler, because Python must round each leaf value to the grid."""

    def queue_round(self) -> Later[None]:
        drop = self._choose_drop()
        self._drops.append(drop)
        routing = None
        if len(drop.rounds):
            routing = make_routing(self._join([self._round_forests[each] for each in drop.rounds]), self._thresholds)
            self._growth.add_trees(self._scale_routing(routing._replace(values=-routing.values)))
        return then(super().queue_round(), lambda _: self._put_back(drop, routing))

    def _put_back(self, drop: _Drop, routing: Routing | None) -> None:
        if routing is not None:
            rescaled = self._on_grid(routing.values * drop.factor)
            self._growth.add_trees(self._scale_routing(routing._replace(values=rescaled)))
            for eval_scores in self._eval_scores:
                eval_scores.add_trees(routing._replace(values=rescaled - routing.values))
        self._round_forests.append(self._join(self._rounds[-1]))
        self._weights = self._apply(drop, self._round_forests, self._weights)

    def _apply(self, drop: _Drop, forests: list[Forest], weights: np.ndarray) -> np.ndarray:
        """Rescale the dropped rounds in `forests`, and return the weights of all rounds, with the new round's last."""
        for index in drop.rounds:
            forests[index] = replace(forests[index], values=self._on_grid(forests[index].values * drop.factor))
        weights = np.append(weights, drop.new_weight)
        weights[drop.rounds] *= drop.factor
        return weights

    def _choose_drop(self) -> _Drop:
        dropout = self._config.dropout
        learning_rate = self._config.learning_rate
        n_rounds = self.n_rounds
        # There is a number for each earlier round, then one for one_drop, and one for skip_drop.
        uniform = random_array(self._key(Purpose.DROPOUT), n_rounds + 2) / 2**32
        rounds = np.empty(0, np.intp)
        if n_rounds and uniform[-1] >= dropout.skip_drop:
            is_weighted = dropout.sample_type == "weighted"
            relative_weights = self._weights / mean(self._weights, None) if is_weighted else np.ones(n_rounds)
            rounds = np.flatnonzero(uniform[:-2] < dropout.rate_drop * relative_weights)
            if dropout.one_drop and not len(rounds):
                through = np.cumsum(relative_weights)
                rounds = np.searchsorted(through, [uniform[-2] * through[-1]])
        if not len(rounds):
            return _Drop(rounds, 1.0, 1.0)
        n_counted = len(rounds) if dropout.normalize_type == "tree" else 1
        return _Drop(rounds, n_counted / (n_counted + learning_rate), 1 / (n_counted + learning_rate))

    def _shrink(self, values: np.ndarray, shrinkage: float) -> None:
        values[...] = self._on_grid(values * (shrinkage * self._drops[-1].new_weight))

    def make_model(self, n_rounds: int) -> DartForest:
        """Return the model after `n_rounds`, by replaying the drops up to that round on the trees as they grew."""
        forests = super().make_model(n_rounds).split(self._trees_per_round)
        weights = self._earlier_weights
        for drop in self._drops[: n_rounds - self._n_earlier_rounds]:
            weights = self._apply(drop, forests, weights)
        return DartForest(**vars(self._join(forests)), grid_step=self._grid_step, round_weights=weights)
