"""Cross-validating a thorough fit. Each fold is a whole fit of its own rows, so its test rows choose nothing."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from gpuboost.boosting.boosters.base import Fitted, Rows
from gpuboost.boosting.cross_validation import TestedFold
from gpuboost.boosting.folds import Fold, place_all_rows
from gpuboost.boosting.outliers import replace_outliers
from gpuboost.boosting.request import Request, make_request
from gpuboost.boosting.stopping import Best
from gpuboost.boosting.thorough_training import train_thoroughly
from gpuboost.boosting.training_data import read_some_rows
from gpuboost.data.holdout import Split
from gpuboost.data.labels import Labels
from gpuboost.data.tables.reading import read_rows
from gpuboost.trees.prediction import predict_in_stages
from gpuboost.warning import diverting_warnings


def validate_thoroughly(request: Request, X: Any, splits: Sequence[Split]) -> tuple[list[TestedFold], Best]:
    """Return the folds' whole models, and the last round of the longest with their mean deciding metric."""
    folds = [_validate_fold(request, X, split) for split in splits]
    curves = [each.history["test"][request.stopping.metrics[-1].name] for each in folds]
    return folds, Best(max(map(len, curves)) - 1, math.fsum(each[-1] for each in curves) / len(folds))


def _validate_fold(request: Request, X: Any, split: Split) -> TestedFold:
    kept, held = map(request.data.labels.take, split)
    parameters, seed = request.parameters, request.config.seed
    with ExitStack() as clean_up:
        with diverting_warnings(lambda _: None):  # reading the whole table has given its warnings already
            data = read_some_rows(request.data.task, parameters, X, kept, clean_up)
        fitted = train_thoroughly(make_request(parameters, data, seed), X)
        measuring = replace_outliers(make_request(parameters, data, seed, is_cv=True))
        [backend] = backends = clean_up.enter_context(measuring.open_backends())
        training = place_all_rows(measuring.data, backend)
        # The trainer runs no round and is only given scores to measure, so any cells of the right length will do.
        test = Rows(data.table.take(backend, training.cells, np.zeros(len(held.values), np.intp)), held)
        fold = Fold(training, {"train": training, "test": test})
        [watches] = measuring.start(backends, [fold]).monitor.watches
        for name, rows in fold.measured.items():
            for scores in _score_in_stages(fitted, X, rows.labels, request.config.n_jobs):
                watches[name].write_scores(scores)
                for values, value in watches[name].measure():
                    values.append(value())
    return TestedFold(fitted, {name: watch.history for name, watch in watches.items()}, held, scores)


def _score_in_stages(fitted: Fitted, X: Any, labels: Labels, n_jobs: int | None) -> Iterator[np.ndarray]:
    with diverting_warnings(lambda _: None):  # test rows are expected to have some new categories
        matrix = read_rows(X, fitted.schema, labels.kept_rows)
    model = fitted.model
    start = np.ascontiguousarray(labels.start_scores(model.base_scores).T)
    return predict_in_stages(
        model.predictor, matrix, start, lambda _, scores: np.ascontiguousarray(scores.T), model.trees_per_round, n_jobs
    )
