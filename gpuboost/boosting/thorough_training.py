"""`effort="thorough"`: try members that see different columns, and fit a blend of those that help, or the best."""

from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.boosting.boosters.base import Booster, Fitted, History, Member, Rows
from gpuboost.boosting.folds import place_all_rows
from gpuboost.boosting.monitoring import CallbackRelay, Round, copy_history, keep_numbers
from gpuboost.boosting.outliers import replace_outliers
from gpuboost.boosting.progress import SharedBar
from gpuboost.boosting.request import Request, make_request
from gpuboost.boosting.search.blending import blend_fits, choose_weights, mix
from gpuboost.boosting.search.calibrating import note_optimism
from gpuboost.boosting.search.thorough import Entry, ThoroughSearch
from gpuboost.boosting.search.variants import VARIANTS
from gpuboost.boosting.training import train, training
from gpuboost.objectives.user_metrics import ObjectiveChange

# The progress bar has a stage for each member, and then this one for the fit to all rows.
_LAST_STAGE = len(VARIANTS) + 1


def train_thoroughly(request: Request, X: Any) -> Fitted:
    request = replace_outliers(request).with_duplicates_marked()
    # A metric decides between the settings even if the rounds are given, as it does in a cross-validation.
    searching = make_request(request.parameters, request.data, request.config.seed, is_cv=True)
    with ExitStack() as clean_up:
        search = ThoroughSearch(searching, clean_up)
        if not search.has_rows:
            return train(request)
        bar = clean_up.enter_context(closing(SharedBar(_LAST_STAGE + 1, bool(request.parameters["verbose"]))))
        entries = search.try_variants(request, X, bar)
        bar.set_title(f"Fitting all rows on {request.config.device}")
        fitted = _fit_blend(entries, search, bar) if _may_blend(request) else _fit_best(entries, search, bar)
        bar.move_to(_LAST_STAGE + 1)
    held_out = fitted.held_out if search.uses_eval_set else {"rounds": search.holdout.record} | fitted.held_out
    doubts = (*(request.outlier_doubts or ()), *search.doubts, *fitted.doubts)
    return fitted._replace(doubts=tuple(dict.fromkeys(doubts)), held_out=held_out)


def _may_blend(request: Request) -> bool:
    """Whether the model may be a blend. Given rounds, early stopping and `eval_set` all refer to a single model."""
    stopping = request.stopping
    refers_to_rounds = not stopping.is_automatic or request.has_given_patience or request.data.evaluations
    # DART's weights belong to one sequence of rounds. A custom objective's loss is estimated from its gradients
    # along such a sequence, so it cannot be measured for mixed scores.
    needs_rounds = request.config.booster == "dart" or isinstance(stopping.metrics[-1], ObjectiveChange)
    return not (refers_to_rounds or needs_rounds)


def _fit_best(entries: list[Entry], search: ThoroughSearch, bar: SharedBar) -> Fitted:
    best = min(entries, key=lambda entry: entry.trial.loss)
    request = best.request
    has_found_rounds = request.stopping.is_automatic and not (request.has_given_patience or search.uses_eval_set)
    trial = (search.check_rounds(best) if has_found_rounds else best).trial
    fitted = train(request._replace(show_progress=bar.make_part(_LAST_STAGE, 1)), trial if has_found_rounds else None)
    return fitted._replace(members=(Member(1.0, fitted.model.n_rounds, best.columns, trial.setting),))


def _fit_blend(entries: list[Entry], search: ThoroughSearch, bar: SharedBar) -> Fitted:
    scores = [entry.trial.scores for entry in entries]
    with search.open_evaluator() as evaluator:
        as_loss, measure = evaluator.stopping.as_loss, evaluator.monitor.measure_scores
        all_weights = choose_weights(scores, lambda mixed: as_loss(measure(mixed)))
    chosen = [search.check_rounds(entries[each]) for each in np.flatnonzero(all_weights)]
    weights, calibration = all_weights[all_weights > 0].tolist(), None
    if chosen[0].trial.calibration is not None:
        with search.open_evaluator() as evaluator:
            calibration = evaluator.calibrate(mix([entry.trial.scores for entry in chosen], np.array(weights)))
    relay, fits, sums = CallbackRelay(chosen[0].request.callbacks), [], []
    balances_total = chosen[0].request.config.balances_total

    def show_round(finished: Round) -> bool:  # the callbacks see the members, one after another, as a single fit
        return relay.show(Round(relay.last_iteration + 1, copy_history(finished.evals_result, start=-1)))

    for position, (request, trial, *_) in enumerate(chosen):
        request = request._replace(
            parameters={**request.parameters, "balance_total": False},  # the blend is balanced as a whole
            stopping=request.stopping if request.callbacks else request.stopping._replace(has_named_metrics=False),
            callbacks=[show_round],
            show_progress=bar.make_part(_LAST_STAGE + position / len(chosen), 1 / len(chosen)),
        )
        with training(request, trial) as (fitted, booster):
            fits.append(fitted)
            rows = place_all_rows(request.data, booster.backend)
            if fitted.objective.calibrated_on or balances_total:
                sums.append([booster.score(fitted.model, rows) - fitted.model.base_scores[:, None]])
            if relay.has_stopped:  # the member that was cut short counts only as far as it got
                weights = [*weights[:position], weights[position] * fitted.model.n_rounds / trial.n_rounds]
                weights = [weight / sum(weights) for weight in weights]
                if calibration is not None:
                    calibration = _calibrate_stopped_blend(search, chosen[: len(fits)], weights, fitted.model.n_rounds)
            if len(fits) == len(weights):
                fitted = _join(chosen, fits, weights)
                blended = mix(sums, np.array(weights))[0] + fitted.model.base_scores[:, None] if sums else None
                fitted = _finish(fitted, booster, rows, blended, calibration, balances_total)
                break
    return fitted._replace(history=_list_added(relay.shown_history, fitted.history or {}) or None)


def _calibrate_stopped_blend(
    search: ThoroughSearch, entries: list[Entry], weights: list[float], n_last_rounds: int
) -> np.ndarray:
    """Return the calibration of a blend whose last member got only as far as `n_last_rounds`."""
    scores = [*(entry.trial.scores for entry in entries[:-1]), search.score_held_rows(entries[-1], n_last_rounds)]
    with search.open_evaluator() as evaluator:
        return evaluator.calibrate(mix(scores, np.array(weights)))


def _join(entries: list[Entry], fits: list[Fitted], weights: list[float]) -> Fitted:
    """Return the blend. `fits[i]` is the fit of `entries[i]`. There are fewer fits if a callback stopped the blend."""
    heaviest = entries[np.argmax(weights)]
    members = [
        Member(weight, fit.model.n_rounds, entry.columns, entry.trial.setting)
        for entry, fit, weight in zip(entries, fits, weights, strict=False)
    ]
    fitted = heaviest.trial.annotate(blend_fits(fits, weights))
    return fitted._replace(members=tuple(members), learning_rate=heaviest.request.config.learning_rate)


def _finish(
    fitted: Fitted, booster: Booster, rows: Rows, scores: Any, calibration: np.ndarray | None, balances_total: bool
) -> Fitted:
    """Return the blend with its calibration and its final base scores. `scores` are those of its training rows."""
    if fitted.objective.calibrated_on == "training":
        calibration = booster.objective.calibrate(rows.labels, scores)
    if calibration is not None:
        fitted = fitted._replace(objective=replace(fitted.objective, calibration=calibration))
    finished = booster.finish(fitted, rows, balances_total, scores)
    if fitted.objective.calibrated_on != "held-out":
        return finished
    shifts = finished.model.base_scores - fitted.model.base_scores
    return note_optimism(booster, finished, rows.labels, scores + shifts[:, None])


def _list_added(shown: History, measured: History) -> History:
    """Return the lists that callbacks added to the history. The members' own metrics do not describe the blend."""
    added = {
        table: {name: values for name, values in by_metric.items() if name not in measured.get(table, ())}
        for table, by_metric in keep_numbers(shown).items()
    }
    return {table: by_metric for table, by_metric in added.items() if by_metric}
