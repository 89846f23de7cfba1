"""`effort="thorough"`: try many settings, and fit either a blend of those that help or the best one."""

from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from gpuboost.boosting.booster import Fitted, Member
from gpuboost.boosting.folds import place_all_rows
from gpuboost.boosting.progress import SharedBar
from gpuboost.boosting.request import Request, make_request
from gpuboost.boosting.search.blending import blend_forests, choose_weights, mix, widen
from gpuboost.boosting.search.thorough import Entry, ThoroughSearch
from gpuboost.boosting.search.variants import VARIANTS
from gpuboost.boosting.training import train, training
from gpuboost.objectives.user_metrics import ObjectiveChange

_LAST_STEP = len(VARIANTS)  # the progress bar has a step for each variant, and then this one for the fit to all rows


def train_thoroughly(request: Request, X: Any) -> Fitted:
    request = request.with_copies_keyed()
    # A metric decides between the settings even if the rounds are given, as it does in a cross-validation.
    judging = make_request(request.parameters, request.data, request.config.seed, is_cv=True)
    with ExitStack() as clean_up:
        search = ThoroughSearch(judging, clean_up)
        if not search.has_rows:
            return train(request)
        bar = clean_up.enter_context(closing(SharedBar(_LAST_STEP + 1, bool(request.parameters["verbose"]))))
        entries = search.try_variants(request, X, bar)
        bar.set_title(f"Fitting all rows on {request.config.device}")
        fitted = _fit_blend(entries, search, bar) if _may_blend(request) else _fit_best(entries, search, bar)
        bar.move_to(_LAST_STEP + 1)
    return fitted._replace(doubts=tuple(dict.fromkeys((*search.doubts, *fitted.doubts))))


def _may_blend(request: Request) -> bool:
    """Whether the model may be a blend, which has no single sequence of rounds that a user could count or stop."""
    stopping = request.stopping
    follows_rounds = not stopping.is_automatic or request.has_given_patience or request.data.evaluations
    # DART's weights, and the loss of a custom objective, can only be worked out round by round.
    is_stepwise = request.config.booster == "dart" or isinstance(stopping.metrics[-1], ObjectiveChange)
    return not (follows_rounds or is_stepwise or request.callbacks)


def _fit_best(entries: list[Entry], search: ThoroughSearch, bar: SharedBar) -> Fitted:
    request, trial, is_wide = min(entries, key=lambda entry: entry.trial.loss)
    has_found_rounds = request.stopping.is_automatic and not (request.has_given_patience or search.follows_eval_set)
    fitted = train(request._replace(show_progress=bar.follow(_LAST_STEP, 1)), trial if has_found_rounds else None)
    return fitted._replace(members=(Member(1.0, fitted.model.n_rounds, is_wide, trial.setting),))


def _fit_blend(entries: list[Entry], search: ThoroughSearch, bar: SharedBar) -> Fitted:
    entries = sorted(entries, key=lambda entry: entry.has_generated_columns)  # so the last table is the widest
    scores = [entry.trial.scores for entry in entries]
    with search.open_judge() as judge:
        all_weights = choose_weights(scores, lambda mixed: judge.stopping.as_loss(judge.monitor.judge_scores(mixed)))
        calibration = None if entries[0].trial.calibration is None else judge.calibrate(mix(scores, all_weights))
    chosen, weights = [entries[each] for each in np.flatnonzero(all_weights)], all_weights[all_weights > 0].tolist()
    requests = [
        entry.request._replace(
            parameters={**entry.request.parameters, "balance_total": False},  # the blend is balanced as a whole
            stopping=entry.request.stopping._replace(has_named_metrics=False),
            show_progress=bar.follow(_LAST_STEP + position / len(chosen), 1 / len(chosen)),
        )
        for position, entry in enumerate(chosen)
    ]
    data, heaviest = chosen[-1].request.data, chosen[np.argmax(weights)]
    forests = [
        widen(train(request, entry.trial).model, request.data.table.schema.width, data.table.schema)
        for request, entry in zip(requests[:-1], chosen, strict=False)
    ]
    with training(requests[-1], chosen[-1].trial) as (fitted, booster):
        model, rows = blend_forests([*forests, fitted.model], weights), place_all_rows(data, booster.backend)
        if fitted.objective.calibrated_on == "training":
            calibration = booster.objective.calibrate(rows.labels, booster.score(model, rows))
        model = booster.balance_total(model, rows) if heaviest.request.config.balances_total else model
    members = [
        Member(weight, entry.trial.n_rounds, entry.has_generated_columns, entry.trial.setting)
        for entry, weight in zip(chosen, weights, strict=True)
    ]
    fitted = heaviest.trial._replace(calibration=calibration).annotate(fitted)
    return fitted._replace(model=model, members=tuple(members), learning_rate=heaviest.request.config.learning_rate)
