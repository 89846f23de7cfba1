"""The rounds of a table whose latest rows are held out, and those of a warm start on a single new time.

The latest rows alone would often choose too few rounds. A model that has not trained on them cannot learn what is new
in them. And if the target happens to drift back towards its overall mean there, a model that has hardly been trained
does best. So times that are scattered over the whole table choose the rounds first, and the latest rows can only add to
those. Random rows would choose too many, as a model can learn the chance events of their time from their neighbours.
"""

import math

from gpuboost.backends import tuning
from gpuboost.boosting.folds import make_split_folds
from gpuboost.boosting.request import Request, Setting
from gpuboost.boosting.search.held_out import adapt_metrics
from gpuboost.boosting.search.standard import search
from gpuboost.boosting.search.trials import Trial, find_round_factor, try_setting
from gpuboost.data.holdout import has_one_time, split_for_search, split_for_stopping
from gpuboost.data.time_order import choose_holdout

_WEIGHT_OF_ONE_TIME = 0.2  # the middle of the range that is usual in exponential smoothing


def adds_one_time(request: Request) -> bool:
    """Whether this is a warm start that goes by a time column, and all its rows have the same time.

    Under "auto", the column is the one by which the earlier rounds were chosen.
    """
    data, holdout = request.data, request.holdout
    if data.earlier is None:
        return False
    column = data.earlier.held_out.get("rounds") if holdout.method == "auto" else holdout.method
    return isinstance(column, int) and has_one_time(
        data.labels, choose_holdout(holdout._replace(method=column), data.table, data.labels)
    )


def step_towards_one_time(request: Request) -> Trial:
    """Return the rounds that move the predictions part of the way to the rows of one new time.

    None of these rows can judge a forecast. They share the chance events of their time, so random ones would have the
    model learn those in full, and it would often forecast worse than before.
    """
    return Trial({}, request.data.n_earlier_rounds + math.ceil(_WEIGHT_OF_ONE_TIME / request.config.learning_rate))


def scatters_times(request: Request) -> bool:
    """Whether scattered times have a say. In a warm start they cannot judge, as the earlier trees have seen them."""
    return request.holdout.times is not None and request.data.earlier is None


def search_by_time(request: Request) -> Trial:
    """Return the trial of a standard search on scattered times, with any further rounds that the latest rows choose.

    On a large table those rarely repay a second search, so the latest rows are boosted only if they must calibrate.
    """
    split_for_stopping(request.data.labels, request.holdout, request.config.seed)  # refuses a column that cannot work
    scattered = search(scatter(request))
    is_large = request.data.labels.n_all_rows >= tuning.current.min_refit_rows
    return scattered if is_large and scattered.calibration is None else try_latest_rows(request, scattered)


def scatter(request: Request) -> Request:
    """Return the request whose search holds out scattered times, in place of the latest ones."""
    return request.with_duplicates_marked()._replace(holdout=request.holdout._replace(is_scattered=True))


def try_scattered_times(request: Request, setting: Setting) -> Trial:
    """Boost one setting on folds of scattered times."""
    request = scatter(request)
    splits = split_for_search(request.data.labels, request.holdout, request.config.seed)
    request = request._replace(stopping=adapt_metrics(request, splits[0])[0])
    with request.open_backends(len(splits)) as backends:
        found = try_setting(request, setting, make_split_folds(request.data, backends, splits))
    assert found is not None
    return found


def try_latest_rows(request: Request, scattered: Trial) -> Trial:
    """Boost the trial's setting on all but the latest rows, for at least the rounds that the scattered times chose."""
    split = split_for_stopping(request.data.labels, request.holdout, request.config.seed)
    (stopping, doubts), n_earlier = adapt_metrics(request, split), request.data.n_earlier_rounds
    with request.open_backends() as backends:
        folds = make_split_folds(request.data, backends, [split])
        n_least = n_earlier + round((scattered.n_rounds - n_earlier) / find_round_factor(request, folds))
        stopping = stopping._replace(n_rounds=max(stopping.n_rounds, n_least), least_rounds=n_least)
        latest = try_setting(request._replace(stopping=stopping), scattered.setting, folds, ["calibration"])
    assert latest is not None
    longer = max(scattered, latest, key=lambda each: each.n_rounds)
    doubts = tuple(dict.fromkeys((*doubts, *longer.doubts)))
    return latest._replace(n_rounds=longer.n_rounds, doubts=doubts, trees=longer.trees)
