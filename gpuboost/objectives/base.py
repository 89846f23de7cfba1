"""The base classes of the objectives, and the registry in which the rest of the package finds them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar

import numpy as np

from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Growth, Joint
from gpuboost.data.labels import Labels, TargetReader, find_class_factors, read_classes, read_numbers
from gpuboost.data.lifetimes import read_lifetimes
from gpuboost.data.seen_rows import count_effective_rows
from gpuboost.data.target_statistics import Responses
from gpuboost.formulas.boosting.losses import GIVEN
from gpuboost.objectives.links import Link, apply_link
from gpuboost.parameters.ranges import is_number
from gpuboost.trees.pruning import Pruned

MAX_TARGET = 1e300  # differences and sums of leaves must stay finite
CUSTOM = "custom"  # the name under which each task registers the objective that calls a user's function


class Task(NamedTuple):
    """A kind of problem. Each estimator solves one, and each objective serves one."""

    name: str
    read_target: TargetReader
    has_classes: bool
    default_objective: str


REGRESSION = Task("regression", read_numbers, False, "squared_error")
CLASSIFICATION = Task("classification", read_classes, True, "log_loss")
RANKING = Task("ranking", read_numbers, False, "ndcg")
SURVIVAL = Task("survival", read_lifetimes, False, "cox")


class ObjectiveChoice(NamedTuple):
    """The objective and its settings as the user's parameters give them, before any row is read."""

    kind: type["Objective"]
    option: Any  # the value of the parameter that `kind.option` names
    base_score: Any
    class_weight: Any
    function: Callable[[Any, Any], tuple[Any, Any]] | None
    started: "Objective | None" = None  # an objective that the caller has started itself, which is used as it is
    output_factors: np.ndarray | None = None  # see `Objective.output_factors`


@dataclass(frozen=True, eq=False)
class Objective:
    """A loss, with the starting scores that suit some training rows. A subclass declares traits and `start`."""

    name: ClassVar[str]
    synonyms: ClassVar[tuple[str, ...]] = ()  # the names that other libraries have for it
    task: ClassVar[Task]
    code: ClassVar[int]  # selects its formula in `formulas/boosting/losses.py`
    option: ClassVar[str | None] = None  # the name of the estimators' parameter that sets this loss's shape
    has_option_by_output: ClassVar[bool] = False  # whether that parameter may list a value for each column of y
    has_parameters: ClassVar[bool] = False  # whether its formula reads a parameter for each score, which files keep
    metric_name: ClassVar[str]  # its default metric. A name that is not a known metric's means the loss itself
    metric_factor: ClassVar[float] = 1.0  # multiplies the formula's loss to give that metric
    gradient_factor: ClassVar[float] = 1.0  # multiplies the formula's gradient to give the objective's
    step_limit: ClassVar[float] = 0.0  # the default of `max_delta_step`
    has_unit_hessian: ClassVar[bool] = False  # if true, a sum of hessians counts rows
    has_bounded_gradient: ClassVar[bool] = False  # if true, no outlier can drown the other rows
    is_smooth: ClassVar[bool] = True  # if true, the size of a gradient says how far to step
    refits_leaves: ClassVar[bool] = False  # whether `refit_leaves` sets the leaf values, in place of Newton's step
    has_quantile_leaves: ClassVar[bool] = False  # whether a leaf is refitted to a quantile, which a GPU can do alone
    draws_queries: ClassVar[bool] = False  # whether `plan_derivatives` applies `subsample`, by drawing whole queries
    fears_outliers: ClassVar[bool] = False  # whether a fit replaces gross outliers of y, which would ruin it
    # The rows that `calibrate` is given. With "held-out", it gets the training rows only if none can be held out.
    calibrated_on: ClassVar[Literal["training", "held-out"] | None] = None
    calibration_shape: ClassVar[tuple[int | None, ...]] = (0, 0)
    score_names: ClassVar[tuple[str, ...]] = ()  # the names of its scores, if they are of different kinds

    base_scores: np.ndarray
    parameters: tuple[float, ...] = ()
    n_classes: int = 0
    is_multi_output: bool = False  # whether each score has a column of y of its own
    residual_size: float = 1.0  # the largest residual at the start, if the scores are in y's units
    function: Callable[[Any, Any], tuple[Any, Any]] | None = None
    gradient_scale: float = 1.0  # multiplies a formula's gradients, and not its hessians. It is not saved
    class_factors: np.ndarray | None = None  # each class's weight, from `class_weight`
    calibration: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # fitted values besides the scores
    # The powers of two that bring each output to the size of the largest, or None if all are 1. They are not saved.
    output_factors: np.ndarray | None = None

    @classmethod
    def start(cls, choice: ObjectiveChoice, labels: Labels) -> "Objective":
        """Return the objective for one column of y, with its option read and its base scores found.

        Unless a subclass overrides this, there is one score, which starts from `base_score` or else from 0.
        """
        base = 0.0 if choice.base_score is None else read_base_value(choice.base_score)
        return cls(np.array([base]), function=choice.function)

    @property
    def n_scores(self) -> int:
        return len(self.base_scores)

    @property
    def parameter_array(self) -> np.ndarray:
        """The parameters as the formulas take them: one for each score, and zeros if the loss has none."""
        return np.array(self.parameters or [0.0] * self.n_scores)

    @property
    def link(self) -> Link:
        return "identity"

    @property
    def gradient_size(self) -> float:
        """A rough bound on the size of the gradient of a row with weight 1."""
        return 1.0

    @property
    def misses_total(self) -> bool:
        """Whether the predictions tend to add up to less than y does, although they are meant to be means."""
        return False

    def find_typical_gradient(self, labels: Labels) -> float:
        """Return a bound on the size of an ordinary row's gradient, which outliers do not inflate."""
        return math.inf

    def bound_scores(self, labels: Labels) -> float:
        """Return roughly the largest score that a fit may reach. With a link, exp(32) is more than any fit needs."""
        return 32.0

    def check_targets(self, values: np.ndarray) -> None:
        """Refuse a y that the loss is not defined for."""

    def check_training(self, labels: Labels) -> None:
        """Refuse a whole training table from which nothing can be learned."""

    def calibrate(self, labels: Labels, scores: np.ndarray) -> np.ndarray:
        """Return the calibration that suits a finished model's scores, which are given as [score][row]."""
        raise NotImplementedError

    def find_typical_spread(self, labels: Labels, scores: np.ndarray) -> float:
        """Return the typical size of what the calibration multiplies. It is 1 if no score says how wide a row is."""
        return 1.0

    def suggest_leaf_rows(self, labels: Labels) -> float:
        """Return a least size of leaves that a search should try, or 0. The first score must be y's mean."""
        return 0.0

    def count_evidence(self, labels: Labels) -> float:
        """Return how many exactly known values of equal weight these rows are worth to a calibration."""
        return count_effective_rows(labels)

    def misses_centre(self, labels: Labels) -> bool:
        """Whether boosting on these rows tends to leave all scores too high or too low, which `find_shift` mends."""
        return False

    def find_shift(self, labels: Labels, scores: np.ndarray) -> float:
        """Return the number whose addition to all scores gives the least loss. The scores are [score][row]."""
        raise NotImplementedError

    def list_responses(self, labels: Labels) -> Responses:
        """Return the per-row quantities whose means are the target statistics of a column with many categories."""
        raise NotImplementedError

    def refit_leaves(self, growth: Growth, batch: Pruned, scores: slice) -> None:
        """Replace the leaf values of the batch of trees that was just grown for these scores."""
        raise NotImplementedError

    def predict(self, scores: np.ndarray) -> np.ndarray:
        """Turn raw scores on the host, as [score][row], into values or probabilities, as [row][column]."""
        with open_backend("cpu", 1) as host:
            return apply_link(self.link, host, np.ascontiguousarray(scores.T))

    def continuing(self, earlier: "Objective") -> Self:
        """Return the objective for a warm start, which keeps the base scores of the earlier fit."""
        if self.n_scores != earlier.n_scores and (self.is_multi_output or earlier.is_multi_output):
            raise ValueError("warm_start needs y to have as many columns as it had.")
        if (self.name, self.parameters, self.n_scores) != (earlier.name, earlier.parameters, earlier.n_scores):
            raise ValueError(f"warm_start cannot change objective, which was {earlier.name!r}, or its parameters.")
        return replace(self, base_scores=earlier.base_scores)


class JointObjective(Objective):
    """A loss with one score for each row, in which a row's derivatives depend on the other rows."""

    code = GIVEN

    def plan_derivatives(self, labels: Labels, fraction: float) -> Joint:
        """Return the passes that compute the rows' derivatives. `fraction` is the value of `subsample`."""
        raise NotImplementedError

    def plan_losses(self, labels: Labels) -> Joint:
        """Return the passes that compute the rows' losses. This is needed only if the default metric is the loss."""
        raise NotImplementedError


class Survival(JointObjective):
    """A loss for the time to an event. A score is a risk: a higher one means an earlier event."""

    task = SURVIVAL

    def check_targets(self, values: np.ndarray) -> None:
        if not np.isfinite(values[:, 1]).any():
            raise ValueError("y has no event: every row is censored, so no row is known to fail before another.")

    def find_survival(self, scores: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return each row's probability of outliving each time, as [row][time]."""
        raise NotImplementedError

    def find_medians(self, scores: np.ndarray) -> np.ndarray:
        """Return the first time at which each row's probability of survival is a half or less, or else infinity."""
        raise NotImplementedError


OBJECTIVES: dict[tuple[Task, str], type[Objective]] = {}

Kind = TypeVar("Kind", bound=type[Objective])


def register(kind: Kind) -> Kind:
    OBJECTIVES[kind.task, kind.name] = kind
    return kind


def choose_objective(task: Task, parameters: Mapping[str, Any]) -> ObjectiveChoice:
    given = parameters["objective"]
    kind = OBJECTIVES[task, CUSTOM] if callable(given) and (task, CUSTOM) in OBJECTIVES else _find_by_name(task, given)
    option = kind.option and parameters[kind.option]
    function = given if callable(given) else None
    return ObjectiveChoice(kind, option, parameters["base_score"], parameters["class_weight"], function)


def _find_by_name(task: Task, given: Any) -> type[Objective]:
    name = task.default_objective if given is None else given
    kinds = [kind for kind in OBJECTIVES.values() if kind.task == task and kind.name != CUSTOM]
    for kind in kinds:
        if isinstance(name, str) and name in (kind.name, *kind.synonyms):
            return kind
    names = ", ".join(repr(kind.name) for kind in kinds)
    names += ", or a function" if (task, CUSTOM) in OBJECTIVES else ""
    raise ValueError(f"objective must be one of {names}, not {given!r}.")


def make_objective(choice: ObjectiveChoice, labels: Labels) -> tuple[Objective, Labels]:
    """Return the objective started on these training rows, and the labels with any class weights applied."""
    if choice.started is not None:
        return choice.started, labels
    factors = None if choice.class_weight is None else find_class_factors(choice.class_weight, labels)
    labels = labels if factors is None else labels.weighted_by(factors)
    objective = choice.kind.start(choice, labels) if labels.n_outputs == 1 else _start_each_output(choice, labels)
    labels.check_margin_width(objective.n_scores)
    return replace(objective, class_factors=factors, output_factors=choice.output_factors), labels


def _start_each_output(choice: ObjectiveChoice, labels: Labels) -> Objective:
    if choice.kind.score_names or issubclass(choice.kind, JointObjective):
        raise ValueError(f"objective={choice.kind.name!r} needs y to be one column, but it has {labels.n_outputs}.")
    outputs = labels.split_outputs()
    bases, options = list_by_output("base_score", choice.base_score, len(outputs)), [choice.option] * len(outputs)
    if choice.kind.has_option_by_output:
        options = list_by_output(str(choice.kind.option), choice.option, len(outputs))
    parts = [
        choice.kind.start(choice._replace(base_score=base, option=option), own)
        for base, option, own in zip(bases, options, outputs, strict=True)
    ]
    if parts[0].n_scores > 1:
        raise ValueError(f"{choice.kind.option} must be a single number when y has {len(outputs)} columns.")
    return replace(
        parts[0],
        base_scores=np.concatenate([part.base_scores for part in parts]),
        residual_size=max(part.residual_size for part in parts),
        parameters=tuple(each for part in parts for each in part.parameters),
        is_multi_output=True,
    )


def list_by_output(name: str, given: Any, n_outputs: int) -> list[Any]:
    """Return a parameter's value for each output, from a list or from one value for all."""
    values = list(given) if np.ndim(given) else [given] * n_outputs
    if len(values) != n_outputs:
        raise ValueError(f"{name} has {len(values)} entries, but y has {n_outputs} column(s).")
    return values


def read_base_value(base_score: Any) -> float:
    if is_number(base_score) and abs(base_score) < math.inf and abs(int(base_score)) <= MAX_TARGET:
        return float(base_score)
    raise ValueError(f"base_score must be a number within ±{MAX_TARGET:g}, or None, not {base_score!r}.")
