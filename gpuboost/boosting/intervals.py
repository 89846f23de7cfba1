"""Prediction intervals by split conformal prediction.

Some rows are held out, and a second model learns each row's mean and spread from the others. Its errors on the
held-out rows, in units of the spread, then say how far an interval has to reach.

If the latest rows were held out, their errors are those of a forecast from the end of the training rows. So the second
model is then fitted again to all rows, and new rows lie as far beyond its end as the held-out ones did.

A warm start on a small table continues the second model, and keeps the offsets of the bounds.

With an exposure, the second model learns the rate y / exposure. A Tweedie loss of power p takes the variance of y to
grow as exposure ** p, so the rate's standard deviation is multiplied by exposure ** (p / 2 - 1). Real tables often
depart from that law, so this model, unlike the user's, may also split on the exposure.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.boosting.boosters.base import Fitted, Intervals, TrainingTable
from gpuboost.boosting.defaults import resolve_auto
from gpuboost.boosting.folds import place_all_rows
from gpuboost.boosting.outliers import replace_outliers
from gpuboost.boosting.request import Request, make_request
from gpuboost.boosting.search.calibrating import carry_calibration
from gpuboost.boosting.search.periods import scatter
from gpuboost.boosting.search.standard import search
from gpuboost.boosting.search.trials import Trial
from gpuboost.boosting.training import train, training
from gpuboost.boosting.training_data import TrainingData
from gpuboost.data.binning.binned_table import BinnedTable, bin_on_cuts
from gpuboost.data.binning.continuing import are_same_cuts, cut_at_thresholds
from gpuboost.data.category_pairs import adopt_pairs
from gpuboost.data.dataset import Dataset
from gpuboost.data.elementwise import exp_each, log_each
from gpuboost.data.holdout import Holdout, split_for_stopping
from gpuboost.data.labels import Labels
from gpuboost.data.seen_rows import SeenRows, add_rows, bound_seen_fraction, count_effective_rows, weigh_change
from gpuboost.data.time_order import choose_holdout
from gpuboost.formulas.layouts.records import MISSING_BIN
from gpuboost.formulas.runtime.floats import log
from gpuboost.formulas.runtime.randomness import Purpose, key_for
from gpuboost.objectives.base import Objective, ObjectiveChoice
from gpuboost.objectives.normal import Normal
from gpuboost.parameters.boosting import is_splitter
from gpuboost.trees.forest import Forest

# The second model inherits only what describes the table or the device. The rest was tuned for the user's objective.
_INHERITED = (
    *("max_bin", "categorical_features", "target_statistics", "interaction_constraints", "validation_fraction"),
    *("calendar_parts", "device", "n_jobs", "verbose"),
)
# Every row is weighted by its spread. That leaves the centre of a skewed y below its mean, but steadier, so the
# intervals are narrower. The centre is never shown, and the offsets of the bounds make up for its bias.
_OBJECTIVE = ObjectiveChoice(Normal, option=math.inf, base_score=None, class_weight=None, function=None)
_ENOUGH_ROWS = 2000  # with this many held out, the coverage of 90% intervals varies by under a percentage point
_MOST_FRACTION = 0.25
_ROUNDING = 1e-9
# A warm start with this fraction of the earlier rows makes new intervals. They are hardly wider, and are guaranteed.
_LEAST_REBUILDING_FRACTION = 0.5


def train_with_intervals(fit: Callable[[Request], Fitted], request: Request, defaults: Mapping[str, Any]) -> Fitted:
    """Return the model that `fit` gives, with intervals from a second model that has the `defaults` as parameters."""
    parameters, data, seed = request.parameters, request.data, request.config.seed
    own = {**defaults, **{name: parameters[name] for name in _INHERITED}, "objective": Normal.name}
    own["category_pairs"] = None  # it gets those of the user's model
    earlier = None if data.earlier is None else data.earlier.intervals
    seen = earlier.seen if earlier is not None and earlier.coverage == float(parameters["coverage"]) else None
    if seen is not None and data.labels.n_all_rows < _LEAST_REBUILDING_FRACTION * seen.n_rows:
        return _continue_intervals(fit(request), request, own)
    try:
        holdout, kept, held = _hold_out(request)
    except ValueError:  # too few rows can be held out
        if seen is None:
            raise
        return _continue_intervals(fit(request), request, own)
    fitted = fit(request)
    data = data._replace(table=_share_columns(request, fitted))
    # If the final rows were held out, the rows are taken to be in time order.
    holds_out_last = holdout.record in ("last", "splitter") and kept.given_rows[-1] < held.given_rows[0]
    own["validation_split"] = "last" if holds_out_last else "random"

    def ask_for_model(labels: Labels) -> Request:
        # It will read the text scores of the user's model, so its folds learn none of their own.
        alone = data._replace(labels=labels, evaluations=(), earlier=None, text_learner=None)
        return _ask_for_model(own, alone, seed, fitted.objective)

    own_request = ask_for_model(kept)
    if (started := own_request.config.objective.started) is not None:
        rates, logs = _divide_by_exposures(held)
        held = rates._replace(margins=_make_margins(logs, fitted.objective.parameters[0], started))
    chosen = None
    if holdout.times is not None:  # the rounds must suffice for the model of all rows, so all rows choose them
        whole_request = ask_for_model(data.labels)
        by_time = whole_request.holdout._replace(method=holdout.method, times=holdout.times)
        chosen = search(scatter(whole_request._replace(holdout=by_time)))
    intervals = _fit_intervals(own_request, chosen, held, float(parameters["coverage"]))
    if chosen is not None:
        own_request = whole_request
        whole = train(own_request, chosen)
        assert isinstance(whole.objective, Normal)
        intervals = intervals._replace(model=whole.model, objective=whole.objective)
    assert intervals.seen is not None
    intervals = intervals._replace(seen=_note_rows(seen, data)._replace(optimism=intervals.seen.optimism))
    doubts = (*fitted.doubts, *_list_doubts(held, parameters), *_list_outlier_doubts(request, own_request))
    return fitted._replace(intervals=intervals, doubts=doubts, held_out=fitted.held_out | {"intervals": holdout.record})


def _share_columns(request: Request, fitted: Fitted) -> TrainingTable:
    """Return the table with the derived columns of the user's model, as both models read one matrix.

    Those that have seen the targets of the rows that will set the intervals are left blank.
    """
    table, schema = request.data.table, fitted.schema
    assert isinstance(table, BinnedTable)
    if not set(schema.pairs.values()).issuperset(range(table.schema.width, schema.width)):  # after a thorough fit
        wide = bin_on_cuts(request.data.X, table.rows, schema, fitted.cuts, "cpu", request.config.n_jobs)
        table = replace(wide.with_scores_of(table), home=table.home or table.device)
    if blank := dict.fromkeys(schema.list_fitted(), np.full(table.bins.n_rows, MISSING_BIN, np.uint8)):
        table = table.on_host(keeps_home=True).with_features(table.schema, table.cuts, blank)
    return adopt_pairs(table, schema, fitted.cuts)


def _note_rows(earlier: SeenRows | None, data: TrainingData) -> SeenRows:
    """Return the record for intervals that were made from this table alone. Its count includes the earlier rows.

    In doubt, a row counts as one that has come again. So a table that keeps growing always gets new intervals.
    """
    labels = data.labels if data.table.schema.exposure is None else _divide_by_exposures(data.labels)[0]
    record = add_rows(None, labels)
    if earlier is None:
        return record
    n_new_rows = round(record.n_rows * (1 - bound_seen_fraction(earlier, labels)[1]))
    return record._replace(n_rows=max(record.n_rows, earlier.n_rows + n_new_rows))


def _ask_for_model(parameters: Mapping[str, Any], data: TrainingData, seed: int, first: Objective) -> Request:
    """Return the request for the second model. `first` is the objective of the user's model."""
    if data.table.schema.exposure is None:
        return replace_outliers(make_request(parameters, data, seed, choice=_OBJECTIVE))
    return _ask_for_rates(parameters, data, seed, first.parameters[0])


def _continue_intervals(fitted: Fitted, request: Request, parameters: Mapping[str, Any]) -> Fitted:
    """Return a warm start's model with the earlier intervals, whose second model has gone on with these parameters."""
    data, earlier = request.data._replace(evaluations=()), request.data.earlier
    assert earlier is not None and earlier.intervals is not None
    intervals, method = earlier.intervals, request.parameters["validation_split"]
    held_out = {"intervals": earlier.held_out["intervals"]} if "intervals" in earlier.held_out else {}
    parameters = {**parameters, "validation_split": "random" if is_splitter(method) else method}
    second = earlier._replace(
        booster=parameters["booster"],
        model=intervals.model,
        objective=replace(intervals.objective, parameters=(intervals.objective.parameters[0], _OBJECTIVE.option)),
        learning_rate=resolve_auto(parameters, data._replace(earlier=None))["learning_rate"],
        history=None,
        seen=intervals.seen,
        held_out={"rounds": held_out["intervals"]} if held_out else {},
    )
    with ExitStack() as clean_up:
        data = data._replace(table=_bin_for_trees(request, intervals.model, clean_up), earlier=second)
        own_request = _ask_for_model(parameters, data, request.config.seed, fitted.objective)
        with training(own_request) as (continued, booster):
            rows = place_all_rows(own_request.data, booster.backend)
            before = carry_calibration(second, booster, continued.model, rows)
            earlier_scores = booster.score(booster.make_model(intervals.model.n_rounds), rows.as_unseen())
    assert isinstance(continued.objective, Normal)
    weight, after = _weigh_misses(intervals, rows.labels, earlier_scores), continued.objective.calibration
    intervals = intervals._replace(
        model=continued.model,
        objective=replace(continued.objective, calibration=before + weight * (after - before)),
        floor=intervals.floor if data.labels.values.min() >= 0 else -math.inf,
        seen=continued.seen,
    )
    doubts = (*fitted.doubts, *_list_outlier_doubts(request, own_request))
    return fitted._replace(intervals=intervals, doubts=doubts, held_out=fitted.held_out | held_out)


def _list_outlier_doubts(first: Request, second: Request) -> tuple[str, ...]:
    """Return the second model's warning of outliers, unless the user's model has told of them."""
    return () if first.config.objective.kind.fears_outliers else second.outlier_doubts or ()


def _bin_for_trees(request: Request, forest: Forest, clean_up: ExitStack) -> BinnedTable:
    """Return the table with an edge at each of these trees' thresholds. The user's model must not see those edges."""
    X, table = request.data.X, request.data.table
    assert isinstance(table, BinnedTable)
    cuts = cut_at_thresholds(table.schema, table.cuts, forest.nodes)
    if isinstance(X, Dataset) or all(map(are_same_cuts, cuts, table.cuts)):  # a Dataset has the earlier fit's bins
        return table
    finer = bin_on_cuts(X, table.rows, table.schema, cuts, table.device, request.config.n_jobs)
    clean_up.callback(finer.release)
    return finer.with_scores_of(table)


def _weigh_misses(intervals: Intervals, labels: Labels, scores: np.ndarray) -> float:
    """Return how much say these rows get in the width, by how far the earlier intervals miss their coverage of them.

    A few rows of a skewed y often have far smaller errors than the rest, but the count of misses has a known variance.
    """
    assert intervals.coverage is not None
    coverage, (low, high) = intervals.coverage, intervals.find_bounds(scores.T).T
    found = labels.mean_of(((low <= labels.values) & (labels.values <= high)).astype(np.float64))
    standard_error = math.sqrt(coverage * (1 - coverage) / count_effective_rows(labels))
    return weigh_change(intervals.seen, labels, found - coverage, standard_error)


def scale_to_exposures(intervals: Intervals, power: float, exposures: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the bounds of rows with these exposures, from their raw scores under the intervals' model of rates."""
    logs = log_each(np.where(exposures > 0, exposures, 1.0))
    return intervals.find_bounds(scores + _make_margins(logs, power, intervals.objective)) * exposures[:, None]


def _make_margins(logs: np.ndarray, power: float, normal: Objective) -> np.ndarray:
    """Return the margins by which the logs of the exposures change the mean and the spread of a rate."""
    return logs[:, None] * [0.0, normal.parameters[0] * (power / 2 - 1)]


def _divide_by_exposures(labels: Labels) -> tuple[Labels, np.ndarray]:
    """Return labels whose values are rates, and the logs of the exposures, which were the margins."""
    assert labels.margins is not None
    logs = labels.margins[:, 0]
    return labels._replace(values=labels.values / exp_each(logs), margins=None), logs


def _ask_for_rates(parameters: Mapping[str, Any], data: TrainingData, seed: int, power: float) -> Request:
    """Return the request for a second model that learns y / exposure."""
    assert isinstance(data.table, BinnedTable)
    table = replace(data.table, schema=replace(data.table.schema, exposure=None))
    rates, logs = _divide_by_exposures(data.labels)
    request = replace_outliers(
        make_request(parameters, data._replace(table=table, labels=rates), seed, choice=_OBJECTIVE)
    )
    rates, choice, precisions = request.data.labels, request.config.objective, exp_each((2 - power) * logs)
    # The margins are in the objective's unit, so all folds must share one objective, which is started here.
    started = Normal.start(choice, rates._replace(weights=rates.small_weights * precisions))
    # A row of the mean precision starts with the spread of all rows, whatever the unit of the exposure.
    spread = started.parameters[0] * log(rates.mean_of(precisions)) / 2
    started = replace(started, base_scores=np.array([started.base_scores[0], spread]))
    started = started if data.earlier is None else started.continuing(data.earlier.objective)
    data = request.data._replace(labels=rates._replace(margins=_make_margins(logs, power, started)))
    # One claim in a few days is an extreme rate, but it is no mistake to warn of.
    return make_request(parameters, data, seed, choice=choice._replace(started=started))._replace(outlier_doubts=())


def _hold_out(request: Request) -> tuple[Holdout, Labels, Labels]:
    """Return how rows are held out, and the labels of those that train the second model and that set the width."""
    parameters, table, labels = request.parameters, request.data.table, request.data.labels
    coverage, seed = parameters["coverage"], key_for(request.config.seed, Purpose.INTERVALS)
    if labels.n_outputs > 1:
        raise ValueError(f"coverage needs y to be one column, but it has {labels.n_outputs}.")
    n_needed = math.ceil(coverage / (1 - coverage) - _ROUNDING)
    fraction = max(parameters["validation_fraction"], min(_ENOUGH_ROWS / labels.n_all_rows, _MOST_FRACTION))
    n_held = round(fraction * labels.n_all_rows)
    if n_held >= n_needed or is_splitter(parameters["validation_split"]):
        holdout = choose_holdout(Holdout(request.holdout.method, fraction), table, labels)
        labels = table.mark_duplicates(labels)
        split = split_for_stopping(labels, holdout, seed)
        if len(split[1]) < n_needed and request.holdout.method == "auto":  # too few groups begin late
            holdout = Holdout("random", fraction)
            split = split_for_stopping(labels, holdout, seed)
        if (n_held := len(split[1])) >= n_needed:
            return holdout, labels.take(split[0]), labels.take(split[1])
    raise ValueError(
        f"coverage={coverage} needs at least {n_needed:,} held-out rows, but there are {n_held:,}. Lower coverage, "
        f"give more rows, or {_advise_holding_more(parameters)}."
    )


def _advise_holding_more(parameters: Mapping[str, Any]) -> str:
    has_splitter = is_splitter(parameters["validation_split"])
    return "have the splitter hold out more" if has_splitter else "raise validation_fraction"


def _fit_intervals(request: Request, chosen: Trial | None, held: Labels, coverage: float) -> Intervals:
    """Return the intervals. Their model searches for its own setting and rounds, unless those are `chosen`."""
    data = request.data
    chosen = None if chosen is None else chosen._replace(trees=())  # their splits have seen the held-out rows
    with training(request, chosen) as (fitted, booster):
        objective = fitted.objective
        assert isinstance(objective, Normal)

        def find_errors(labels: Labels) -> np.ndarray:
            rows = place_all_rows(data._replace(labels=labels), booster.backend)
            scores = booster.score(fitted.model, rows.as_unseen())
            return (labels.values - scores[0]) / objective.find_deviations(scores[1])

        # The training rows choose how lopsided the intervals are, and the held-out rows alone how wide.
        low, high = _find_shortest_span(find_errors(data.labels), coverage)
        errors = find_errors(held)
    weights = held.small_weights  # they are scaled so that their sum cannot overflow
    margin = _find_conformal_quantile(np.maximum(low - errors, errors - high), weights, coverage)
    floor = 0.0 if min(data.labels.values.min(), held.values.min()) >= 0 else -math.inf
    return Intervals(fitted.model, objective, low - margin, high + margin, floor, coverage, fitted.seen)


def _find_shortest_span(values: np.ndarray, fraction: float) -> tuple[float, float]:
    """Return the ends of the shortest range that holds this fraction of the values."""
    values = np.sort(values)
    n_gaps = max(math.ceil(fraction * len(values)) - 1, 0)
    first = int(np.argmin(values[n_gaps:] - values[: len(values) - n_gaps]))
    return float(values[first]), float(values[first + n_gaps])


def _find_conformal_quantile(values: np.ndarray, weights: np.ndarray, coverage: float) -> float:
    """Return a weighted quantile. With n equal weights, it is the value of rank ceil((n + 1) * coverage)."""
    order = np.argsort(values, kind="stable")
    through = np.cumsum(weights[order])
    needed = through[-1] * ((len(values) + 1) * coverage - _ROUNDING) / len(values)
    return float(values[order[min(np.searchsorted(through, needed), len(values) - 1)]])


def _list_doubts(held: Labels, parameters: Mapping[str, Any]) -> tuple[str, ...]:
    n_groups, coverage = len(np.unique(held.list_holdout_keys())), float(parameters["coverage"])
    if held.groups is None or (n_groups + 1) * (1 - coverage) >= 1 - _ROUNDING:
        return ()
    return (
        f"Only {n_groups} group(s) are held out to set the intervals, so their coverage of new groups may be far from "
        f"{coverage}. Give more groups, or {_advise_holding_more(parameters)}.",
    )
