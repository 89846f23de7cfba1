"""Reading, checking and binning what a boosting fit is given. Checks that need no values of X come first."""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuboost.boosting.boosters.base import Fitted, TrainingTable
from gpuboost.data.binning.binned_table import BinnedTable, bin_on_cuts
from gpuboost.data.binning.continuing import EarlierBins
from gpuboost.data.binning.recalling import list_blank_columns
from gpuboost.data.category_pairs import adopt_pairs
from gpuboost.data.dataset import Binning, Dataset, as_dataset, bin_for_fit, read_training_labels
from gpuboost.data.design_matrix import DesignMatrix
from gpuboost.data.exposures import ExposureReader, share_among_outputs
from gpuboost.data.forgetting import find_category_use
from gpuboost.data.labels import Inputs, Labels, TargetReader, read_labels
from gpuboost.data.schema import FEW_CATEGORIES
from gpuboost.data.tables.batches import Batches
from gpuboost.data.tables.reading import count_rows
from gpuboost.data.tables.sources import open_once
from gpuboost.data.target_statistics import Responses, list_bucketed_columns
from gpuboost.data.text_scores import TextLearner, add_text_scores, may_hold_text
from gpuboost.objectives.base import Objective, ObjectiveChoice, Task, choose_objective, make_objective
from gpuboost.objectives.metric_choice import read_metrics
from gpuboost.trees.renumbering import widen


class RowSource(Protocol):
    """Rows that are not one table in this process's memory, such as the partitions that a Dask worker holds."""

    def read(
        self, read_target: TargetReader, classes: list[np.ndarray] | None, exposures: ExposureReader | None
    ) -> tuple[Batches, Labels]:
        """Return X, whose values are not read yet, and the labels. `classes` are any that are known already."""


class Evaluation(NamedTuple):
    """A pair of `eval_set`. Its labels are checked. X is as the user gave it, or a BinnedTable if it was in batches."""

    X: Any
    labels: Labels


class TrainingData(NamedTuple):
    task: Task
    table: TrainingTable
    labels: Labels
    evaluations: Sequence[Evaluation] = ()
    earlier: Fitted | None = None  # the fit that a warm start goes on from
    X: Any = None  # as the user gave it. It is kept only for intervals, whose model may need further bins
    text_learner: TextLearner | None = None  # it gives each fold text scores of its own

    @property
    def n_earlier_rounds(self) -> int:
        return 0 if self.earlier is None else self.earlier.model.n_rounds


def read_training_data(
    task: Task,
    parameters: Mapping[str, Any],
    inputs: Inputs | RowSource,
    clean_up: ExitStack,
    eval_sets: Sequence[Inputs | RowSource] = (),
    earlier: Fitted | None = None,
    read_target: TargetReader | None = None,
    acts_as_xgboost: bool = False,
) -> TrainingData:
    """Read the labels and prepare X as the booster needs it.

    `clean_up` gives back any device memory that the table takes. `read_target` defaults to the task's. With
    `acts_as_xgboost`, a linear model reads X as XGBoost's does, which `DesignMatrix` describes, and a warm start does
    not warn of categories that its table lacks.
    """
    read_target = read_target or task.read_target
    binning = _choose_binning(parameters)
    known_classes = None if earlier is None or earlier.classes is None else [earlier.classes]
    exposures = None
    if binning.exposure is not None:
        exposures = ExposureReader(binning.exposure, None if earlier is None else earlier.schema)
    if isinstance(inputs, Inputs):
        inputs = inputs if exposures is None else exposures.apply(inputs)
        X, labels = inputs.X, read_training_labels(inputs, read_target, known_classes)
    else:
        X, labels = inputs.read(read_target, known_classes, exposures)
    labels = labels if exposures is None else share_among_outputs(labels)
    objective = check_objective(task, parameters, labels)
    if earlier is not None:
        objective.continuing(earlier.objective)
    evaluations = []
    first_row = labels.n_given_rows
    for index, eval_set in enumerate(eval_sets):
        with naming_eval_set(index):
            other, own = _read_eval_set(eval_set, read_target, labels.classes, exposures)
            own = own if exposures is None else share_among_outputs(own)
            _check_like_training(own, labels, objective)
        evaluations.append(Evaluation(other, own._replace(first_row=first_row)))
        first_row += own.n_given_rows
    score_texts, text_learner = partial(_score_texts, task, parameters), None
    if parameters["booster"] == "gblinear":
        terms, unused = (None, ()) if earlier is None else (earlier.model.terms, earlier.model.find_unused_columns())
        table: TrainingTable = DesignMatrix(X, labels.rows, binning, terms, unused, acts_as_xgboost)
    elif earlier is None:
        table, labels, text_learner = score_texts(bin_for_fit(X, labels.rows, binning, None, clean_up), labels)
    else:
        known = _list_bins(earlier, parameters["target_statistics"])
        known = known._replace(used_categories={}) if acts_as_xgboost else known
        if isinstance(X, Dataset):  # it must have the first fit's bins, those of the text scores too
            scored, labels, text_learner = score_texts(bin_for_fit(X, labels.rows, binning, None, clean_up), labels)
            scored = adopt_pairs(scored, earlier.schema, earlier.cuts)
            table = bin_for_fit(as_dataset(scored, X.shape[0], X.max_bin), labels.rows, binning, known, clean_up)
        else:
            used = set(range(earlier.schema.n_columns)) - set(list_blank_columns(earlier.schema, earlier.cuts))
            table = bin_for_fit(X, labels.rows, binning, known, clean_up)
            table, labels, text_learner = score_texts(table, labels, used)
        if not np.array_equal(table.schema.is_categorical, earlier.schema.is_categorical):  # the schema has grown
            model = widen(earlier.model, earlier.schema.width, table.schema)
            if (intervals := earlier.intervals) is not None:
                intervals = intervals._replace(model=widen(intervals.model, earlier.schema.width, table.schema))
            earlier = earlier._replace(model=model, schema=table.schema, cuts=table.cuts, intervals=intervals)
    for index, (other, own) in enumerate(evaluations):
        if isinstance(other, Batches):  # which cannot be read again once the fit has begun
            with naming_eval_set(index):
                binned = bin_on_cuts(other, own.rows, table.schema, table.cuts, "cpu", binning.n_jobs)
            evaluations[index] = Evaluation(binned, own)
    has_intervals = parameters.get("coverage") is not None or (earlier is not None and earlier.intervals is not None)
    return TrainingData(task, table, labels, evaluations, earlier, X if has_intervals else None, text_learner)


def read_some_rows(
    task: Task, parameters: Mapping[str, Any], X: Any, labels: Labels, clean_up: ExitStack
) -> TrainingData:
    """Return the data of a first fit of trees to only the rows of these labels, which were read with the whole of X."""
    table = bin_for_fit(X, labels.rows, _choose_binning(parameters), None, clean_up)
    table, labels, text_learner = _score_texts(task, parameters, table, labels)
    return TrainingData(task, table, labels, text_learner=text_learner)


def _choose_binning(parameters: Mapping[str, Any]) -> Binning:
    return Binning(**{name: parameters[name] for name in Binning._fields if name in parameters})


def _score_texts(
    task: Task, parameters: Mapping[str, Any], table: BinnedTable, labels: Labels, used_columns: Container[int] = ()
) -> tuple[BinnedTable, Labels, TextLearner | None]:
    """Return the table with the scores of any free text, and labels that keep copies of a row in one fold."""
    if not (parameters["text_scores"] and may_hold_text(table.schema)):
        return table, labels, None

    respond = partial(list_responses, choose_objective(task, parameters))
    marked = table.mark_duplicates(labels, has_free_text=True)
    table, learner = add_text_scores(table, marked, respond, int(parameters["max_bin"]), used_columns)
    return table, marked if table.schema.text_scorers else labels, learner


def list_responses(choice: ObjectiveChoice, labels: Labels) -> Responses:
    objective, weighted = make_objective(choice, labels)
    return objective.list_responses(weighted)


def _list_bins(earlier: Fitted, uses_target_statistics: bool) -> EarlierBins:
    use = find_category_use(earlier.schema, [(earlier.model.categories, earlier.model.nodes["feature"])])
    known = EarlierBins(earlier.schema, earlier.cuts, earlier.model.nodes, used_categories=use.needed)
    if uses_target_statistics:
        return known._replace(max_categories=FEW_CATEGORIES)
    return known._replace(has_buckets=bool(list_bucketed_columns(earlier.model.categories)))


def _read_eval_set(
    eval_set: Inputs | RowSource,
    read_target: TargetReader,
    classes: list[np.ndarray] | None,
    exposures: ExposureReader | None,
) -> tuple[Any, Labels]:
    if not isinstance(eval_set, Inputs):
        return eval_set.read(read_target, classes, exposures)
    eval_set = eval_set if exposures is None else exposures.apply(eval_set)
    labels = read_labels(eval_set, count_rows(eval_set.X), read_target, classes)
    return open_once(eval_set.X), labels


def probe_objective(choice: ObjectiveChoice, labels: Labels) -> Objective:
    """Return the objective as made from one row. That is cheap, and serves only to read its traits and `n_scores`."""
    return make_objective(choice, labels.take(np.arange(min(len(labels.values), 1))))[0]


def check_objective(task: Task, parameters: Mapping[str, Any], labels: Labels) -> Objective:
    """Check that the objective, its metrics and the whole target go together, and return the objective."""
    objective = probe_objective(choose_objective(task, parameters), labels)
    objective.check_targets(labels.values)
    objective.check_training(labels)
    read_metrics(parameters["eval_metric"], objective)
    return objective


def _check_like_training(labels: Labels, training: Labels, objective: Objective) -> None:
    if labels.n_outputs != training.n_outputs:
        raise ValueError(f"y has {labels.n_outputs} column(s), but the y that is trained on has {training.n_outputs}.")
    objective.check_targets(labels.values)
    labels.check_margin_width(objective.n_scores)


def choose_eval_pairs(eval_set: Any, weights: Any, X_val: Any, y_val: Any, weights_val: Any) -> tuple[Any, Any]:
    """Return the `eval_set` and its weights, from XGBoost's arguments or from scikit-learn's."""
    if X_val is None and y_val is None and weights_val is None:
        return eval_set, weights
    if X_val is None or y_val is None or eval_set is not None or weights is not None:
        raise ValueError("X_val and y_val go together, in place of eval_set and sample_weight_eval_set.")
    return [(X_val, y_val)], [weights_val]


def list_eval_sets(eval_set: Any, weights: Any, margins: Any, queries: tuple[Any, Any] | None = None) -> list[Inputs]:
    """Return the Inputs of each pair of `eval_set`. `queries` are a ranker's `eval_qid` and `eval_group`."""
    is_lone_pair = isinstance(eval_set, tuple) and len(eval_set) == 2 and not isinstance(eval_set[0], tuple)
    pairs = [] if eval_set is None else [eval_set] if is_lone_pair else eval_set
    if not isinstance(pairs, list | tuple) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs
    ):
        raise ValueError("eval_set must be a list of (X, y) pairs.")
    qids, sizes = queries or (None, None)
    lists = {"sample_weight_eval_set": weights, "base_margin_eval_set": margins, "eval_qid": qids, "eval_group": sizes}
    for name, given in lists.items():
        if given is not None and (not isinstance(given, list | tuple) or len(given) != len(pairs)):
            raise ValueError(f"{name} must be a list with an entry for each of the {len(pairs)} pairs of eval_set.")
    if pairs and queries and qids is None and sizes is None:
        raise ValueError("A ranker's eval_set needs eval_qid or eval_group too.")
    entries = zip(pairs, *(given or [None] * len(pairs) for given in lists.values()), strict=True)
    return [
        Inputs(X, y, weight, margin, None, queries and (qid, size)) for (X, y), weight, margin, qid, size in entries
    ]


def naming_eval_set(index: int) -> AbstractContextManager[None]:
    return naming_place(f"eval_set[{index}]")


@contextmanager
def naming_place(place: str) -> Iterator[None]:
    """Begin the message of any TypeError or ValueError from the block with the place whose data caused it."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"In {place}: {error}") from None
