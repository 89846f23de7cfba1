"""What a fit asks of a booster, whatever its weak learner, and how all of them hand a loss to a backend."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuboost.backends.protocol import Tally
from gpuboost.data.sums import normaliser
from gpuboost.formulas.workspace import Loss
from gpuboost.objectives.base import Objective, Target
from gpuboost.objectives.custom import Presenter


class Learner(Protocol):
    """A fit in progress. Tables are bins for trees, and terms for a linear model."""

    objective: Objective
    presenter: Presenter
    n_rounds: int

    def follow(self, table: Any, target: Target) -> Tally:
        """Scores that are kept up to date. Call before the first new round."""

    def grow_round(self) -> None: ...

    def make_model(self, n_rounds: int) -> Any:
        """As it was after `n_rounds`, which include all those of an earlier fit."""

    def score(self, model: Any, table: Any, target: Target) -> np.ndarray:
        """As [output][row]."""


class Factors(NamedTuple):
    """Powers of two by which gradients and weights are multiplied, exactly, to fit float32."""

    gradient: float
    weight: float


def scale_loss(objective: Objective, target: Target) -> tuple[Loss, Factors]:
    weights = target.weights
    factors = Factors(normaliser(objective.gradient_size), normaliser(target.top_weight))
    loss = Loss(
        code=objective.code,
        # Absolute error is twice the pinball loss of the median.
        gradient_factor=factors.gradient * (2 if objective.name == "absolute_error" else 1),
        has_weights=weights is not None,
        target_stride=len(target.values) if objective.is_multi_output else 0,
        targets=target.by_output,
        weights=np.empty(0, np.float32) if weights is None else (weights * factors.weight).astype(np.float32),
        parameters=np.array(objective.parameters, np.float64),
    )
    return loss, factors


def divergence(n_finished_rounds: int) -> ValueError:
    return ValueError(
        f"Training diverged in round {n_finished_rounds + 1}. Lower learning_rate, or set max_delta_step."
    )
