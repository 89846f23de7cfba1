"""Which rows judge a fit, and by which metric: a table of `eval_set`, or else rows that are held out."""

import math
from contextlib import ExitStack

import numpy as np

from gpuboost.boosting.request import Request
from gpuboost.boosting.stopping import Stopping
from gpuboost.boosting.training_data import naming_eval_set, probe_objective
from gpuboost.data.holdout import FEW_CLASSES, Split, halve_training_rows, has_two_classes
from gpuboost.objectives.metric_choice import read_metrics


def find_judge(request: Request) -> tuple[int | None, tuple[str, ...]]:
    """Return the position in `eval_set` of the table that decides the best round, or None, and any warnings.

    That is the last table that is not the training table. If there is none, the training table decides only if the
    user gave early_stopping_rounds.
    """
    n_tables = len(request.data.evaluations)
    for index in reversed(range(n_tables)):
        if not _is_training_table(request, index):
            return index, ()
    if not (request.has_given_patience and n_tables):
        return None, ()
    return n_tables - 1, (
        "eval_set holds only the training table, whose loss always falls, so early stopping cannot notice "
        "overfitting. Give it other rows, or leave eval_set out.",
    )


def _is_training_table(request: Request, index: int) -> bool:
    (X, own), labels, table = request.data.evaluations[index], request.data.labels, request.data.table
    if not all(labels.row_partition.gather(np.array_equal(own.values, labels.values))):
        return False
    with naming_eval_set(index), request.open_backends() as [backend], ExitStack() as clean_up:
        cells = table.place_other(backend, X, own.rows, request.config.n_jobs, clean_up)
        return all(labels.row_partition.gather(table.are_equal(backend, table.place(backend, labels.kept_rows), cells)))


def has_many_classes(request: Request) -> bool:
    return request.data.labels.n_classes > FEW_CLASSES


def thin_out(request: Request, stopping: Stopping, splits: list[Split]) -> tuple[Stopping, list[Split]]:
    """Return a search's stopping rule and splits. With many classes it trains on fewer rows, to save time."""
    may_thin = has_many_classes(request) and request.holdout.method == "random" and request.data.earlier is None
    if not (may_thin and (halved := halve_training_rows(request.data.labels, splits, request.config.seed))):
        return stopping, splits
    # The final fit must get no more rounds than it could after a search of all rows.
    limit = round(stopping.n_rounds / math.sqrt(2)) if stopping.is_automatic else stopping.n_rounds
    return stopping._replace(n_rounds=limit), halved


def adapt_metrics(request: Request, split: Split) -> tuple[Stopping, tuple[str, ...]]:
    """Return a stopping rule whose metrics can be measured on the split's held-out rows, and any warnings.

    A metric such as AUC needs two classes. If those rows have only one, the objective's own metric takes its place.
    """
    if not request.holdout.needs_two_classes or has_two_classes(request.data.labels, split[1]):
        return request.stopping, ()
    objective = probe_objective(request.config.objective, request.data.labels)
    metrics = read_metrics(None, objective, measures_custom_loss=True)
    return request.stopping._replace(metrics=metrics, has_named_metrics=False), (
        f"The rows that can be held out are all of one class, so {metrics[-1].name} chose the rounds in place of "
        "eval_metric. Give an eval_set, or more rows of the rare class.",
    )
