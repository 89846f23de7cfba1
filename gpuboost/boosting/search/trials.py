"""A trial: boosting one setting on some folds, to learn its held-out loss and its best number of rounds."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from gpuboost.boosting.boosters.base import Fitted, Member
from gpuboost.boosting.boosters.trees import TreeBooster
from gpuboost.boosting.defaults import configure_refit
from gpuboost.boosting.folds import Fold
from gpuboost.boosting.request import Request, Setting
from gpuboost.boosting.trainer import Scores, Trainer
from gpuboost.data.target_statistics import columns_of_features
from gpuboost.formulas.layouts.records import NONE
from gpuboost.trees.forest import Forest

Wanted = Literal["calibration", "scores", "gains", "trees"]

_CHANCE_LEAD = 0.4  # between two similar models, chance may change the loss of n rows by this fraction over sqrt(n)
_N_CHECKS, _LEAST_CHECKED_ROUNDS = 6, 40


class Trial(NamedTuple):
    """What a trial found. It holds no device memory."""

    setting: Setting
    n_rounds: int  # for a fit to all rows
    loss: float = math.inf  # the deciding metric, negated if higher is better
    history: dict[str, list[float]] | None = None  # each metric's mean over the folds, by round
    doubts: tuple[str, ...] = ()
    curves: Sequence[Sequence[float]] = ()  # for each fold, its loss after each round that this fit added
    # The rest are filled in only if `try_setting` is asked for them.
    calibration: np.ndarray | None = None  # only an objective that is calibrated on held-out rows has one
    scores: Scores = ()  # of the held-out rows, at the best round
    gains: np.ndarray | None = None  # the total gain of the splits on each column
    trees: Sequence[Forest] = ()  # the final fit keeps their splits, and fits only their leaves again

    def prepare_final_fit(self, request: Request) -> Request:
        """Return the request that fits this setting to all rows, for the rounds that were found."""
        request = request.with_setting(self.setting)
        config = configure_refit(request.config) if self.trees else request.config
        return request._replace(config=config, stopping=request.stopping.fixed_at(self.n_rounds))

    def annotate(self, fitted: Fitted) -> Fitted:
        """Return the final fit with the trial's calibration, history and warnings, and a record of the choice."""
        if self.calibration is not None:
            fitted = fitted._replace(objective=replace(fitted.objective, calibration=self.calibration))
        member = Member(1.0, fitted.model.n_rounds, "", self.setting)
        return fitted._replace(search=self.history, doubts=self.doubts, members=(member,))


class Rival(NamedTuple):
    """The losses that a trial must reach on its first folds, or else be given up."""

    losses: Mapping[int, float]  # by the number of rounds within which each must be reached
    n_folds: int = 1

    def is_ahead(self, trainer: Trainer, n_rounds: int) -> bool:
        if n_rounds not in self.losses:
            return False
        return bool(self.losses[n_rounds] < _average_curves(_list_curves(trainer)[: self.n_folds]).min())


def try_setting(
    request: Request,
    setting: Setting,
    folds: Sequence[Fold],
    wanted: Collection[Wanted] = (),
    rival: Rival | None = None,
) -> Trial | None:
    """Boost the setting on the folds, and return what was found. Return None if it falls behind the rival.

    The user's callbacks do not see a trial.
    """
    stopping = request.stopping._replace(ends_when_flat=not request.has_given_patience)
    request = request.with_setting(setting)._replace(stopping=stopping)
    n_earlier = request.data.n_earlier_rounds
    with request.open_backends(len(folds)) as backends:
        with request.start(backends, folds) as trainer:
            for _ in request.show_progress(trainer, "Choosing the rounds"):
                if rival is not None and rival.is_ahead(trainer, trainer.n_rounds - n_earlier):
                    return None
        may_choose = stopping.is_automatic or stopping.patience is not None
        n_best = trainer.best.iteration + 1 if may_choose else trainer.n_rounds
        is_calibrated = "calibration" in wanted and trainer.boosters[0].objective.calibrated_on == "held-out"
        scores = trainer.score_judged_rows(n_best) if is_calibrated or "scores" in wanted else []
        calibration = trainer.calibrate(scores) if is_calibrated else None
    n_rounds = n_earlier + round((n_best - n_earlier) * find_round_factor(request, folds))
    trees: Sequence[Forest] = ()
    if "trees" in wanted:  # their leaves will also be fitted to the rows that sampling left out
        [booster] = trainer.boosters
        assert isinstance(booster, TreeBooster)
        n_rounds = min(round(n_best * find_round_factor(request, folds, request.config.subsample)), trainer.n_rounds)
        trees = booster.list_trees(n_rounds)
    loss = stopping.as_loss(trainer.best.value if may_choose else trainer.monitor.judged_values[-1])
    [history] = trainer.monitor.history.values()
    gains = _sum_gains(trainer) if "gains" in wanted else None
    doubts = () if stopping.patience is None else trainer.list_doubts()
    return Trial(setting, n_rounds, loss, history, doubts, _list_curves(trainer), calibration, scores, gains, trees)


def find_round_factor(request: Request, folds: Sequence[Fold], subsample: float = 1.0) -> float:
    """Return the factor from the rounds of these folds to those of a fit to all rows.

    More rows overfit later, so it is sqrt(all rows / the mean number of rows to which a fold's leaves are fitted).
    """
    row_ratio = request.data.labels.n_all_rows * len(folds) / sum(fold.training.labels.n_all_rows for fold in folds)
    return math.sqrt(row_ratio / subsample)


def challenge(
    request: Request, best: Trial, changes: Setting, folds: Sequence[Fold], wanted: Collection[Wanted] = ()
) -> Trial:
    """Try some changes to the best setting, and return the new trial if it is clearly better, or else `best`.

    `best` was tried on these folds, and perhaps on further ones. The changes are meant to learn faster, so their trial
    is given up as soon as it has no lead over as many rounds of `best`.
    """
    if not changes:
        return best
    curve = np.minimum.accumulate(_average_curves(best.curves[: len(folds)]))
    # A metric's zero may be arbitrary, so its change since the first round is used as the scale if that is less.
    scale = min(abs(curve[-1]), curve[0] - curve[-1])
    curve -= scale * _CHANCE_LEAD / math.sqrt(sum(fold.judged.labels.n_all_rows for fold in folds))
    step = max(int(curve.argmin()) // _N_CHECKS, _LEAST_CHECKED_ROUNDS)
    rival = Rival({n_rounds: curve[n_rounds - 1] for n_rounds in range(step, len(curve), step)}, len(folds))
    changed = try_setting(request, best.setting | changes, folds, wanted, rival)
    return changed if changed is not None and changed.loss < curve[-1] else best


def _average_curves(curves: Sequence[Sequence[float]]) -> np.ndarray:
    return np.add.accumulate(np.array(curves))[-1] / len(curves)


def _list_curves(trainer: Trainer) -> list[list[float]]:
    stopping = trainer.stopping
    histories = (watch.history for fold in trainer.monitor.watches for watch in fold.values())
    return [list(map(stopping.as_loss, history[stopping.metrics[-1].name])) for history in histories]


def _sum_gains(trainer: Trainer) -> np.ndarray:
    width = trainer.boosters[0].schema.width
    gains = np.zeros(width)
    for booster in trainer.boosters:
        forest = booster.make_model(trainer.best.iteration + 1)
        splits = forest.nodes[forest.nodes["feature"] != NONE]
        gains += np.bincount(columns_of_features(forest.categories, width)[splits["feature"]], splits["gain"], width)
    return gains
