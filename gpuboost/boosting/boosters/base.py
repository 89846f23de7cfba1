"""The base class of the boosters, and what a booster is started from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from gpuboost.backends.later import Later
from gpuboost.backends.protocol import Backend, Descent, EvalScores, FeatureCuts, Growth, Passes
from gpuboost.boosting.config import Config
from gpuboost.boosting.stopping import Best
from gpuboost.data.labels import Labels, WeightedRows
from gpuboost.data.schema import Schema
from gpuboost.data.seen_rows import SeenRows, add_rows, count_effective_rows, weigh_change
from gpuboost.data.sums import normaliser
from gpuboost.formulas.layouts.workspace import Loss
from gpuboost.formulas.runtime.floats import exp, log
from gpuboost.objectives.base import JointObjective, Objective, make_objective
from gpuboost.objectives.custom import Presenter, call_objective, start_at_balance
from gpuboost.objectives.normal import Normal
from gpuboost.trees.forest import Forest

Cells = Any  # rows of a table in the form that a booster reads: bins for trees, or a sparse matrix for a linear model
History = dict[str, dict[str, list[float]]]  # history[table][metric] has a value for each round


class TrainingTable(Protocol):
    """X in the form that a booster trains on: binned for trees, or a design matrix for the linear booster."""

    @property
    def schema(self) -> Schema: ...

    @property
    def cuts(self) -> list[FeatureCuts]: ...

    @property
    def came_from_gpu(self) -> bool: ...

    def choose_device(self, device: Any) -> str:
        """Return "cpu" or "cuda:N" for this value of the `device` parameter."""

    def place(self, backend: Backend, kept_rows: np.ndarray | None) -> Cells:
        """Put `kept_rows`, or else all rows, where the backend can read them."""

    def take(self, backend: Backend, cells: Cells, rows: np.ndarray) -> Cells: ...

    def mark_duplicates(self, labels: Labels) -> Labels:
        """Return the labels with one holdout key for all duplicates of a row, so that they are held out together."""

    def are_equal(self, backend: Backend, cells: Cells, other: Cells) -> bool:
        """Whether two tables of equal length have the same cells."""

    def place_other(
        self, backend: Backend, X: Any, rows: WeightedRows, n_jobs: int | None, clean_up: ExitStack
    ) -> Cells:
        """Read another table in the same way as this one, and put it where the backend can read it."""


class Rows(NamedTuple):
    cells: Cells  # as `predict` would read the rows
    labels: Labels
    out_of_fold: Cells = None  # the same with text scores that have not seen the rows' own targets, if these differ

    def as_unseen(self) -> "Rows":
        """Return the rows as trees must learn from them, and as they would be if they were new."""
        return self if self.out_of_fold is None else Rows(self.out_of_fold, self.labels)


class Journal(Protocol):
    """Stores a Dask fit's finished rounds, so that the fit can replay them after it has lost a worker."""

    def record(self, finished_round: Any) -> None: ...

    def recall(self) -> Any:
        """Return the next round that an interrupted attempt at this fit had finished, or None if there is none."""


class Intervals(NamedTuple):
    """Prediction intervals. `model` predicts each row's mean and standard deviation.

    The interval runs from `mean + low * deviation` to `mean + high * deviation`, but never below `floor`.
    """

    model: Forest
    objective: Normal
    low: float
    high: float
    floor: float
    # A warm start needs these to continue the intervals. A model of format 5 or before has neither.
    coverage: float | None = None
    seen: SeenRows | None = None

    def find_bounds(self, scores: np.ndarray) -> np.ndarray:
        """Return each row's lower and upper bound, from its two raw scores under `model`."""
        deviations = self.objective.find_deviations(scores[:, 1:])
        return np.maximum(scores[:, :1] + deviations * [self.low, self.high], self.floor)


class Member(NamedTuple):
    """One model of a blend, with its setting. A search that chooses a single model records one Member of weight 1."""

    weight: float
    n_rounds: int
    columns: str  # the kind of generated columns that it sees, such as "rotations". It is empty if there are none
    settings: dict[str, Any]  # the final value of each "auto" parameter that the search was free to change


class Fitted(NamedTuple):
    """A fitted model, with all that is needed to use it, to continue it and to describe its training."""

    booster: str  # the name of the booster that trained it
    model: Any  # the result of that booster's `make_model`: a Forest, a DartForest or a LinearModel
    schema: Schema
    cuts: list[FeatureCuts]
    max_bin: int
    objective: Objective  # it keeps the first base scores, whereas `Booster.finish` may shift the model's
    classes: np.ndarray | None
    seed: int
    device: str
    learning_rate: float
    history: History | None = None
    best: Best | None = None
    search: dict[str, list[float]] | None = None  # the held-out metrics by which the rounds were chosen
    has_margins: bool = False
    doubts: tuple[str, ...] = ()  # warnings for the caller to emit. They are not saved
    intervals: Intervals | None = None
    members: tuple[Member, ...] = ()  # only a thorough fit, or a fit with n_estimators="auto", has any
    seen: SeenRows | None = None  # a warm start needs this to calibrate or balance the model
    # How rows were held out for the "rounds", the "calibration" and the "intervals", each as a `Holdout.record`.
    held_out: dict[str, str | int] = {}  # noqa: RUF012, as it is never changed in place


class Setup(NamedTuple):
    """What the boosters of all folds are started from."""

    config: Config
    table: TrainingTable
    earlier: Fitted | None = None  # the fit that a warm start continues
    journal: Journal | None = None
    given_trees: Sequence[Forest] = ()  # single trees whose splits are kept, so that only their leaves are fitted
    is_stepped: bool = False  # whether no round may be queued ahead, as the caller acts between rounds
    schema: Schema | None = None  # it replaces the table's, if the booster's fold has one of its own


class Factors(NamedTuple):
    """The powers of two that scale gradients and weights into the range of float32, with no rounding."""

    gradient: float
    weight: float


class Booster(ABC):
    """One model in training, on one fold's rows and one backend."""

    name: ClassVar[str]
    rounds_per_wait = 0  # the most rounds in a burst. With 0, each round is finished before the next is queued

    def __init__(self, setup: Setup, rows: Rows, backend: Backend, first_backend: Backend) -> None:
        self._config = setup.config
        self.backend = backend
        self.schema, self.cuts = setup.schema or setup.table.schema, setup.table.cuts  # a subclass may add columns
        self._earlier = None if setup.earlier is None else setup.earlier.model
        self._seen = None if setup.earlier is None else setup.earlier.seen
        self._first_base_scores = None if setup.earlier is None else setup.earlier.objective.base_scores
        self.n_rounds = 0 if self._earlier is None else self._earlier.n_rounds
        self.objective, self._labels = make_objective(setup.config.objective, rows.labels)
        if setup.earlier is not None:
            self.objective = self.objective.continuing(setup.earlier.objective)
            if self.objective.calibrated_on == "held-out":  # the rounds go on from where `centre` moved the model
                self.objective = replace(self.objective, base_scores=setup.earlier.model.base_scores)
        self._has_sample_weights = rows.labels.weights is not None
        shows_gpu_arrays = setup.table.came_from_gpu and backend.name != "cpu"
        # A user's function may hold arrays of its own on the first GPU, so every fold's arrays are put there.
        self.presenter = Presenter(first_backend if shows_gpu_arrays else None)
        if self.objective.function is not None:
            self.presenter.expect_calls(self.objective, self._labels)
        if setup.earlier is None:
            self.objective = start_at_balance(setup.config.objective, self.objective, self._labels, self.presenter)

    @abstractmethod
    def track_scores(self, cells: Cells, labels: Labels) -> EvalScores:
        """Return these rows' scores, which each new round then updates. Call this before the first round."""

    @abstractmethod
    def queue_round(self) -> Later[None]:
        """Queue the part of a round that the device can do alone. Calling the result finishes the round."""

    @abstractmethod
    def make_model(self, n_rounds: int) -> Any:
        """Return the model as it was after `n_rounds`. Under a warm start, that count includes the earlier rounds."""

    @abstractmethod
    def score(self, model: Any, rows: Rows) -> np.ndarray:
        """Return the model's raw scores for these rows, as [score][row]."""

    def try_to_set_rate(self, learning_rate: float) -> bool:
        """Use this rate from the next round on if this booster can change it, and return whether it can."""
        return False

    def weigh_classes(self, labels: Labels) -> Labels:
        """Apply class_weight to a measured table's labels, as it is applied to the training rows.

        If this table has weights and the training rows have none, its weights are assumed to include class_weight.
        """
        if self.objective.class_factors is None or (labels.weights is not None and not self._has_sample_weights):
            return labels
        return labels.weighted_by(self.objective.class_factors)

    def centre(self, model: Any, rows: Rows, scores: np.ndarray | None = None) -> Any:
        """Return the model with the base score that suits its training rows best, if its loss tends to miss that."""
        if self._has_no_new_round(model) or not self.objective.misses_centre(rows.labels):
            return model
        shift = self.objective.find_shift(rows.labels, self.score(model, rows) if scores is None else scores)
        if self._earlier is not None:  # the new rounds have already followed any drift of these rows
            shift *= weigh_change(self._seen, rows.labels, shift, math.inf)
        return replace(model, base_scores=model.base_scores + shift)

    def finish(self, fitted: Fitted, rows: Rows, balances_total: bool, scores: np.ndarray | None = None) -> Fitted:
        """Return the fit with its final base scores, and with what a warm start must know of its training rows.

        `scores` are those of the rows under the fit's model. They are needed if that has other boosters' trees too.
        """
        model, objective = fitted.model, fitted.objective
        if not (balances_total or objective.calibrated_on == "held-out"):
            return fitted
        if self._first_base_scores is not None:
            fitted = fitted._replace(objective=replace(objective, base_scores=self._first_base_scores))
        if self._earlier is not None and self._has_no_new_round(model):
            return fitted._replace(model=replace(model, base_scores=self._earlier.base_scores), seen=self._seen)
        seen = add_rows(self._seen, rows.labels)
        if balances_total:
            model, dispersion = self._balance_total(
                model, rows.labels, self.score(model, rows) if scores is None else scores
            )
            return fitted._replace(model=model, seen=seen._replace(dispersion=dispersion))
        return fitted._replace(model=self.centre(model, rows, scores), seen=seen)

    def _has_no_new_round(self, model: Any) -> bool:
        return self._earlier is not None and model.n_rounds == self._earlier.n_rounds

    def _balance_total(self, model: Any, labels: Labels, scores: np.ndarray) -> tuple[Any, float]:
        """Return a log-link model with its base scores moved so that its predictions have the same total as y.

        A warm start moves the earlier fit's factor only as far as its rows give evidence for. The second result is the
        dispersion, from which that evidence is judged.
        """
        predictions = self.objective.predict(scores).T
        earlier_shifts = (model if self._earlier is None else self._earlier).base_scores - model.base_scores
        shifts, dispersions = earlier_shifts.copy(), np.zeros(len(predictions))
        for output, (values, predicted) in enumerate(zip(np.atleast_2d(labels.by_column), predictions, strict=True)):
            wanted, found = labels.mean_of(values), labels.mean_of(predicted)
            if not (wanted > 0 and 0 < found < math.inf):
                continue
            shifts[output] = log(wanted / found)
            dispersions[output] = labels.mean_of(np.square(values / wanted - predicted / found))
            if self._earlier is None:
                continue
            if self._seen is not None and labels.n_all_rows < self._seen.n_rows:  # few rows seldom show the tail of y
                dispersions[output] = max(dispersions[output], self._seen.dispersion)
            log_ratio = shifts[output] - earlier_shifts[output]
            change = exp(log_ratio) - 1
            standard_error = math.sqrt(dispersions[output] / count_effective_rows(labels))
            # The total of a few skewed amounts is sometimes far too high or near 0, so the milder measure is judged.
            if (weight := weigh_change(self._seen, labels, min(change, log_ratio, key=abs), standard_error)) < 1:
                shifts[output] = earlier_shifts[output] + log(1 + weight * change)
        return replace(model, base_scores=model.base_scores + shifts), float(dispersions.max())

    def _call_objective(self, loss: Loss, scores: np.ndarray) -> np.ndarray:
        """Return the derivatives from the user's objective. In the first round, refuse hessians that are all near 0."""
        # Hessians near 0 are allowed if reg_lambda > 0 and min_child_weight is 0: a leaf then takes a gradient step.
        rules = self._config.rules
        checks_hessians = not self.n_rounds and (rules.min_hessian > 0 or rules.reg_lambda == 0)
        return call_objective(self.objective, self._labels, loss, scores, self.presenter, checks_hessians)

    def _bind_joint_loss(self, memory: Growth | Descent, fraction: float) -> Passes | None:
        if not isinstance(self.objective, JointObjective):
            return None
        return memory.bind_passes(self.objective.plan_derivatives(self._labels, fraction))

    def _scale_loss(self) -> tuple[Loss, Factors]:
        """Return the objective and the labels in the form that a backend takes, and the factors that scale them."""
        objective, labels = self.objective, self._labels
        factors = Factors(normaliser(objective.gradient_size), normaliser(labels.top_weight))
        weights = np.empty(0 if labels.weights is None else len(labels.weights), np.float32)
        if labels.weights is not None:
            np.multiply(labels.weights, factors.weight, out=weights)
        loss = Loss(
            code=objective.code,
            gradient_factor=factors.gradient * objective.gradient_factor * objective.gradient_scale,
            has_weights=labels.weights is not None,
            target_stride=len(labels.values) if objective.is_multi_output else 0,
            targets=labels.by_column,
            weights=weights,
            parameters=objective.parameter_array,
        )
        return loss, factors

    def _divergence(self) -> ValueError:
        return ValueError(
            f"Training diverged in round {self.n_rounds + 1}. Lower learning_rate, or set max_delta_step."
        )
