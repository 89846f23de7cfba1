"""XGBoost's derivatives, for the losses whose steps differ from gpuboost's. The formulas are those of XGBoost 3.4."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.data.elementwise import exp_each
from gpuboost.data.labels import Labels
from gpuboost.data.tables.placement import on_host
from gpuboost.objectives.base import Objective
from gpuboost.objectives.custom import CustomRegression
from gpuboost.objectives.links import Link

_POISSON_STEP = 0.7  # XGBoost's default max_delta_step for count:poisson
_MOST_POISSON_STEP = 88  # the exponential of a larger step overflows float32
_QUANTILE_BANDWIDTH = 0.04  # as a fraction of the typical residual
_LEAST_QUANTILE_CURVATURE = 3e-4  # as a fraction of the curvature at a residual of zero
_LINEAR_TANH = 1e-6  # below this, tanh(x) / x is 1 as closely as float32 can tell

# A function that takes one score's residuals (score - y), its parameter and the labels, and returns its derivatives.
Derivatives = Callable[[np.ndarray, float, Labels], tuple[np.ndarray, np.ndarray]]


def _pseudo_huber(residuals: np.ndarray, slope: float, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    roots = np.sqrt(1 + np.square(residuals / slope))
    return residuals / roots, 1 / (roots * roots * roots)


def _absolute_error(residuals: np.ndarray, _: float, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Return the pseudo-Huber gradient with the typical residual as its slope, and a hessian that cannot overshoot."""
    hessians = 1 / np.sqrt(1 + np.square(residuals / (_find_typical_size(residuals, labels) or 1.0)))
    return residuals * hessians, hessians


def _quantile(residuals: np.ndarray, alpha: float, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Return the derivatives of the pinball loss, with the jump in its gradient smoothed by tanh."""
    size = _find_typical_size(residuals, labels)
    distances = np.abs(residuals) / (_QUANTILE_BANDWIDTH * (size or 1.0))
    decays = exp_each(-2 * distances)  # numpy's tanh has other bits on other machines
    tanhs = (1 - decays) / (1 + decays)
    curvatures = np.divide(tanhs, distances, out=np.ones_like(tanhs), where=distances > _LINEAR_TANH)
    hessians = 0.5 / _QUANTILE_BANDWIDTH * np.maximum(curvatures, _LEAST_QUANTILE_CURVATURE)
    return 0.5 * size * (np.copysign(tanhs, residuals) + 1 - 2 * alpha), hessians


def _find_typical_size(residuals: np.ndarray, labels: Labels) -> float:
    root = labels.mean_of(np.sqrt(np.abs(residuals)))
    return root * root


# No kernel has these formulas, so the host computes them each round. The keys are gpuboost's names for the losses.
ON_HOST: dict[str, Derivatives] = {
    "pseudo_huber": _pseudo_huber,
    "absolute_error": _absolute_error,
    "quantile": _quantile,
}


class _SortedScores(CustomRegression):
    """The objective for several quantiles. Their scores are sorted before they are measured, as in prediction."""

    @property
    def link(self) -> Link:
        return "sorted"


def find_step_limit(objective: str, params: dict[str, Any]) -> Any:
    """Return `max_delta_step`, or XGBoost's default for it."""
    return params.get("max_delta_step", _POISSON_STEP if objective == "count:poisson" else 0.0)


def take_their_steps(objective: Objective, labels: Labels, params: dict[str, Any]) -> tuple[Objective, Labels]:
    """Return the objective and the weights that give XGBoost's derivatives of this objective's loss."""
    if objective.name in ON_HOST:
        return _derive_on_host(objective, labels), labels
    if objective.name == "expectile":  # XGBoost's derivatives are those of half the loss
        return objective, _scale_weights(labels, 0.5)
    if objective.name == "poisson":  # XGBoost multiplies the hessian, and not the gradient, by exp(max_delta_step)
        if not 0 <= (step := find_step_limit("count:poisson", params)) <= _MOST_POISSON_STEP:
            raise ValueError(f"For count:poisson, max_delta_step must be from 0 to {_MOST_POISSON_STEP}, not {step}.")
        damping = exp_each(np.array([step])).item()
        return replace(objective, gradient_scale=1 / damping), _scale_weights(labels, damping)
    return objective, labels


def _scale_weights(labels: Labels, factor: float) -> Labels:
    return labels._replace(weights=factor * (np.ones(len(labels.values)) if labels.weights is None else labels.weights))


def _derive_on_host(objective: Objective, labels: Labels) -> Objective:
    derive, targets = ON_HOST[objective.name], np.atleast_2d(labels.by_column)

    def function(_: Any, scores: Any) -> Any:
        residuals = np.atleast_2d(on_host(scores).T) - targets
        pairs = [derive(own, each, labels) for own, each in zip(residuals, objective.parameters, strict=True)]
        return tuple(np.column_stack(columns).reshape(scores.shape) for columns in zip(*pairs, strict=True))

    kind = _SortedScores if objective.link == "sorted" else CustomRegression
    return kind(objective.base_scores, is_multi_output=objective.is_multi_output, function=function)
