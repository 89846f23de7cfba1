"""The search of a standard fit. It finds the rounds, and tries a few other settings on the way."""

import numpy as np

from gpuboost.backends import tuning
from gpuboost.boosting.defaults import configure_refit
from gpuboost.boosting.doubts import is_still_improving
from gpuboost.boosting.folds import Fold, make_split_folds
from gpuboost.boosting.progress import show_nothing
from gpuboost.boosting.request import Request, Setting
from gpuboost.boosting.search.categories import suggest_counts, suggest_pairs
from gpuboost.boosting.search.held_out import adapt_metrics, has_many_classes, thin_out
from gpuboost.boosting.search.rehearsing import require_memory
from gpuboost.boosting.search.simpler_trees import try_simpler_trees
from gpuboost.boosting.search.trials import Rival, Trial, Wanted, challenge, try_setting
from gpuboost.boosting.training_data import probe_objective
from gpuboost.data.holdout import split_for_search
from gpuboost.objectives.base import RANKING
from gpuboost.objectives.metrics import METRICS

_UNJUDGED_ROUNDS = 100  # for a table from which no row can be held out
# The mean of n errors is at most sqrt(n) standard errors from 0, and chance alone may give 3. So fewer rows prove
# nothing against the earlier trees.
_LEAST_BATCH_ROWS = 10
# Column sampling is turned off if 30 rounds without it beat 40 rounds with it. Sampling gets the extra rounds because
# it always starts more slowly.
_ROUNDS_OF_ALL_COLUMNS, _ROUNDS_OF_SAMPLED_COLUMNS = 30, 40
_ALL_COLUMNS = {"colsample_bynode": 1.0}
_REGRESSION = {"objective": "squared_error"}
_LEAST_RANKING_LEAD = 0.01  # as a fraction of the metric
_NOISY_ROUNDS_TIMES_RATE = 10  # if the best rounds times the rate come to less than this, the target is mostly noise
_MORE_LEVELS, _MOST_DEPTH = 3, 10
_MOST_REFIT_DEPTH = 12
_MOST_REFIT_FRACTION = 0.1  # at most this fraction of the rows may have had no say in the splits that are kept
_LEAST_REFIT_TIMES = 100  # with fewer, a time that had no say in the splits may be a whole season


def search(request: Request) -> Trial:
    """Hold out some rows, and return the trial that does best on them."""
    labels, setting = request.data.labels, make_first_setting(request)
    if request.data.earlier is not None and labels.n_all_rows < _LEAST_BATCH_ROWS:
        doubt = (
            f"A warm start needs {_LEAST_BATCH_ROWS} rows to choose its rounds, so this one added no tree. Give more "
            "rows, such as some of the earlier ones, or give n_estimators a number."
        )
        return Trial(setting, request.data.n_earlier_rounds, doubts=(doubt,))
    splits = split_for_search(labels, request.holdout, request.config.seed)
    if not splits:
        doubt = f"No group can be held out, so {_UNJUDGED_ROUNDS} rounds are a guess. Give more groups."
        n_rounds = request.data.n_earlier_rounds + _UNJUDGED_ROUNDS
        return Trial(setting, n_rounds, doubts=() if labels.groups is None else (doubt,))
    stopping, doubts = adapt_metrics(request, splits[0])
    keeps_trees = len(splits) == 1 and _may_keep_trees(request)
    final = request._replace(config=configure_refit(request.config)) if keeps_trees else request
    stopping, splits = (stopping, splits) if keeps_trees else thin_out(request, stopping, splits)
    request = request._replace(stopping=stopping)
    with request.open_backends(len(splits)) as backends:
        folds = make_split_folds(request.data, backends, splits)
        require_memory(backends[0], request, folds, final)
        best = _try_settings(request, setting, folds, keeps_trees)
        best = try_simpler_trees(request, best, folds, keeps_trees)
        if _may_regress(request):
            best = _choose_objective(best, _try_regression(request, setting, folds, keeps_trees))
    return best._replace(doubts=(*doubts, *best.doubts))


def _try_settings(request: Request, setting: Setting, folds: list[Fold], keeps_trees: bool) -> Trial:
    """Return the best trial. It starts with this setting, and changes one thing after another."""
    wanted: list[Wanted] = ["calibration", "trees"] if keeps_trees else ["calibration"]
    best = try_rate_and_sampling(request, setting, folds, wanted)
    best = challenge(request, best, suggest_pairs(request, folds[0]), folds, wanted)
    best = challenge(request, best, suggest_counts(request.with_setting(best.setting)), folds, wanted)
    if _may_deepen(request, best.setting):
        deeper = {"max_depth": setting["max_depth"] + _MORE_LEVELS}  # half the folds are enough to compare two depths
        best = challenge(request, best, deeper, folds[: (len(folds) + 1) // 2], wanted)
    return best


def _may_deepen(request: Request, setting: Setting) -> bool:
    """Whether to try deeper trees. A large table's are deep already, and many classes seldom repay the time."""
    depth, objective = setting.get("max_depth", 0), probe_objective(request.config.objective, request.data.labels)
    if depth != request.config.shape.max_depth or depth + _MORE_LEVELS > _MOST_DEPTH:
        return False
    return not has_many_classes(request) and objective.calibrated_on != "held-out"  # a calibration needs all the folds


def try_rate_and_sampling(request: Request, setting: Setting, folds: list[Fold], wanted: list[Wanted]) -> Trial:
    """Return the best trial of this setting, of the same without column sampling, and of another rate if need be."""

    def run(setting: Setting, rival: Rival | None = None) -> Trial | None:
        return try_setting(request, setting, folds, wanted, rival)

    rival = None
    if "colsample_bynode" in setting:
        loss = _find_early_loss(request, _ALL_COLUMNS, folds[0], _ROUNDS_OF_ALL_COLUMNS)
        rival = Rival({_ROUNDS_OF_SAMPLED_COLUMNS: loss})
    first = run(setting, rival) or run(setting | _ALL_COLUMNS)
    assert first is not None and first.history is not None
    rate, depth = request.config.learning_rate, setting.get("max_depth", 0)
    values = first.history[request.stopping.metrics[-1].name]
    if "learning_rate" in setting and is_still_improving(request.stopping, values):
        changes = {"learning_rate": rate * 3}
    elif depth > 3 and len(folds) > 1 and first.n_rounds * rate < _NOISY_ROUNDS_TIMES_RATE:
        changes = {"learning_rate": rate * 2, "max_depth": depth - 2}  # shallow trees fit less of the noise
    else:
        return first
    second = run({name: changes.get(name, value) for name, value in first.setting.items()})
    return second if second is not None and second.loss < first.loss else first


def overfits_early(request: Request, trial: Trial) -> bool:
    """Whether the held-out loss was least after so little learning that the target must be mostly noise."""
    n_rounds = max(int(np.argmin(curve)) for curve in trial.curves) + 1
    return n_rounds * request.with_setting(trial.setting).config.learning_rate < _NOISY_ROUNDS_TIMES_RATE


def _may_regress(request: Request) -> bool:
    """Whether this is a ranker whose objective is left open, so that the held-out queries may choose it."""
    return request.data.task == RANKING and request.parameters["objective"] is None and request.data.earlier is None


def _choose_objective(ranking: Trial, regression: Trial) -> Trial:
    """Return the regression unless it is clearly worse. LambdaMART's best round is often best only by chance."""
    return ranking if regression.loss - ranking.loss > _LEAST_RANKING_LEAD * abs(ranking.loss) else regression


def _try_regression(request: Request, setting: Setting, folds: list[Fold], keeps_trees: bool) -> Trial:
    """Search as a regressor would, and return its trial with the least loss that the ranker's metric saw in it."""
    stopping = request.stopping
    # A ranking metric of few queries is noisy, and the squared error chooses the rounds more steadily.
    metrics = stopping.metrics if stopping.has_named_metrics else [*stopping.metrics, METRICS["rmse"]]
    own = request.with_setting(_REGRESSION)._replace(stopping=stopping._replace(metrics=metrics))
    trial = _try_settings(own, setting | _REGRESSION, folds, keeps_trees)
    assert trial.history is not None
    history = {metric.name: trial.history[metric.name] for metric in stopping.metrics}
    return trial._replace(loss=min(map(stopping.as_loss, history[stopping.metrics[-1].name])), history=history)


def choose_setting(request: Request, fold: Fold) -> Setting:
    """Return the setting for a fit that stops early on its own fold. It runs only some of a search's trials."""
    fold = Fold(fold.training, {"test": fold.judged}, "test")
    setting, pairs = _choose_columns(request, fold), suggest_pairs(request, fold)
    if not (pairs or _may_regress(request)):
        return setting
    best = try_setting(request, setting, [fold])
    assert best is not None
    if _may_regress(request) and (regression := try_setting(request, setting | _REGRESSION, [fold])) is not None:
        best = _choose_objective(best, regression)
    best = challenge(request, best, pairs, [fold])
    return challenge(request, best, pairs and suggest_counts(request.with_setting(best.setting)), [fold]).setting


def _choose_columns(request: Request, fold: Fold) -> Setting:
    setting = make_first_setting(request)
    if "colsample_bynode" not in setting:
        return setting
    loss_with_all = _find_early_loss(request, _ALL_COLUMNS, fold, _ROUNDS_OF_ALL_COLUMNS)
    loss_with_sampling = _find_early_loss(request, {}, fold, _ROUNDS_OF_SAMPLED_COLUMNS)
    return setting | _ALL_COLUMNS if loss_with_all < loss_with_sampling else setting


def _find_early_loss(request: Request, setting: Setting, fold: Fold, n_rounds: int) -> float:
    """Return the least held-out loss in the first `n_rounds` rounds that this fit adds."""
    stopping = request.stopping._replace(n_rounds=request.data.n_earlier_rounds + n_rounds, patience=None)
    trial = try_setting(request._replace(stopping=stopping, show_progress=show_nothing), setting, [fold])
    assert trial is not None
    return trial.loss


def make_first_setting(request: Request) -> Setting:
    """Return the automatic value of each parameter that this search may change."""
    config = request.config
    if config.booster == "gblinear":
        return {}
    values: Setting = {}
    if request.data.earlier is None:  # a warm start tries no other rate or depth, or the rate would rise with each fit
        values["learning_rate"] = config.learning_rate
        if config.shape.max_depth is not None:
            values["max_depth"] = config.shape.max_depth
    if config.column_fractions[2] < 1:
        values["colsample_bynode"] = config.column_fractions[2]
    return {name: value for name, value in values.items() if request.parameters[name] == "auto"}


def _holds_out_evenly(request: Request) -> bool:
    """Whether the held-out rows are spread finely over the whole table."""
    holdout, partition = request.holdout, request.data.labels.row_partition
    if holdout.is_scattered and holdout.times is not None:
        return bool((partition.count_keys(holdout.times) > 0).sum() >= _LEAST_REFIT_TIMES)
    return bool(holdout.method == "random")


def _may_keep_trees(request: Request) -> bool:
    """Whether the final fit may keep the splits of the search's trees, and fit only their leaves to all rows."""
    parameters, config, holdout = request.parameters, request.config, request.holdout
    # Adding back a few random rows would hardly change a large table's splits. The newest rows of a time series might.
    is_large = request.data.labels.n_all_rows >= tuning.current.min_refit_rows
    holds_out_few = _holds_out_evenly(request) and holdout.fraction <= _MOST_REFIT_FRACTION
    has_few_levels = not config.shape.max_leaves and 0 < (config.shape.max_depth or 0) <= _MOST_REFIT_DEPTH
    # A refit samples no rows, and as it changes the hessians and the buckets it could break a least leaf size.
    asks_for_sampling = parameters["subsample"] not in ("auto", 1) or parameters["sampling_method"] != "uniform"
    asks_for_size = parameters["min_samples_leaf"] not in ("auto", 1) or parameters["min_child_weight"] > 1
    is_suitable = config.booster == "gbtree" and is_large and holds_out_few and has_few_levels
    return is_suitable and request.data.earlier is None and not (asks_for_sampling or asks_for_size)
