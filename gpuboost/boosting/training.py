"""A standard fit from top to bottom: choose the rounds on held-out rows if need be, and then boost."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from gpuboost.boosting.boosters.base import Booster, Fitted, Member, Rows
from gpuboost.boosting.folds import Fold, make_split_folds
from gpuboost.boosting.monitoring import merge_histories
from gpuboost.boosting.outliers import replace_outliers
from gpuboost.boosting.request import Request
from gpuboost.boosting.search.calibrating import calibrate, note_optimism
from gpuboost.boosting.search.categories import list_pairable_columns
from gpuboost.boosting.search.held_out import adapt_metrics, find_judge
from gpuboost.boosting.search.periods import (
    adds_one_time,
    scatters_times,
    search_by_time,
    step_towards_one_time,
    try_scattered_times,
)
from gpuboost.boosting.search.standard import choose_setting, search
from gpuboost.boosting.search.trials import Trial
from gpuboost.data.holdout import split_for_stopping
from gpuboost.data.target_statistics import list_crowded_columns


def train(request: Request, found: Trial | None = None) -> Fitted:
    request = replace_outliers(request)
    fitted = _train_once(request, found)
    has_stopped_by_time = request.has_given_patience and isinstance(fitted.held_out.get("rounds"), int)
    if has_stopped_by_time and fitted.model.n_rounds > request.data.n_earlier_rounds:
        fitted = _add_latest_rows(request, fitted)
    # No parameters would give the model of a warm start in a single fit.
    return fitted if request.data.earlier is None else fitted._replace(members=())


def _train_once(request: Request, found: Trial | None) -> Fitted:
    with training(request, found) as (fitted, _):
        return fitted


def _add_latest_rows(request: Request, stopped: Fitted) -> Fitted:
    """Boost the rounds that early stopping kept again on all rows, as a forecast depends most on the latest ones."""
    setting = stopped.members[0].settings if stopped.members else {}
    calibration = stopped.objective.calibration if stopped.objective.calibrated_on == "held-out" else None
    request = request._replace(callbacks=(), stopping=request.stopping._replace(has_named_metrics=False))
    whole = _train_once(request, Trial(setting, stopped.model.n_rounds, calibration=calibration))
    return stopped._replace(model=whole.model, schema=whole.schema, objective=whole.objective, seen=whole.seen)


@contextmanager
def training(request: Request, found: Trial | None = None) -> Iterator[tuple[Fitted, Booster]]:
    """Fit a model, and yield it with its booster, which can score other rows until the block ends.

    `found` is the winner of a search that the caller has already run.
    """
    request = replace_outliers(request)
    needs_judge = found is None and request.stopping.patience is not None
    judge, doubts = find_judge(request) if needs_judge else (None, ())
    holds_out = needs_judge and judge is None
    given_holdout, earlier, held_out = request.holdout, request.data.earlier, {}
    if holds_out and not request.has_given_patience and earlier is not None and adds_one_time(request):
        found, holds_out = step_towards_one_time(request), False
        held_out = {use: how for use, how in earlier.held_out.items() if use != "intervals"}
    request = _choose_rows_for_rounds(request) if holds_out else request
    if (holds_out and request.holdout.method == "random") or _may_use_target_statistics(request):
        request = request.with_duplicates_marked()
    if holds_out and not request.has_given_patience:
        found = search_by_time(request) if scatters_times(request) else search(request)
    asked = request._replace(holdout=given_holdout)
    if found is not None:
        request = found.prepare_final_fit(request)
    with ExitStack() as clean_up:
        backends = clean_up.enter_context(request.open_backends())
        if holds_out and found is None:  # the user's early stopping, with no eval_set
            split = split_for_stopping(request.data.labels, request.holdout, request.config.seed)
            stopping, doubts = adapt_metrics(request, split)
            request = request._replace(stopping=stopping)
            # This fold's model is the result, and earlier trees must keep the text scores that they were grown on.
            data = request.data if earlier is None else request.data._replace(text_learner=None)
            [fold] = make_split_folds(data, backends, [split], "validation")
        else:
            fold = request.make_whole_fold(backends[0], clean_up, judge)
        setting = choose_setting(request, fold) if request.stopping.is_automatic else None
        request = request.with_setting(setting) if setting else request
        if holds_out and found is None and scatters_times(request):
            n_least = request.run_where_it_fits(lambda own: try_scattered_times(own, {})).n_rounds
            request = request._replace(stopping=request.stopping._replace(least_rounds=n_least))
        trainer = request.start(backends, [fold], found.trees if found else ())
        request.boost(trainer, "Refitting the leaves" if request.config.shape.is_given else "Boosting")
        best, monitor = trainer.monitor.stopper.best, trainer.monitor
        n_rounds = trainer.n_rounds if best is None else best.iteration + 1
        [fitted] = trainer.make_fitted(n_rounds)
        fitted = fitted._replace(
            history=merge_histories(monitor.history, monitor.shown_history) or None,
            best=best,
            doubts=(*doubts, *trainer.list_doubts()),
            members=() if setting is None else (Member(1.0, n_rounds, "", setting),),
            held_out={"rounds": request.holdout.record} if holds_out else held_out,
        )
        fitted = fitted if found is None else found.annotate(fitted)
        [booster] = trainer.boosters
        if fitted.objective.calibrated_on == "held-out":
            # A trial's calibration does not suit a fit that a callback has cut short, nor one whose earlier trees may
            # have trained on the held-out rows.
            if found is None or found.n_rounds != n_rounds or earlier is not None:
                asked = asked.with_setting(found.setting if found else setting or {})
                fitted = calibrate(asked, booster, fitted, fold.training, _find_unseen_table(asked, fold))
            fitted = note_optimism(booster, fitted, fold.training.labels, booster.score(fitted.model, fold.training))
        yield fitted._replace(doubts=(*(request.outlier_doubts or ()), *fitted.doubts)), booster


def _find_unseen_table(request: Request, fold: Fold) -> Rows | None:
    """Return the table that chose the rounds or would have, unless it is held out from the rows of a warm start."""
    if fold.judge == "validation":
        return fold.judged if request.data.earlier is None else None
    if fold.judge is not None:
        return fold.judged
    judge, _ = find_judge(request)
    return None if judge is None else list(fold.measured.values())[judge]


def _choose_rows_for_rounds(request: Request) -> Request:
    """Decide "auto". What is new to a warm start is in its latest rows, so without those it would add no round."""
    if request.data.earlier is not None and request.holdout.method == "auto":
        return request._replace(holdout=request.holdout._replace(method="random"))
    return request.with_holdout_chosen()


def _may_use_target_statistics(request: Request) -> bool:
    table, config = request.data.table, request.config
    may_have_pairs = config.pairs or (request.stopping.is_automatic and list_pairable_columns(request))
    is_crowded = may_have_pairs or list_crowded_columns(table.cuts, table.schema.is_categorical)
    return config.uses_target_statistics and bool(is_crowded)
