"""A user's function as the objective, and the arrays that users' functions are given."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.labels import Labels
from gpuboost.data.tables.placement import on_host
from gpuboost.formulas.boosting.losses import GIVEN
from gpuboost.formulas.layouts.workspace import Loss
from gpuboost.objectives.base import CUSTOM, Objective, ObjectiveChoice, register
from gpuboost.objectives.classification import Classification, find_log_priors
from gpuboost.objectives.regression import Regression

_MIN_HESSIAN = np.finfo(np.float32).tiny  # a hessian of zero would mean a row of no weight
_NEGLIGIBLE_HESSIAN = 1e-12
_NAMES = ("gradient", "hessian")


class _Custom(Objective):
    name = CUSTOM
    code = GIVEN

    def bound_scores(self, labels: Labels) -> float:
        """Return a bound that holds whether or not the user's function applies a link to the scores."""
        return max(super().bound_scores(labels), float(np.abs(labels.values).max()))


@register
class CustomRegression(_Custom, Regression):
    metric_name = "rmse"


@register
class CustomClassification(_Custom, Classification):
    @classmethod
    def start(cls, choice: ObjectiveChoice, labels: Labels) -> Objective:
        logs = find_log_priors(choice.base_score, labels, is_even=True)
        base_scores = [logs[1] - logs[0]] if labels.n_classes == 2 else logs
        return cls(np.array(base_scores), n_classes=labels.n_classes, function=choice.function)


def asks_for(name: str, function: Callable[..., Any]) -> bool:
    """Whether the function has a parameter of this name with no default."""
    try:
        parameter = inspect.signature(function).parameters.get(name)
    except ValueError:  # a built-in function may have no signature
        return False
    return parameter is not None and parameter.default is parameter.empty


class Presenter:
    """The maker of the arrays that a user's function gets. They are copies, on the GPU if X was on one."""

    def __init__(self, gpu: Backend | None) -> None:
        self._gpu = gpu

    def expect_calls(self, objective: Objective, labels: Labels) -> None:
        """Reserve GPU memory for a function's arguments and results. Call this before the first round."""
        if self._gpu is not None:
            row_bytes = 8 * len(labels.values)
            sizes = [8 * labels.values.size, row_bytes, row_bytes, *[row_bytes * objective.n_scores] * 4]
            self._gpu.planner.reserve(sizes)

    def targets(self, values: np.ndarray, objective: Objective) -> Any:
        return self._present(values.astype(np.int64 if objective.n_classes else np.float64, order="C"))

    def columns(self, by_row: np.ndarray) -> Any:
        """Return a copy of a [row][column] array. A single column becomes a vector."""
        return self._present(np.array(by_row[:, 0] if by_row.shape[1] == 1 else by_row, order="C"))

    def rows(self, function: Callable[..., Any], labels: Labels) -> dict[str, Any]:
        """Return the keyword argument `rows` if the function asks for it, and otherwise no arguments."""
        return {"rows": self._present(labels.given_rows)} if asks_for("rows", function) else {}

    def _present(self, array: np.ndarray) -> Any:
        return array if self._gpu is None else self._gpu.to_device(array)


def call_function(objective: Objective, labels: Labels, scores: np.ndarray, presenter: Presenter) -> list[np.ndarray]:
    """Call the user's objective on scores of the shape [output][row]. Return gradients and hessians in that shape."""
    assert objective.function is not None
    if not scores.size:
        return [scores, scores]
    targets = presenter.targets(labels.values, objective)
    returned = objective.function(targets, presenter.columns(scores.T), **presenter.rows(objective.function, labels))
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise ValueError(f"objective must return (gradient, hessian), but returned a {type(returned).__name__}.")
    shape = scores.shape[::-1] if len(scores) > 1 else scores.shape[1:]
    derivatives = [np.array(on_host(each), np.float64) for each in returned]
    for name, values in zip(_NAMES, derivatives, strict=True):
        if values.shape != shape:
            raise ValueError(f"objective returned a {name} of shape {values.shape}, but the scores have shape {shape}.")
        _check_finite(name, values)
    return [np.atleast_2d(values.T) for values in derivatives]


def call_objective(
    objective: Objective, labels: Labels, loss: Loss, scores: np.ndarray, presenter: Presenter, needs_hessians: bool
) -> np.ndarray:
    """Return the user's derivatives, weighted and in float32, as [output][row][gradient, hessian].

    With `needs_hessians`, refuse hessians that are negligible in every row.
    """
    gradients, hessians = call_function(objective, labels, scores, presenter)
    hessians = np.abs(hessians)  # where the loss curves down, Newton's own step would climb
    if needs_hessians:
        largest = labels.row_partition.extremes(hessians)[1]
        if largest < _NEGLIGIBLE_HESSIAN * min(labels.row_partition.extremes(np.abs(gradients))[1], 1):
            raise ValueError(
                f"objective returned a hessian of at most {largest:g} in every row, which leaves nothing to fit. If "
                "the loss has no curvature, return ones. If it has none so far from y, give a base_score near y."
            )
    derivatives = np.empty((*scores.shape, 2), np.float32)
    for position, values in enumerate((gradients, hessians)):
        with np.errstate(over="ignore"):
            derivatives[..., position] = values * loss.weights if loss.has_weights else values
        _check_finite(_NAMES[position], derivatives[..., position])
    np.maximum(derivatives[..., 1], _MIN_HESSIAN, out=derivatives[..., 1])
    return derivatives


def _check_finite(name: str, values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise ValueError(f"objective returned a {name} that is NaN, infinite or beyond float32's range.")
