"""DART: each round is grown with some earlier rounds left out, and then shares their weight with them.

Scores and leaf values all lie on one grid, so adding them never rounds. A round that is taken out leaves no trace in
the scores, and a warm start finds the very scores that the first fit ended with.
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

_GRID_BITS = 48  # this leaves room for scores of up to 16 times the expected size


@dataclass(frozen=True, eq=False)
class DartForest(Forest):
    """A forest with the DART state that a warm start needs. Its leaf values already include `round_weights`."""

    grid_step: float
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
        self._members = [] if self._earlier is None else self._earlier.split(self._trees_per_round)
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
            routing = make_routing(self._join([self._members[index] for index in drop.rounds]), self._thresholds)
            self._growth.add_trees(routing._replace(values=-routing.values))
        return then(super().queue_round(), lambda _: self._put_back(drop, routing))

    def _put_back(self, drop: _Drop, routing: Routing | None) -> None:
        if routing is not None:
            rescaled = self._on_grid(routing.values * drop.factor)
            self._growth.add_trees(routing._replace(values=rescaled))
            for eval_scores in self._eval_scores:
                eval_scores.add_trees(routing._replace(values=rescaled - routing.values))
        self._members.append(self._join(self._rounds[-1]))
        self._weights = self._apply(drop, self._members, self._weights)

    def _apply(self, drop: _Drop, members: list[Forest], weights: np.ndarray) -> np.ndarray:
        """Rescale the dropped members, and return the weights with the new round's."""
        for index in drop.rounds:
            members[index] = replace(members[index], values=self._on_grid(members[index].values * drop.factor))
        weights = np.append(weights, drop.new_weight)
        weights[drop.rounds] *= drop.factor
        return weights

    def _choose_drop(self) -> _Drop:
        dropout = self._config.dropout
        learning_rate = self._config.learning_rate
        n_rounds = self.n_rounds
        noise = random_array(self._key(Purpose.DROPOUT), n_rounds + 2)
        uniform = noise / 2**32
        rounds = np.empty(0, np.intp)
        if n_rounds and uniform[-1] >= dropout.skip_drop:
            relative_weights = (
                self._weights / mean(self._weights, None) if dropout.sample_type == "weighted" else np.ones(n_rounds)
            )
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
        """Return the model after `n_rounds`. Later rounds have rescaled its trees, so its own drops are replayed."""
        members = super().make_model(n_rounds).split(self._trees_per_round)
        weights = self._earlier_weights
        for drop in self._drops[: n_rounds - self._n_earlier_rounds]:
            weights = self._apply(drop, members, weights)
        return DartForest(**vars(self._join(members)), grid_step=self._grid_step, round_weights=weights)
