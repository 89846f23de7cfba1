"""A worker's part of a fit: the ordinary fit, on the partitions that it holds."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from distributed import get_worker, secede

from gpuboost.boosting.booster import Fitted
from gpuboost.boosting.defaults import make_config
from gpuboost.boosting.training import train
from gpuboost.boosting.training_data import (
    Evaluation,
    TrainingData,
    check_like_training,
    check_objective,
    naming_eval_set,
)
from gpuboost.collective import Collective, RowPartition
from gpuboost.dask.peers import AttemptEndedError, DaskCollective, DaskJournal
from gpuboost.data.binning.batches import Batches
from gpuboost.data.binning.binned_table import bin_in_batches
from gpuboost.data.dataset import read_batch
from gpuboost.data.labels import Inputs, Labels, WeightedRows, read_labels
from gpuboost.data.tables.batch_schema import merge_surveys, survey_batch
from gpuboost.data.tables.placement import on_host
from gpuboost.data.tables.reading import count_rows
from gpuboost.data.targets import check_class_count, read_given_weights, scale_weights
from gpuboost.objectives.base import Task

# A table's parts on this worker, by their number, and how many it has in all.
HeldParts = tuple[dict[int, Inputs], int]


class Job(NamedTuple):
    """The same for every worker and attempt. `random_state` among the parameters is the seed."""

    task: Task
    parameters: dict[str, Any]


def fit_on_worker(
    job: Job, tables: list[HeldParts], attempt: str, rank: int, meeting: Any, finished_rounds: list[bytes]
) -> Fitted | None:
    """`tables` are the training table and those to watch. Returns None if the attempt was called off."""
    secede()  # this waits for other workers, so it must not keep them from a thread
    parameters = job.parameters | {"n_jobs": job.parameters["n_jobs"] or get_worker().state.nthreads}
    with suppress(AttemptEndedError):
        collective = DaskCollective(attempt, rank, meeting)
        data = _read_training_data(job.task, parameters, tables, collective)
        config = make_config(parameters, data, parameters["random_state"])
        if "cpu" in collective.gather(config.device):  # the sums of a CPU and of a GPU are laid out differently
            config = replace(config, device="cpu")
        return train(config, data, DaskJournal(attempt, rank, finished_rounds))
    return None


def _read_training_data(
    task: Task, parameters: dict[str, Any], tables: list[HeldParts], collective: Collective
) -> TrainingData:
    batches, labels = _read_table(tables[0], task, None, collective)
    objective = check_objective(task, parameters, labels)
    survey = None
    for X, kept_rows in batches.read():
        survey = survey_batch(
            X, kept_rows, parameters["categorical_features"], survey, parameters["monotone_constraints"]
        )
    schema = merge_surveys(collective.gather(survey))
    schema = schema if parameters["calendar_parts"] else replace(schema, derived=())
    evaluations = []
    for index, held in enumerate(tables[1:]):
        with naming_eval_set(index):
            evaluations.append(Evaluation(*_read_table(held, task, labels.classes, collective)))
            check_like_training(evaluations[-1].labels, labels, objective)
    table = bin_in_batches(batches, schema, labels.weights, int(parameters["max_bin"]), parameters["n_jobs"])
    return TrainingData(task, table, labels, evaluations)


def _read_table(
    held: HeldParts, task: Task, classes: list[np.ndarray] | None, collective: Collective
) -> tuple[Batches, Labels]:
    """A part counts only with its rows of positive weight, and a worker may be left with none."""
    given, n_parts = held
    parts = {
        index: part._replace(X=X) for index, part in sorted(given.items()) if (X := read_batch(part.X)) is not None
    }
    sizes = {index: count_rows(part.X) for index, part in parts.items()}
    row_partition = RowPartition.of_parts(collective, sizes, n_parts)
    if row_partition.count(0) == 0:
        raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
    kept_rows, weights, row_partition = _weigh_parts(parts, sizes, row_partition)

    def read_parts(known: list[np.ndarray] | None) -> list[Labels]:
        return [
            read_labels(parts[index], sizes[index], task.read_target, known, WeightedRows(rows, None))
            for index, rows in kept_rows.items()
        ]

    if task.has_classes and classes is None:
        found = collective.gather([each.classes[0] for each in read_parts(None) if each.classes])
        classes = [np.unique(np.concatenate([each for lists in found for each in lists]))]
        check_class_count(len(classes[0]))
    own = read_parts(classes)
    labels = Labels(
        values=_join([each.values for each in own], collective),
        n_outputs=max(collective.gather(max((each.n_outputs for each in own), default=1))),
        classes=classes,
        weights=weights,
        margins=_join([each.margins for each in own if each.margins is not None], collective),
        row_partition=row_partition,
    )
    batches = Batches(
        lambda: ((parts[index].X, rows) for index, rows in kept_rows.items()), len(labels.values), row_partition
    )
    return batches, labels


def _weigh_parts(
    parts: dict[int, Inputs], sizes: dict[int, int], row_partition: RowPartition
) -> tuple[dict[int, np.ndarray | None], np.ndarray | None, RowPartition]:
    """Each part's rows of positive weight, their weights as scaled over all workers, and where they lie among all."""
    given = {
        index: read_given_weights(on_host(part.sample_weight), sizes[index])
        for index, part in parts.items()
        if part.sample_weight is not None
    }
    has_weights = any(row_partition.gather(bool(given)))
    weights = scale_weights(np.concatenate([np.empty(0), *given.values()]), row_partition) if has_weights else None
    if weights is None:
        return dict.fromkeys(parts), None, row_partition
    row_partition = row_partition.take(np.flatnonzero(weights))
    weights = weights[weights > 0]
    kept_rows = {index: None if each.all() else np.flatnonzero(each) for index, each in given.items() if each.any()}
    return kept_rows, None if row_partition.extremes(weights) == (1, 1) else weights, row_partition


def _join(arrays: list[Any], collective: Collective) -> Any:
    """With the columns that the other workers have, even if this one has no rows. None if no worker has any."""
    shapes = {shape for shapes in collective.gather([each.shape[1:] for each in arrays]) for shape in shapes}
    return np.concatenate([np.empty((0, *shapes.pop())), *arrays]) if shapes else None
