"""Checking the rounds that the latest rows chose against earlier periods, and the rounds of a lone new period.

In one period the target may happen to drift back towards its overall mean. A model that has hardly been trained then
does best there, and that luck says nothing about the next period. A mean over several periods is swayed by it too. Too
few rounds cost far more than too many, so the model gets the most rounds that any of the periods chose.
"""

import math

from gpuboost.boosting.folds import make_split_folds
from gpuboost.boosting.request import Request
from gpuboost.boosting.search.held_out import adapt_metrics
from gpuboost.boosting.search.trials import Trial, find_round_factor, try_setting
from gpuboost.data.holdout import Split, has_one_time, split_earlier_periods, split_for_stopping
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


def try_earlier_periods(request: Request, trial: Trial) -> Trial:
    """Return the trial with more rounds if an earlier period chooses more. Without a time column nothing changes."""
    longest = trial
    for split in split_earlier_periods(request.data.labels, request.holdout):
        longest = max(longest, _try_period(request, trial, split), key=lambda each: each.n_rounds)
    if longest is trial:
        return trial
    trial = trial._replace(n_rounds=longest.n_rounds, doubts=longest.doubts)
    return trial if trial.calibration is None else _calibrate_again(request, trial)


def _try_period(request: Request, trial: Trial, split: Split) -> Trial:
    """Boost one period on its own, so that the devices never hold more than one fold."""
    with request.open_backends() as backends:
        found = try_setting(request, trial.setting, make_split_folds(request.data, backends, [split]))
    assert found is not None
    return found


def _calibrate_again(request: Request, trial: Trial) -> Trial:
    """Return the trial with the calibration and the scores that its new rounds give on the latest rows."""
    split = split_for_stopping(request.data.labels, request.holdout, request.config.seed)
    n_earlier = request.data.n_earlier_rounds
    with request.open_backends() as backends:
        folds = make_split_folds(request.data, backends, [split])
        n_rounds = n_earlier + max(round((trial.n_rounds - n_earlier) / find_round_factor(request, folds)), 1)
        request = request._replace(stopping=adapt_metrics(request, split)[0].fixed_at(n_rounds))
        found = try_setting(request, trial.setting, folds, ["calibration"])
    assert found is not None
    return trial._replace(calibration=found.calibration, scores=found.scores)
