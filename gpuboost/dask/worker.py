"""A worker's part of a fit: the ordinary fit, on the partitions that it holds."""

import copy
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np
from distributed import get_worker, secede
from sklearn.base import is_classifier

from gpuboost.boosting.training import (
    Evaluation,
    Fitted,
    Training,
    check_like_training,
    fit_estimator,
    naming_eval_set,
    try_objective,
)
from gpuboost.collective import Peers, RowPartition
from gpuboost.dask.peers import AttemptEndedError, DaskPeers
from gpuboost.data.batch_schema import settle_schema, survey_batch
from gpuboost.data.batches import Batches
from gpuboost.data.dataset import Dataset, WeightedRows, on_host, read_batch
from gpuboost.data.table import count_rows
from gpuboost.data.targets import check_class_count, read_given_weights, read_labels, read_numeric_target, scale_weights
from gpuboost.estimators.base import BaseGradientBoosting
from gpuboost.estimators.inputs import read_margins
from gpuboost.objectives.base import Target


class Part(NamedTuple):
    X: Any
    y: Any
    sample_weight: Any
    base_margin: Any


class _KeptPart(NamedTuple):
    part: Part
    n_rows: int
    kept: np.ndarray | None


def fit_on_worker(
    estimator: BaseGradientBoosting, tables: list[tuple[dict[int, Part], int]], *peer_arguments: Any
) -> Fitted | None:
    """`tables` are the training table and those to watch, each as its parts here and their number in all.

    Returns None if the attempt was called off.
    """
    secede()  # this waits for other workers, so it must not keep them from a thread
    estimator = copy.copy(estimator)
    estimator.n_jobs = estimator.n_jobs or get_worker().state.nthreads
    with suppress(AttemptEndedError), ExitStack() as clean_up:
        peers = DaskPeers(*peer_arguments)
        training = _read_training(estimator, tables, peers)
        # The sums of a CPU and of a GPU are laid out differently.
        device = training.dataset._choose_device(estimator.device)
        estimator.device = "cpu" if "cpu" in peers.gather(device) else device
        return fit_estimator(estimator, training, None, clean_up)
    return None


def _read_training(
    estimator: BaseGradientBoosting, tables: list[tuple[dict[int, Part], int]], peers: Peers
) -> Training:
    batches, target, classes = _read_table(*tables[0], peers, is_classifier(estimator), None)
    trial = try_objective(estimator, target, classes)
    survey = None
    for X, kept_rows in batches.read():
        survey = survey_batch(X, kept_rows, estimator.categorical_features, survey)
    schema = settle_schema(peers.gather(survey))
    evaluations = []
    for index, table in enumerate(tables[1:]):
        with naming_eval_set(index):
            watched, watched_target, _ = _read_table(*table, peers, classes is not None, classes)
            check_like_training(watched_target, trial)
            evaluations.append(Evaluation(watched, WeightedRows(None, watched_target.weights), watched_target))
    dataset = Dataset._of_batches(batches, schema, target.weights, estimator.max_bin, estimator.n_jobs)
    return Training(dataset, dataset._rows, target, classes, evaluations)


def _read_table(
    given: dict[int, Part], n_parts: int, peers: Peers, has_classes: bool, classes: np.ndarray | None
) -> tuple[Batches, Target, np.ndarray | None]:
    """A part counts only with its rows of positive weight, and a worker may be left with none."""
    parts = {
        index: part._replace(X=X) for index, part in sorted(given.items()) if (X := read_batch(part.X)) is not None
    }
    sizes = {index: count_rows(part.X) for index, part in parts.items()}
    row_partition, weights, kept_rows = RowPartition.of_parts(peers, sizes, n_parts), None, dict.fromkeys(parts)
    if row_partition.count(0) == 0:
        raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
    raw = {
        index: read_given_weights(on_host(part.sample_weight), sizes[index])
        for index, part in parts.items()
        if part.sample_weight is not None
    }
    if (
        any(peers.gather(bool(raw)))
        and (weights := scale_weights(np.concatenate([np.empty(0), *raw.values()]), row_partition)) is not None
    ):
        row_partition, weights = row_partition.take(np.flatnonzero(weights)), weights[weights > 0]
        weights = None if row_partition.extremes(weights) == (1, 1) else weights
        kept_rows = {index: None if each.all() else np.flatnonzero(each) for index, each in raw.items() if each.any()}
    kept = [_KeptPart(parts[index], sizes[index], rows) for index, rows in kept_rows.items()]

    if has_classes:
        if classes is None:
            found = [read_labels(on_host(part.y), n_rows, rows)[0] for part, n_rows, rows in kept]
            classes = np.unique(np.concatenate([each for lists in peers.gather(found) for each in lists]))
            check_class_count(len(classes))
        values = [read_labels(on_host(part.y), n_rows, rows, classes)[1] * 1.0 for part, n_rows, rows in kept]
    else:
        values = [
            read_numeric_target(on_host(part.y), n_rows)[... if rows is None else rows] for part, n_rows, rows in kept
        ]
    margins = [
        read_margins(part.base_margin, n_rows, rows) for part, n_rows, rows in kept if part.base_margin is not None
    ]
    target = Target(_join(values, peers), weights, _join(margins, peers), row_partition)
    return (
        Batches(lambda: ((part.X, rows) for part, _, rows in kept), len(target.values), row_partition),
        target,
        classes,
    )


def _join(arrays: list[Any], peers: Peers) -> Any:
    """With the columns that the other workers have, even if this one has no rows. None if no worker has any."""
    shapes = {shape for shapes in peers.gather([each.shape[1:] for each in arrays]) for shape in shapes}
    return np.concatenate([np.empty((0, *shapes.pop())), *arrays]) if shapes else None
