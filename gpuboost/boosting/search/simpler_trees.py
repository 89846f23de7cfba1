"""The trials of simpler trees for a model of means and spreads.

Its loss hardly notices means that have learned noise. So these trials are judged by the squared error of their means.
"""

import numpy as np

from gpuboost.boosting.folds import Fold
from gpuboost.boosting.request import Request, Setting
from gpuboost.boosting.search.trials import Trial, find_round_factor, try_setting
from gpuboost.boosting.training_data import probe_objective
from gpuboost.data.sums import normaliser
from gpuboost.objectives.base import make_objective
from gpuboost.objectives.normal import Normal

_LEAST_CERTAIN_FRACTION = 0.05  # fewer rows than this have too little say in the loss to prolong a search
_LEAST_DEPTH = 2  # one level sets a region apart, and the next learns what happens outside it
_LEAST_LEAF_FACTOR = 4  # larger leaves are worth a trial only if they are at least this many times as large
_MOST_LEAF_FRACTION = 0.05  # of all rows, so that a tree can still have many leaves


def try_simpler_trees(request: Request, best: Trial, folds: list[Fold], keeps_trees: bool) -> Trial:
    """Try shallower trees and then larger leaves, each if the table calls for it, and return the best trial."""
    least, greatest = request.data.labels.row_partition.extremes(request.data.labels.values)

    def find_squared_error(trial: Trial) -> float:
        held, factor = [fold.judged.labels for fold in folds], normaliser(greatest - least)
        pairs = zip(held, trial.scores, strict=True)
        return sum(own.mean_of(np.square((own.values - scores[0]) * factor)) for own, scores in pairs)

    def compare(request: Request, best: Trial, changes: Setting) -> Trial:
        setting = best.setting | changes
        simpler = try_setting(request, setting, folds, ["calibration", "trees"] if keeps_trees else ["calibration"])
        assert simpler is not None
        return min(best, simpler, key=find_squared_error)

    if "max_depth" in best.setting and _has_certain_rows(request, best, folds[0]):
        # The spreads of those rows shrink with every round, so the loss falls long after the other rows are fitted. The
        # trees spend those rounds on the noise of the other rows. Shallower trees learn less of it in as many rounds.
        n_rounds = round(best.n_rounds / find_round_factor(request, folds))
        limited = request._replace(stopping=request.stopping._replace(n_rounds=n_rounds, patience=None))
        doubts = best.doubts  # a trial with no patience raises none of its own
        while (depth := best.setting["max_depth"]) > _LEAST_DEPTH:
            best = compare(limited, best, {"max_depth": max(depth - 2, _LEAST_DEPTH)})._replace(doubts=doubts)
            if best.setting["max_depth"] == depth:
                break
    changes = _suggest_leaf_rows(request)
    return compare(request, best, changes) if changes else best


def _has_certain_rows(request: Request, best: Trial, fold: Fold) -> bool:
    """Whether the model is certain of many held-out rows, as it is in a region where y is always 0."""
    if request.config.objective.kind is not Normal:
        return False
    objective = make_objective(request.config.objective, fold.training.labels)[0]
    assert isinstance(objective, Normal)
    return objective.find_certain_fraction(fold.judged.labels, best.scores[0]) >= _LEAST_CERTAIN_FRACTION


def _suggest_leaf_rows(request: Request) -> Setting:
    """Return the size of leaves that the objective suggests, if it is much larger than the automatic one."""
    config, labels = request.config, request.data.labels
    if request.parameters["min_samples_leaf"] != "auto" or config.booster == "gblinear" or request.data.earlier:
        return {}
    suggested = probe_objective(config.objective, labels).suggest_leaf_rows(labels)
    leaf_rows = int(min(suggested, _MOST_LEAF_FRACTION * labels.n_all_rows))
    return {"min_samples_leaf": leaf_rows} if leaf_rows >= _LEAST_LEAF_FACTOR * config.rules.min_rows else {}
