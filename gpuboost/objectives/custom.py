"""A user's function as the objective, and the arrays that users' functions are given."""

import inspect
import math
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.labels import Labels
from gpuboost.data.tables.placement import on_host
from gpuboost.formulas.boosting.losses import GIVEN
from gpuboost.formulas.layouts.workspace import Loss
from gpuboost.objectives.base import CUSTOM, Objective, ObjectiveChoice, register
from gpuboost.objectives.classification import Classification, find_log_priors
from gpuboost.objectives.leaf_refits import find_quantile
from gpuboost.objectives.regression import Regression, less_margins

_MIN_HESSIAN = np.finfo(np.float32).tiny  # a hessian of zero would mean a row of no weight
_NEGLIGIBLE_HESSIAN = 1e-12
_NAMES = ("gradient", "hessian")
_LINKED_SCORES = (2.0, 8.0, 32.0)  # the sizes that a score may have if the user's function applies a link to it
_BALANCED = 1e-3  # gradients cancel if their sum is below this fraction of the sum of their sizes
_MAX_START_CALLS = 24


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


def start_at_balance(choice: ObjectiveChoice, objective: Objective, labels: Labels, presenter: Presenter) -> Objective:
    """Return a user's objective with the base scores at which its gradients add up to zero, or 0 where none is found.

    Each call of the function serves all outputs. The scores of more than two classes depend on each other, and stay 0.
    A built-in objective, or one whose start was given, is returned as it is.
    """
    has_start = choice.function is None or choice.base_score is not None or choice.started is not None
    if has_start or objective.n_scores != labels.n_outputs:
        return objective
    searches = [_search_balance(less_margins(own)) for own in labels.split_outputs()]
    constants = np.array([next(each) for each in searches])
    for _ in range(_MAX_START_CALLS):
        try:
            with np.errstate(all="ignore"):
                gradients = call_function(objective, labels, labels.start_scores(constants), presenter)[0]
        except (ArithmeticError, ValueError):  # it may be undefined here. Any other fault recurs in the first round
            gradients = np.empty((0, 0))
        if not all(labels.row_partition.gather(len(gradients))):
            return objective
        sizes = [labels.mean_of(np.abs(own)) for own in gradients]
        pulls = [labels.mean_of(own) / size if size else math.nan for own, size in zip(gradients, sizes, strict=True)]
        tried, constants = constants, np.array([each.send(pull) for each, pull in zip(searches, pulls, strict=True)])
        if np.array_equal(constants, tried):
            break
    return replace(objective, base_scores=constants)


def _search_balance(labels: Labels) -> Generator[float, float, None]:
    """Yield the constants to try for one score, and then the result for ever. Each yield is sent that constant's pull.

    A pull is the sum of the gradients over the sum of their sizes, or NaN if all are zero. Hessians are not used, as
    they say nothing of the distance where a gradient is clipped. The search walks downhill from 0, over the scores that
    suit a link and those that suit y itself, until the pull changes its sign. Going outwards in order keeps the
    function from being asked for exp(y).
    """
    near, near_pull = 0.0, (yield 0.0)
    result, median = 0.0, find_quantile(labels, 0.5)
    direction = math.copysign(1.0, median if math.isnan(near_pull) else -near_pull)
    of_targets = (*labels.row_partition.extremes(labels.values), median, labels.mean_of(labels.values))
    distances = sorted({*_LINKED_SCORES, *(direction * each for each in of_targets if direction * each > 0)})
    for far in [] if abs(near_pull) < _BALANCED else [direction * each for each in distances]:
        far_pull = yield far
        if abs(far_pull) < _BALANCED or (math.isnan(far_pull) and not math.isnan(near_pull)):
            result = far
            break
        if far_pull * near_pull < 0:
            # This is the Illinois method: cut the bracket where a line through its ends crosses zero.
            while abs(far_pull) >= _BALANCED:
                pull = yield (between := far + (near - far) * (far_pull / (far_pull - near_pull)))
                near, near_pull = (far, far_pull) if pull * far_pull < 0 else (near, near_pull / 2)
                far, far_pull = between, pull
            result = far
            break
        near, near_pull = far, far_pull
    while True:
        yield result


def _check_finite(name: str, values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise ValueError(f"objective returned a {name} that is NaN, infinite or beyond float32's range.")
