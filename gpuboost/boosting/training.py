"""One fit of a boosting estimator, from the user's arguments to the fitted state."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from tqdm import tqdm

from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import FeatureCuts
from gpuboost.boosting.booster import Learner
from gpuboost.boosting.boosters import Model, start_learner
from gpuboost.boosting.defaults import PATIENCE, is_auto, settle, split_for_search
from gpuboost.boosting.linear import LinearModel
from gpuboost.boosting.monitoring import Best, Round, wants_stop
from gpuboost.data.dataset import Dataset, WeightedRows, on_host, read_weighted_rows
from gpuboost.data.design_matrix import Design
from gpuboost.data.holdout import hold_out
from gpuboost.data.schema import Schema
from gpuboost.data.table import count_rows
from gpuboost.estimators.folds import make_fold, run_race, start_race
from gpuboost.estimators.inputs import EvalSet, read_margins
from gpuboost.objectives.base import Objective, Target, check_margin_width
from gpuboost.objectives.metrics import Metric, Watch, read_metrics

if TYPE_CHECKING:
    from gpuboost.estimators.base import BaseGradientBoosting

_UNJUDGED_ROUNDS = 100  # when no row can be held out

History = dict[str, dict[str, list[float]]]


class Evaluation(NamedTuple):
    """A pair of `eval_set`, checked but for X's values."""

    X: Any
    rows: WeightedRows
    target: Target


class Training(NamedTuple):
    """What `fit` was given, checked and binned."""

    dataset: Dataset | Design
    rows: WeightedRows
    target: Target
    classes: np.ndarray | None
    evaluations: list[Evaluation]


class Fitted(NamedTuple):
    model: Model
    schema: Schema
    cuts: list[FeatureCuts]
    max_bin: int
    objective: Objective
    classes: np.ndarray | None
    seed: int
    device: str
    learning_rate: float
    history: History | None = None
    best: Best | None = None
    search: dict[str, list[float]] | None = None  # the held-out metrics by which the rounds were chosen


def read_training(
    estimator: "BaseGradientBoosting",
    X: Any,
    y: Any,
    sample_weight: Any,
    base_margin: Any,
    earlier: Fitted | None,
    clean_up: ExitStack,
    eval_sets: Sequence[EvalSet] = (),
) -> Training:
    """Everything that can be checked without X's values is checked before they are read."""
    if isinstance(X, Dataset) and estimator.booster == "gblinear":
        raise ValueError('X is a Dataset, which holds only bins, but booster="gblinear" needs the table itself.')
    y = X.y if y is None and isinstance(X, Dataset) else y
    n_rows, rows = estimator._read_rows(X, sample_weight, estimator.max_bin)
    values, classes = estimator._read_target(
        on_host(y), n_rows, rows.kept, None if earlier is None else earlier.classes
    )
    target = Target(values, rows.weights, read_margins(base_margin, n_rows, rows.kept))
    trial = try_objective(estimator, target, classes)
    if earlier is not None:
        _continue_objective(trial, earlier.objective)
    evaluations = []
    for index, eval_set in enumerate(eval_sets):
        with naming_eval_set(index):
            evaluations.append(_read_eval_set(estimator, eval_set, classes, trial))

    if estimator.booster == "gblinear":
        terms = earlier.model.terms if earlier is not None and isinstance(earlier.model, LinearModel) else None
        return Training(Design(X, rows, estimator.categorical_features, terms), rows, target, classes, evaluations)
    dataset = estimator._bin_table(X, sample_weight, rows, estimator.max_bin, earlier, clean_up)
    return Training(dataset, rows, target, classes, evaluations)


def try_objective(estimator: "BaseGradientBoosting", target: Target, classes: np.ndarray | None) -> Objective:
    """Checks the parameters on one row, and the whole target against the objective's range."""
    trial = estimator._pose(target.take(np.arange(min(len(target.values), 1))), classes)[0]
    trial.check_targets(target.values, "y")
    read_metrics(estimator.eval_metric, trial)
    return trial


def settle_for(estimator: "BaseGradientBoosting", training: Training, earlier: Fitted | None) -> "BaseGradientBoosting":
    n_classes = 0 if training.classes is None else len(training.classes)
    settled = settle(estimator, training.target.n_all_rows, training.dataset.shape[1], n_classes)
    if earlier is not None and is_auto(estimator.learning_rate):
        settled.learning_rate = earlier.learning_rate
    return settled


def _search_rounds(
    settled: "BaseGradientBoosting", training: Training, device: str, seed: int
) -> tuple[int, dict[str, list[float]] | None]:
    dataset, target = training.dataset, training.target
    labels, n_rows = None if training.classes is None else target.values, len(target.values)
    if not (splits := split_for_search(n_rows, labels, float(settled.validation_fraction), seed, target.row_partition)):
        return _UNJUDGED_ROUNDS, None
    searcher = copy.copy(settled)
    searcher.early_stopping_rounds, searcher.callbacks = PATIENCE, None
    with ExitStack() as clean_up:
        backend = clean_up.enter_context(open_backend(device, settled.n_jobs))
        table = dataset._table_for(backend, training.rows.kept)
        folds = [make_fold(backend, dataset, table, target, sides) for sides in splits]
        race = start_race(searcher, backend, dataset, training.classes, folds, ("test",), seed)
        run_race(race, int(settled.n_estimators), list_callbacks(searcher, 0, device, clean_up, "Choosing the rounds"))
    # All rows bear somewhat more rounds than those that the search trained on.
    return round(
        (race.best.iteration + 1) * math.sqrt(target.n_all_rows / folds[0]["train"][1].n_all_rows)
    ), race.means["test"]


def fit_estimator(
    given: "BaseGradientBoosting",
    training: Training,
    earlier: Fitted | None,
    clean_up: ExitStack,
) -> Fitted:
    dataset, target, classes = training.dataset, training.target, training.classes
    estimator, search = settle_for(given, training, earlier), None
    seed = estimator._draw_seed() if earlier is None else earlier.seed
    device = dataset._choose_device(estimator.device)
    if is_auto(given.n_estimators) and given.early_stopping_rounds is None:
        if training.evaluations:
            estimator.early_stopping_rounds = PATIENCE
        else:
            estimator.n_estimators, search = _search_rounds(estimator, training, device, seed)
    backend = clean_up.enter_context(open_backend(device, estimator.n_jobs))
    table = dataset._table_for(backend, training.rows.kept)
    tables: dict[str, tuple[Any, Target]] = {}
    if estimator.early_stopping_rounds is not None and not training.evaluations:
        labels = None if classes is None else target.values
        kept, held = hold_out(
            len(target.values), labels, float(estimator.validation_fraction), seed, row_partition=target.row_partition
        )
        tables["validation"] = dataset._take(backend, table, held), target.take(held)
        table, target = dataset._take(backend, table, kept), target.take(kept)
    elif estimator.eval_metric is not None and not training.evaluations:
        tables["training"] = table, target
    objective, weighted_target = estimator._pose(target, classes)
    if earlier is not None:
        objective = _continue_objective(objective, earlier.objective)
    for index, (X, rows, eval_target) in enumerate(training.evaluations):
        with naming_eval_set(index):
            tables[f"validation_{index}"] = (
                dataset._read_like(X, rows, backend, estimator.n_jobs, clean_up),
                eval_target,
            )

    start = None if earlier is None else earlier.model
    booster = start_learner(estimator, backend, dataset, table, (objective, weighted_target), seed, start)
    metrics = read_metrics(estimator.eval_metric, objective)
    watches = {name: Watch(booster, *watched, metrics) for name, watched in tables.items()}
    if earlier is not None:
        for name, watch in watches.items():
            _carry_over((earlier.history or {}).get(name, {}), watch, booster.n_rounds)
    history = {name: watch.history for name, watch in watches.items()}
    callbacks = list_callbacks(estimator, booster.n_rounds, device, clean_up)
    best = _run_rounds(estimator, booster, list(watches.values()), metrics[-1], history, callbacks)
    n_rounds = booster.n_rounds if best is None else best.iteration + 1
    fitted = describe_fit(estimator, training, booster, n_rounds, seed, device)
    return fitted._replace(history=history or None, best=best, search=search)


def describe_fit(
    estimator: "BaseGradientBoosting", training: Training, booster: Learner, n_rounds: int, seed: int, device: str
) -> Fitted:
    dataset, lasting = training.dataset, booster.objective._replace(function=None)
    model, cuts = booster.make_model(n_rounds), dataset._cuts if isinstance(dataset, Dataset) else []
    return Fitted(
        model,
        dataset._schema,
        cuts,
        int(estimator.max_bin),
        lasting,
        training.classes,
        seed,
        device,
        float(estimator.learning_rate),
    )


def list_callbacks(
    estimator: "BaseGradientBoosting", n_done: int, device: str, clean_up: ExitStack, title: str = "Boosting"
) -> list[Any]:
    """The user's, and one that moves the progress bar."""
    callbacks = list(estimator.callbacks or ())
    if estimator.verbose:
        bar = tqdm(total=int(estimator.n_estimators), initial=n_done, desc=f"{title} on {device}", unit="round")
        clean_up.enter_context(bar)

        def show(finished: Round) -> None:
            for name, metrics in list(finished.evals_result.items())[-1:]:
                bar.set_postfix({f"{name} {metric}": values[-1] for metric, values in metrics.items()}, refresh=False)
            bar.update()

        callbacks.append(show)
    return callbacks


def _run_rounds(
    estimator: "BaseGradientBoosting",
    booster: Learner,
    watches: list[Watch],
    judge: Metric,
    history: History,
    callbacks: list[Any],
) -> Best | None:
    """Early stopping follows the last metric of the last table."""
    patience = estimator.early_stopping_rounds
    best = None if patience is None else Best(judge.greater_is_better, int(patience))
    if best is not None and booster.n_rounds:  # a continued model must beat what it already was
        best.is_exhausted_by(booster.n_rounds - 1, watches[-1].measure(judge))
    for iteration in range(booster.n_rounds, int(estimator.n_estimators)):
        booster.grow_round()
        for watch in watches:
            watch.record()
        is_exhausted = best is not None and best.is_exhausted_by(iteration, watches[-1].history[judge.name][-1])
        if wants_stop(callbacks, Round(iteration, history)) or is_exhausted:
            break
    return best


def _carry_over(earlier: dict[str, list[float]], watch: Watch, n_rounds: int) -> None:
    """So that a history's index is still the round. NaN stands for what was not measured."""
    for name, values in watch.history.items():
        values += earlier.get(name, [math.nan] * n_rounds)[:n_rounds]


def _continue_objective(objective: Objective, earlier: Objective) -> Objective:
    if len(objective.base_scores) != len(earlier.base_scores) and objective.is_multi_output | earlier.is_multi_output:
        raise ValueError("warm_start needs y to have as many columns as it had.")
    if (objective.name, objective.parameters, len(objective.base_scores)) != (
        earlier.name,
        earlier.parameters,
        len(earlier.base_scores),
    ):
        raise ValueError(f"warm_start cannot change objective, which was {earlier.name!r}, or its parameters.")
    return objective._replace(base_scores=earlier.base_scores)


@contextmanager
def naming_eval_set(index: int) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"In eval_set[{index}]: {error}") from None


def _read_eval_set(
    estimator: "BaseGradientBoosting", eval_set: EvalSet, classes: np.ndarray | None, objective: Objective
) -> Evaluation:
    if isinstance(eval_set.X, Dataset):
        raise ValueError("X is a Dataset, which has bins of its own. Pass the table.")
    n_rows = count_rows(eval_set.X)
    rows = read_weighted_rows(eval_set.sample_weight, n_rows)
    values, _ = estimator._read_target(on_host(eval_set.y), n_rows, rows.kept, classes)
    target = Target(values, rows.weights, read_margins(eval_set.base_margin, n_rows, rows.kept))
    check_like_training(target, objective)
    return Evaluation(eval_set.X, rows, target)


def check_like_training(target: Target, objective: Objective) -> None:
    values = target.values
    n_columns, expected = math.prod(values.shape[1:]), len(objective.base_scores) if objective.is_multi_output else 1
    if n_columns != expected:
        raise ValueError(f"y has {n_columns} column(s), but the y that is trained on has {expected}.")
    objective.check_targets(values, "y")
    check_margin_width(target.margins, len(objective.base_scores))
