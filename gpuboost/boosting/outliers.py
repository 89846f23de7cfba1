"""Replacing the gross outliers of y, for a loss that a few of them would ruin.

A value is replaced only if it passes three tests. Each is run only if the one before leaves some row in doubt.

1. It lies far outside the range of the other values.
2. X does not tell which rows have values of its size.
3. Its error, under a small model of the other rows, is too large for the tail of that model's errors. Trees cannot
   extrapolate, so if its prediction is among the most extreme, it must also be too large for the tail of y itself.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.boosting.boosters.base import Rows
from gpuboost.boosting.boosters.sampling import choose_features, leave_out
from gpuboost.boosting.config import Config
from gpuboost.boosting.folds import Fold
from gpuboost.boosting.request import Request
from gpuboost.boosting.training_data import Evaluation, TrainingData
from gpuboost.data.labels import Labels
from gpuboost.data.tails import count_suspects, find_fence, sample_rows, sample_varying_rows, shrink_gross_errors
from gpuboost.formulas.layouts.workspace import Rules
from gpuboost.objectives.base import ObjectiveChoice
from gpuboost.objectives.regression import SquaredError
from gpuboost.trees.grower import Shape

_FAR_SPANS = 0.25  # a value is far if it lies outside the ordinary range by this fraction of the range's length
_LEAST_CLUSTER_ROWS = 3  # a tree can set one or two rows apart by chance
_LEAST_FAR_FRACTION = 0.2  # X explains a far row if it predicts that this fraction of such rows is far
_FALSE_DISCOVERY_RATE = 0.05  # it is low, as replacing a real value biases the mean
_EXTREME_FRACTION = 0.05  # of the predictions at each end. On a small table, two leaves' worth count as extreme
_DEPTH, _ROUNDS, _RATE, _LEAF_ROWS = 6, 12, 0.4, 10

Range = tuple[float, float]


def replace_outliers(request: Request) -> Request:
    """Return the request with the gross outliers of all its tables replaced, and with a warning if there were any."""
    if request.outlier_doubts is not None or not request.config.objective.kind.fears_outliers:
        return request
    data, doubts = request.run_where_it_fits(_replace_in_all_tables)
    return request._replace(data=data, outlier_doubts=doubts)


def _replace_in_all_tables(request: Request) -> tuple[TrainingData, tuple[str, ...]]:
    data = request.data
    given = [data.labels, *(each.labels for each in data.evaluations)]
    ordinary = _find_ordinary_range(data.labels)
    if not any(_count(each, _mark_far(each, ordinary)) for each in given):
        return data, ()
    with ExitStack() as clean_up:
        [backend] = clean_up.enter_context(request.open_backends())
        fold = request.make_whole_fold(backend, clean_up)
        tables = [fold.training, *(fold.measured[f"validation_{index}"] for index in range(len(data.evaluations)))]
        ordinary = _widen_to_clusters(request, fold.training, ordinary)
        if not any(_count(each, _mark_far(each, ordinary)) for each in given):
            return data, ()
        predictions = _predict_ordinary_values(request, backend, tables, ordinary)
    moderate = _find_moderate_range(data.labels, predictions[0])
    replaced = [_replace_in_table(each, own, ordinary, moderate) for each, own in zip(given, predictions, strict=True)]
    evaluations = [Evaluation(each.X, own) for each, own in zip(data.evaluations, replaced[1:], strict=True)]
    return data._replace(labels=replaced[0], evaluations=evaluations), _list_doubts(given, replaced)


def _less_margins(labels: Labels) -> np.ndarray:
    return labels.values if labels.margins is None else labels.values - labels.margins[:, 0]


def _count(labels: Labels, flags: np.ndarray) -> int:
    return int(sum(labels.row_partition.gather(np.count_nonzero(flags))))


def _find_ordinary_range(labels: Labels) -> Range:
    """Return the range of y without the rows at each end that could be outliers."""
    values = _less_margins(labels)
    varying, sample = sample_varying_rows(labels, values), np.sort(sample_rows(labels, values))
    n_suspects = count_suspects(len(varying))
    inner = np.append(varying[n_suspects : len(varying) - n_suspects], sample[len(sample) // 2])
    return float(inner.min()), float(inner.max())


def _mark_far(labels: Labels, ordinary: Range) -> np.ndarray:
    (low, high), values = ordinary, _less_margins(labels)
    reach = _FAR_SPANS * (high - low)
    return (values < low - reach) | (values > high + reach)


def _widen_to_clusters(request: Request, rows: Rows, ordinary: Range) -> Range:
    """Return the range widened to the far values that X explains. One tree learns which rows are far.

    A split that sets k far rows apart gains k, so the tree keeps only those that set a cluster apart. The range leaves
    out the most extreme rows of the clusters, as an outlier may lie among them.
    """
    labels, are_far = rows.labels, _mark_far(rows.labels, ordinary)
    if _count(labels, are_far) < _LEAST_CLUSTER_ROWS:
        return ordinary
    config, n_rounds = _configure(request, request.config.rules.min_rows), 1
    config = replace(config, learning_rate=1.0, gamma=_LEAST_CLUSTER_ROWS - 0.5)
    if config.booster == "gblinear":  # it has no splits to prune, and needs several rounds to converge
        config, n_rounds = replace(config, rules=config.rules._replace(reg_alpha=_LEAST_CLUSTER_ROWS - 1.0)), _ROUNDS
    flags = _with_target(rows, are_far.astype(np.float64))
    [fractions] = _fit_and_predict(request._replace(config=config), n_rounds, flags, [flags])
    own = _less_margins(labels)[are_far & (fractions >= _LEAST_FAR_FRACTION)]
    explained = np.sort(np.concatenate(labels.row_partition.gather(own)))
    if len(explained) < _LEAST_CLUSTER_ROWS:
        return ordinary
    lowest, highest = float(explained[_LEAST_CLUSTER_ROWS - 1]), float(explained[-_LEAST_CLUSTER_ROWS])
    return min(ordinary[0], lowest), max(ordinary[1], highest)


def _predict_ordinary_values(
    request: Request, backend: Backend, tables: Sequence[Rows], ordinary: Range
) -> list[np.ndarray]:
    """Return each table's predictions, less any margins, by a model of the training rows that are not far."""
    cells, labels, _ = tables[0].as_unseen()
    near = np.flatnonzero(~_mark_far(labels, ordinary))
    training = Rows(request.data.table.take(backend, cells, near), labels.take(near))
    training, *measured = (_with_target(each, _less_margins(each.labels)) for each in (training, *tables))
    request = request._replace(config=_configure(request, _LEAF_ROWS))
    return _fit_and_predict(request, _ROUNDS, training, measured)


def _with_target(rows: Rows, values: np.ndarray) -> Rows:
    return Rows(rows.as_unseen().cells, rows.labels._replace(values=values, weights=None, margins=None))


def _configure(request: Request, leaf_rows: float) -> Config:
    """Return the settings of a small model. They do not depend on the fit's rounds, so a warm start finds the same."""
    config, schema, fractions = request.config, request.data.table.schema, (1.0, 1.0, 1.0)
    return replace(
        config,
        booster="gblinear" if config.booster == "gblinear" else "gbtree",
        objective=ObjectiveChoice(SquaredError, None, None, None, None),
        learning_rate=_RATE,
        rules=Rules(reg_lambda=0.0, reg_alpha=0.0, max_delta_step=0.0, min_hessian=0.0, min_rows=float(leaf_rows)),
        features=leave_out(choose_features(schema, fractions, None, None), fractions, [*schema.pairs.values()]),
        pairs=(),
        counts_categories=False,
        shape=Shape(_DEPTH),
        gamma=0.0,
        subsample=1.0,
        gradient_rates=None,
        column_fractions=fractions,
        has_vector_leaves=False,
    )


def _fit_and_predict(request: Request, n_rounds: int, training: Rows, tables: Sequence[Rows]) -> list[np.ndarray]:
    request = request._replace(data=request.data._replace(earlier=None), stopping=request.stopping.fixed_at(n_rounds))
    with request.open_backends() as backends:
        with request.start(backends, [Fold(training, {})]) as trainer:
            for _ in trainer:
                pass
        [booster] = trainer.boosters
        model = booster.make_model(n_rounds)
        return [booster.score(model, each)[0] for each in tables]


def _find_moderate_range(labels: Labels, predictions: np.ndarray) -> Range:
    """Return the range of the training rows' predictions, without the extreme ones at each end."""
    sample = np.sort(sample_rows(labels, predictions))
    n_extreme = min(max(int(_EXTREME_FRACTION * len(sample)), 2 * _LEAF_ROWS), len(sample) // 2)
    return float(sample[n_extreme]), float(sample[-1 - n_extreme])


def _mark_tail_of_y(labels: Labels, predictions: np.ndarray, moderate: Range) -> np.ndarray:
    """Mark the rows that lie beyond an extreme prediction, but no further out than the tail of y makes plausible."""
    (low, high), values = moderate, _less_margins(labels)
    sample = np.sort(sample_rows(labels, values))
    distances = np.abs(values - sample[len(sample) // 2])
    are_beyond = np.where(values > predictions, predictions >= high, predictions <= low)
    return are_beyond & (distances <= find_fence(sample_varying_rows(labels, distances), _FALSE_DISCOVERY_RATE))


def _replace_in_table(labels: Labels, predictions: np.ndarray, ordinary: Range, moderate: Range) -> Labels:
    """Move the gross outliers towards their predictions. Each table has its own fence, so a drift is left as it is."""
    errors = _less_margins(labels) - predictions
    fence = find_fence(sample_varying_rows(labels, np.abs(errors)), _FALSE_DISCOVERY_RATE)
    are_gross = _mark_far(labels, ordinary) & (np.abs(errors) > fence) & ~_mark_tail_of_y(labels, predictions, moderate)
    means = predictions if labels.margins is None else predictions + labels.margins[:, 0]
    return labels._replace(values=np.where(are_gross, means + shrink_gross_errors(errors, fence), labels.values))


def _list_doubts(given: Sequence[Labels], replaced: Sequence[Labels]) -> tuple[str, ...]:
    names = ["y", *(f"the y of eval_set[{index}]" for index in range(len(given) - 1))]
    doubts = []
    for name, old, new in zip(names, given, replaced, strict=True):
        are_changed = old.values != new.values
        if n_changed := _count(old, are_changed):
            least, greatest = old.row_partition.extremes(old.values[are_changed])
            values = f"{least:g}" if least == greatest else f"from {least:g} to {greatest:g}"
            doubts.append(
                f"{n_changed:,} value(s) of {name} ({values}) lie far from the others, and X does not explain them. "
                "They would ruin the standard deviations, so the model that learns those used values near its own "
                "predictions in their place. If they are mistakes, correct them. If they are real and must count in "
                'the mean, use another objective than "normal", with coverage for the intervals.'
            )
    return tuple(doubts)
