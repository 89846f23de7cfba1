"""What an objective declares, and the registry through which everything else finds one."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar

import numpy as np

from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Growth, Joint
from gpuboost.data.labels import Labels, TargetReader, find_class_factors, read_classes, read_numbers
from gpuboost.data.lifetimes import read_lifetimes
from gpuboost.data.target_statistics import Responses
from gpuboost.formulas.boosting.losses import GIVEN
from gpuboost.objectives.links import Link, apply_link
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
    """What the user's parameters say of the objective, before any row is seen."""

    kind: type["Objective"]
    option: Any  # the value of the parameter that `kind.option` names
    base_score: Any
    class_weight: Any
    function: Callable[[Any, Any], tuple[Any, Any]] | None
    started: "Objective | None" = None  # if the caller has started the objective in its own way, to be used as it is


@dataclass(frozen=True, eq=False)
class Objective:
    """A loss, started on some training rows. A subclass declares its traits, and writes `start`."""

    name: ClassVar[str]
    synonyms: ClassVar[tuple[str, ...]] = ()  # XGBoost's names
    task: ClassVar[Task]
    code: ClassVar[int]  # of its formula, in `formulas.losses`
    option: ClassVar[str | None] = None  # the estimators' parameter that belongs to it
    has_parameters: ClassVar[bool] = False  # one for each score, which the formula reads and a file keeps
    metric_name: ClassVar[str]  # of its default metric. A name that no metric has stands for the loss itself
    metric_factor: ClassVar[float] = 1.0  # from the formula's value to that metric
    gradient_factor: ClassVar[float] = 1.0  # from the formula's gradient to the objective's
    step_limit: ClassVar[float] = 0.0  # unless `max_delta_step` gives one
    has_unit_hessian: ClassVar[bool] = False  # so a sum of hessians counts rows
    has_bounded_gradient: ClassVar[bool] = False  # so no outlier can drown the other rows
    is_smooth: ClassVar[bool] = True  # so the size of a gradient says how far to step
    refits_leaves: ClassVar[bool] = False  # by `refit_leaves`, in place of Newton's step
    has_quantile_leaves: ClassVar[bool] = False  # the refit is to each score's parameter, which a GPU can do alone
    draws_queries: ClassVar[bool] = False  # `subsample` is left to `plan_derivatives`
    calibrated_on: ClassVar[Literal["training", "held-out"] | None] = None  # the second only if such rows were scored
    calibration_shape: ClassVar[tuple[int | None, ...]] = (0, 0)
    score_names: ClassVar[tuple[str, ...]] = ()  # if its scores are of different kinds

    base_scores: np.ndarray
    parameters: tuple[float, ...] = ()
    n_classes: int = 0
    is_multi_output: bool = False  # each score has a column of y of its own
    residual_size: float = 1.0  # the largest at the start, where scores are in y's units
    function: Callable[[Any, Any], tuple[Any, Any]] | None = None
    gradient_scale: float = 1.0  # multiplies a formula's gradients, and not its hessians. It is not saved
    class_factors: np.ndarray | None = None  # from `class_weight`
    calibration: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # what it predicts by, besides the scores

    @classmethod
    def start(cls, choice: ObjectiveChoice, labels: Labels) -> "Objective":
        """For one output: read the option, and find the base scores."""
        raise NotImplementedError

    @property
    def n_scores(self) -> int:
        return len(self.base_scores)

    @property
    def parameter_array(self) -> np.ndarray:
        """As the formulas take them: one for each score, even if the loss has none."""
        return np.array(self.parameters or [0.0] * self.n_scores)

    @property
    def link(self) -> Link:
        return "identity"

    @property
    def gradient_size(self) -> float:
        """Roughly the largest gradient of a row of weight 1."""
        return 1.0

    @property
    def misses_total(self) -> bool:
        """Whether its predictions, though they are means, add up to less than y does."""
        return False

    def find_typical_gradient(self, labels: Labels) -> float:
        """A bound on the usual gradient, where outliers could make all gradients look large."""
        return math.inf

    def bound_scores(self, labels: Labels) -> float:
        """Roughly the largest score that a fit may reach. Under a link, exp(32) is beyond any use."""
        return 32.0

    def check_targets(self, values: np.ndarray) -> None:
        """Refuse a y that the loss is not defined for."""

    def check_training(self, labels: Labels) -> None:
        """Refuse a whole training table from which nothing can be learned."""

    def calibrate(self, labels: Labels, scores: np.ndarray) -> np.ndarray:
        """The calibration that suits a finished model's [score][row]."""
        raise NotImplementedError

    def list_responses(self, labels: Labels) -> Responses:
        """The quantities whose means order the categories of a column that has many."""
        raise NotImplementedError

    def refit_leaves(self, growth: Growth, batch: Pruned, scores: slice) -> None:
        """Replace the leaf values of the batch just grown, which has trees for these scores."""
        raise NotImplementedError

    def predict(self, scores: np.ndarray) -> np.ndarray:
        """From [score][row] on the host to values or probabilities, as [row][column]."""
        with open_backend("cpu", 1) as host:
            return apply_link(self.link, host, np.ascontiguousarray(scores.T))

    def continuing(self, earlier: "Objective") -> Self:
        """For a warm start, which keeps the first fit's base scores."""
        if self.n_scores != earlier.n_scores and (self.is_multi_output or earlier.is_multi_output):
            raise ValueError("warm_start needs y to have as many columns as it had.")
        if (self.name, self.parameters, self.n_scores) != (earlier.name, earlier.parameters, earlier.n_scores):
            raise ValueError(f"warm_start cannot change objective, which was {earlier.name!r}, or its parameters.")
        return replace(self, base_scores=earlier.base_scores)


class JointObjective(Objective):
    """A loss of one score a row, in which a row's derivatives depend on the other rows."""

    code = GIVEN

    def plan_derivatives(self, labels: Labels, fraction: float) -> Joint:
        """`fraction` is `subsample`."""
        raise NotImplementedError

    def plan_losses(self, labels: Labels) -> Joint:
        """If its metric is the loss itself."""
        raise NotImplementedError


OBJECTIVES: dict[tuple[Task, str], type[Objective]] = {}

Kind = TypeVar("Kind", bound=type[Objective])


def register(kind: Kind) -> Kind:
    OBJECTIVES[kind.task, kind.name] = kind
    return kind


def choose_objective(task: Task, parameters: Mapping[str, Any]) -> ObjectiveChoice:
    given = parameters["objective"]
    if parameters["class_weight"] is not None and not task.has_classes:
        raise ValueError("class_weight is for classifiers. Give a regressor's fit a sample_weight.")
    if parameters["coverage"] is not None and task != REGRESSION:
        raise ValueError("coverage is for GradientBoostingRegressor's predict_interval.")
    kind = OBJECTIVES[task, CUSTOM] if callable(given) and (task, CUSTOM) in OBJECTIVES else _find_by_name(task, given)
    for other in OBJECTIVES.values():
        if other.option not in (None, kind.option) and parameters[other.option] is not None:
            raise ValueError(f'{other.option} needs objective="{other.name}", but objective is {given!r}.')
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
    """The objective for these training rows, and the rows as it weighs them."""
    if choice.started is not None:
        return choice.started, labels
    factors = None if choice.class_weight is None else find_class_factors(choice.class_weight, labels)
    labels = labels if factors is None else labels.weighted_by(factors)
    objective = choice.kind.start(choice, labels) if labels.n_outputs == 1 else _start_each_output(choice, labels)
    labels.check_margin_width(objective.n_scores)
    return replace(objective, class_factors=factors), labels


def _start_each_output(choice: ObjectiveChoice, labels: Labels) -> Objective:
    if choice.kind.score_names or issubclass(choice.kind, JointObjective):
        raise ValueError(f"objective={choice.kind.name!r} needs y to be one column, but it has {labels.n_outputs}.")
    outputs = labels.split_outputs()
    bases = list(choice.base_score) if np.ndim(choice.base_score) else [choice.base_score] * len(outputs)
    if len(bases) != len(outputs):
        raise ValueError(f"base_score has {len(bases)} entries, but y has {len(outputs)} columns.")
    parts = [choice.kind.start(choice._replace(base_score=base), own) for base, own in zip(bases, outputs, strict=True)]
    if parts[0].n_scores > 1:
        raise ValueError(f"{choice.kind.option} must be a single number when y has {len(outputs)} columns.")
    return replace(
        parts[0],
        base_scores=np.concatenate([part.base_scores for part in parts]),
        residual_size=max(part.residual_size for part in parts),
        parameters=parts[0].parameters * len(parts),
        is_multi_output=True,
    )


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
