"""`effort="thorough"`: try a list of settings, some with generated columns, and blend those that help."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from gpuboost.boosting.blending import blend_forests, choose_weights, mix, widen
from gpuboost.boosting.booster import Fitted, Member, Rows
from gpuboost.boosting.config import Config
from gpuboost.boosting.constraints import may_derive
from gpuboost.boosting.contest import Contest, Result
from gpuboost.boosting.defaults import limit_rounds, make_config
from gpuboost.boosting.monitoring import Callback
from gpuboost.boosting.training import train, training
from gpuboost.boosting.training_data import TrainingData
from gpuboost.boosting.variants import THOROUGH_VARIANTS, vary
from gpuboost.data.binning.binned_table import BinnedTable
from gpuboost.data.dataset import Binning
from gpuboost.data.generating import generate_columns
from gpuboost.data.tables.sparse import is_any_sparse
from gpuboost.objectives.base import make_objective
from gpuboost.objectives.user_metrics import ObjectiveChange

_N_STEPS = len(THOROUGH_VARIANTS) + 1  # of the progress bar. The last is the fit to all rows
_BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| [{elapsed}]"


class Trial(NamedTuple):
    config: Config
    data: TrainingData
    member: Member  # as if it were the only one
    result: Result


def train_thoroughly(parameters: Mapping[str, Any], data: TrainingData, X: Any, seed: int) -> Fitted:
    data = data._replace(labels=data.table.key_copies(data.labels))
    config = make_config(parameters, data, seed, is_cv=True)
    with ExitStack() as clean_up:
        contest = Contest(config, data, clean_up)
        if not contest.has_rows:
            return train(make_config(parameters, data, seed), data)
        bar = clean_up.enter_context(tqdm(total=_N_STEPS, bar_format=_BAR_FORMAT, disable=not config.shows_progress))
        trials: list[Trial] = []
        wide = data
        for step, variant in enumerate(THOROUGH_VARIANTS):
            bar.set_description_str(f"Trying setting {step + 1} of {len(THOROUGH_VARIANTS)} on {config.device}")
            if step == 1:  # the first has ranked the columns
                wide = _add_columns(parameters, config, data, X, contest.sum_gains(data.table.schema.width), clean_up)
            own_data = wide if variant.generates else data
            settings = vary(parameters, own_data, variant)
            member = Member(1.0, 0, own_data is not data, settings)
            if all(trial.member != member for trial in trials):  # they may differ only in what the user has given
                own = make_config({**parameters, **settings}, own_data, seed)
                if own.chooses_rounds:
                    own = replace(own, n_rounds=limit_rounds(parameters, own.learning_rate), open_to_trial=())
                result = contest.enter(own, own_data, _advance(bar, step, 1, own.n_rounds))
                trials.append(Trial(own, own_data, member, result))
        bar.set_description_str(f"Fitting all rows on {config.device}")
        fitted = _fit_blend(trials, contest, bar) if _may_blend(config, data) else _fit_best(trials, contest, bar)
        bar.update(_N_STEPS - bar.n)
    return fitted._replace(doubts=tuple(dict.fromkeys((*contest.doubts, *fitted.doubts))))


def _advance(bar: tqdm, start: float, length: float, n_rounds: int) -> Callback:
    """Moves the bar through some of its steps."""

    def advance(finished: Any) -> None:
        bar.update(start + length * ((finished.iteration + 1) / (n_rounds + 1)) - bar.n)

    return advance


def _add_columns(
    parameters: Mapping[str, Any], config: Config, data: TrainingData, X: Any, gains: np.ndarray, clean_up: ExitStack
) -> TrainingData:
    table = data.table
    assert isinstance(table, BinnedTable)
    if is_any_sparse(X):
        return data
    objective, labels = make_objective(config.objective, data.labels)
    is_allowed = may_derive(parameters["monotone_constraints"], parameters["interaction_constraints"], table.schema)
    binning = Binning(config.max_bin, None, config.device, config.n_jobs)
    wide = generate_columns(
        X, table, objective.list_responses(labels), gains[: table.schema.n_columns], is_allowed, binning
    )
    if wide is None:
        return data
    clean_up.callback(wide.release)
    return data._replace(table=wide)


def _may_blend(config: Config, data: TrainingData) -> bool:
    """Not if the user counts, stops or watches the rounds, as a blend has no one sequence of them."""
    follows_rounds = not config.chooses_rounds or config.patience or config.callbacks or data.evaluations
    # DART's weights, and a function's loss, are known only step by step.
    return not (follows_rounds or config.booster == "dart" or isinstance(config.metrics[-1], ObjectiveChange))


def _show_on(bar: tqdm, config: Config, position: int = 0, n_fits: int = 1) -> Config:
    advance = _advance(bar, _N_STEPS - 1 + position / n_fits, 1 / n_fits, config.n_rounds)
    return replace(config, callbacks=(*config.callbacks, advance), shows_progress=False)


def _with_found_rounds(trial: Trial) -> Config:
    return replace(trial.config, n_rounds=trial.result.n_rounds, chooses_rounds=False)


def _fit_best(trials: list[Trial], contest: Contest, bar: tqdm) -> Fitted:
    best = min(trials, key=lambda trial: trial.result.loss)
    is_searched = best.config.chooses_rounds and best.config.patience is None and not contest.follows_eval_set
    fitted = train(_show_on(bar, _with_found_rounds(best) if is_searched else best.config), best.data)
    fitted = fitted._replace(members=(best.member._replace(n_rounds=fitted.model.n_rounds),))
    if not is_searched:
        return fitted
    if fitted.objective.calibrated_on == "held-out":
        fitted = fitted.calibrated(contest.calibrate(best.result.scores))
    return fitted._replace(search=best.result.history, doubts=best.result.doubts)


def _fit_blend(trials: list[Trial], contest: Contest, bar: tqdm) -> Fitted:
    trials = sorted(trials, key=lambda trial: trial.member.has_generated_columns)  # the last table is the widest
    all_scores = [trial.result.scores for trial in trials]
    all_weights = choose_weights(all_scores, contest.find_loss)
    chosen, weights = [trials[each] for each in np.flatnonzero(all_weights)], all_weights[all_weights > 0].tolist()
    configs = [
        replace(
            _show_on(bar, _with_found_rounds(trial), position, len(chosen)), balances_total=False, names_metrics=False
        )
        for position, trial in enumerate(chosen)
    ]
    data, heaviest = chosen[-1].data, chosen[np.argmax(weights)]
    forests = [
        widen(train(config, trial.data).model, trial.data.table.schema.width, data.table.schema)
        for config, trial in zip(configs[:-1], chosen, strict=False)
    ]
    with training(configs[-1], data) as (fitted, booster, backend):
        model = blend_forests([*forests, fitted.model], weights)
        rows = Rows(data.table.place(backend, data.labels.kept_rows), data.labels)
        if fitted.objective.calibrated_on == "held-out":
            fitted = fitted.calibrated(contest.calibrate(mix(all_scores, all_weights)))
        elif fitted.objective.calibrated_on == "training":
            fitted = fitted.calibrated(booster.objective.calibrate(rows.labels, booster.score(model, rows)))
        model = booster.balance_total(model, rows) if heaviest.config.balances_total else model
    members = tuple(
        trial.member._replace(weight=weight, n_rounds=trial.result.n_rounds)
        for trial, weight in zip(chosen, weights, strict=True)
    )
    return fitted._replace(
        model=model,
        members=members,
        learning_rate=heaviest.config.learning_rate,
        search=heaviest.result.history,
        doubts=heaviest.result.doubts,
    )
