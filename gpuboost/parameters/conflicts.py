"""The features that cannot be used together, and the parameters that another feature leaves without effect.

Every fit checks these tables before it reads X, and `make docs` lists them in the manual. A rule that needs the values
of X or y is checked where those are read.
"""

from collections.abc import Callable, Iterable
from numbers import Integral, Real
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.choice import is_gpu_list
from gpuboost.limits import MAX_BIN, peek_shape
from gpuboost.parameters.boosting import FOR_DART, FOR_TREES, TREES, is_splitter
from gpuboost.parameters.ranges import Range, spell
from gpuboost.warning import warn


class Call(SimpleNamespace):
    """The parameters, arguments and cheap facts of a call, as attributes. One that it was not given reads as None."""

    def __getattr__(self, name: str) -> Any:
        return None

    def sets(self, name: str) -> bool:
        """Whether a parameter or an argument differs from its default."""
        value, default = getattr(self, name), self.defaults.get(name)
        if name == "categorical_features" and isinstance(value, str) and value == "from_dtype":  # it means None
            return False
        if name == "validation_split" and isinstance(value, str) and value == "random":  # as saved models may have it
            return False
        if name == "huber_slope" and value is None:  # saved models have it under every objective
            return False
        return not (value is default or (np.isscalar(value) and value == default))


class Feature(NamedTuple):
    words: str  # in Markdown
    holds: Callable[[Call], Any]
    preposition: str = "with"  # it precedes the words if this is the second feature of a row


Row = tuple[Feature, Feature, str]  # the text is advice, in which braces show a value of the call


def _given(name: str) -> Feature:
    return Feature(f"`{name}`", lambda call: call.sets(name))


def _equal(name: str, value: Any) -> Feature:
    return Feature(f"`{name}={spell(value)}`", lambda call: getattr(call, name) == value)


def _without(feature: Feature) -> Feature:
    return Feature(feature.words, lambda call: not feature.holds(call), "without")


def _outside(task: str, words: str) -> Feature:
    return Feature(words, lambda call: call.task not in (None, task), "outside")


def _without_loss(option: str) -> Feature:
    """Return the absence of the objective whose name the option's name starts with."""
    return Feature(f'`objective="{option.split("_")[0]}"`', lambda call: call.loss.option != option, "without")


def _varied(name: str) -> Feature:
    return Feature(f"`{name}`", lambda call: name in (call.candidate or ()))


def _each(names: Iterable[str], second: Feature, advice: str) -> list[Row]:
    return [(_given(name), second, advice) for name in names]


def _changes_leaves(call: Call) -> bool:
    """Whether a booster's warm start asks for vector leaves after plain ones, or the reverse."""
    objective, strategy = call.earlier.objective, call.multi_strategy
    wants_vectors = objective.is_multi_output if strategy is None else strategy == "multi_output_tree"
    return call.earlier.model.trees_per_round != (1 if wants_vectors else objective.n_scores)


def _changes_exposure(call: Call) -> bool:
    """Whether a booster's warm start names another column as the exposure than the first fit did, or names none."""
    schema = call.earlier.schema
    name = None if schema.exposure is None or schema.names is None else schema.names[schema.exposure]
    return call.exposure != (name if isinstance(call.exposure, str) else schema.exposure)


_LINEAR, _DART, _THOROUGH = _equal("booster", "gblinear"), _equal("booster", "dart"), _equal("effort", "thorough")
_GOSS, _SURROGATES = _equal("sampling_method", "goss"), _equal("missing", "surrogate")
_FIRST_THOROUGH = Feature(_THOROUGH.words, lambda call: _THOROUGH.holds(call) and not call.earlier)
_DASK = Feature("Dask", lambda call: call.is_on_dask, "on")
_FOLDS = Feature("`cv` or `grid_search`", lambda call: call.has_folds, "in")
_SEARCH = Feature("`grid_search`", lambda call: call.has_folds and not call.is_cv, "in")
_GRID = Feature("the `grid` of a search", lambda call: call.candidate, "in")
_N_FOLDS = Feature("a number as `cv`", lambda call: isinstance(call.cv, Integral))
_VARIED_SPLIT = Feature("`validation_split` in the `grid` of a search", _varied("validation_split").holds)
_QUERIES = Feature("`qid` or `group`", lambda call: call.queries)
_SIZED_QUERIES = Feature("a ranker's `group`", lambda call: call.queries and call.queries[1] is not None)
_SPLITTER = Feature("a splitter as `validation_split`", lambda call: is_splitter(call.validation_split))
_DATASET = Feature("a `Dataset`", lambda call: call.dataset)
_JUDGED_DATASET = Feature(_DATASET.words, lambda call: call.evaluates_dataset)
_DATED_DATASET = Feature("a `Dataset` of dates", lambda call: call.has_dates)
_OTHER_BINS = Feature("another `max_bin` than its own", lambda call: call.max_bin not in (None, call.dataset.max_bin))
_NUMBERS = Feature("columns that a `Dataset` or an earlier fit binned as numbers", lambda call: call.recodes, "for")
_WARM = Feature("`warm_start`", lambda call: call.earlier)
_NEW_BOOSTER = Feature("a new `booster`", lambda call: call.task and call.booster != call.earlier.booster)
_NEW_BINS = Feature("a new `max_bin`", lambda call: (call.max_bin or MAX_BIN) != call.earlier.max_bin)
_NEW_LEAVES = Feature("a new `multi_strategy`", lambda call: call.booster in TREES and _changes_leaves(call))
_NEW_ORDER = Feature("a monotone constraint that the earlier trees break", lambda call: call.breaks_order)
_OLD_MARGINS = Feature("`warm_start` after a fit with `base_margin`", lambda call: call.had_margins)
_OLD_TEXTS = Feature("`warm_start` after a fit that used text scores", lambda call: call.had_text_scores)
_PAIRS = Feature("a list as `category_pairs`", lambda call: call.category_pairs and call.sets("category_pairs"))
_NEW_EXPOSURE = Feature("a new `exposure`", _changes_exposure)
_FEWER_TREES = Feature(
    "a lower `n_estimators`", lambda call: call.n_estimators != "auto" and call.n_estimators < call.n_earlier
)
_CORNERS = Feature("absolute or quantile loss", lambda call: not call.loss.is_smooth or call.sets("quantile_alpha"))
_OWN_LINEAR = Feature(_LINEAR.words, lambda call: _LINEAR.holds(call) and not call.takes_xgboost_steps)
_NO_LOG_LINK = Feature("the Poisson, gamma or Tweedie objective", lambda call: call.loss.link != "exp", "without")
_QUANTILES = Feature("a list as `quantile_alpha`", lambda call: peek_shape(call.quantile_alpha) > (1,))
_SCORER = Feature("a scorer as `eval_metric`", lambda call: call.has_scorer)
_NO_MARGINS = Feature("an `eval_set` that has no margins", lambda call: call.lacks_margins)
_MARGINS = Feature("`base_margin` or `base_margin_eval_set`", lambda call: call.has_margins)
_ALL_ROWS = Feature("`bootstrap=False` alone", lambda call: not call.bootstrap and call.max_samples is None)
_IN_ADABOOST = Feature("the `estimator` of an `AdaBoostClassifier`", lambda call: call.is_in_adaboost, "in")
_DELEGATED = Feature("an `estimator` other than gpuboost's `DecisionTreeClassifier`", lambda call: call.delegates)

_OPTIONS = ("tweedie_variance_power", "quantile_alpha", "expectile_alpha", "huber_slope")
_READING = ("max_bin", "categorical_features", "calendar_parts", "text_scores", "exposure")
_COMMON = (*_READING, "device", "warm_start", "eval_metric", "coverage")
ADABOOSTS_OWN = ("max_bin", "categorical_features", "device", "n_jobs", "verbose")
_OMIT, _ONE, _BOTH = "Leave it out.", "Leave one of them out.", "Give both, or neither."
_LOCAL, _PASS_TABLE = "Leave it out, or fit in one process.", "Pass the table itself."

# The first row that holds is reported. What can never work comes first, so that no advice leads to it.
REFUSED: list[Row] = [
    *_each(("exposure", "coverage", *_OPTIONS), _outside("regression", "a regressor"), _OMIT),
    (_given("aft_distribution"), _outside("survival", "a survival model"), _OMIT),
    (_given("class_weight"), _outside("classification", "a classifier"), "Give `fit` a `sample_weight` instead."),
    (_QUERIES, _outside("ranking", "a ranker"), "To keep rows together in a fold, give `groups` instead."),
    *[(each, _DASK, _LOCAL) for each in (_DART, _LINEAR, _THOROUGH, _given("coverage"), _SPLITTER)],
    *_each(FOR_DART, _DASK, _OMIT),
    (Feature("an `objective` that asks for `rows`", lambda call: call.asks_for_rows), _DASK, "Fit in one process."),
    (Feature("a function or a scorer as `eval_metric`", lambda call: call.has_metric_function), _DASK, _LOCAL),
    (Feature("a list as `device`", lambda call: is_gpu_list(call.device)), _DASK, "Start a worker for each GPU."),
    (_SIZED_QUERIES, _DASK, "Give `qid` instead, partitioned as X is."),
    (_given("warm_start"), _FOLDS, "Leave it out, as the earlier trees have seen the test rows."),
    (_THOROUGH, _SEARCH, "It runs a search of its own. Measure each candidate with `cv`."),
    (_given("coverage"), Feature("`cv`", lambda call: call.is_cv, "in"), "Leave it out: it changes no prediction."),
    (_SPLITTER, _N_FOLDS, "Leave `validation_split` out, and give the splitter as `cv`."),
    (_VARIED_SPLIT, _N_FOLDS, "All candidates share their folds, so give it to the estimator."),
    *[(_varied(name), _GRID, "All candidates share it, so run a search for each value.") for name in _COMMON],
    (_LINEAR, Feature("a search that also tries trees", lambda call: call.tries_trees, "in"), "Run two searches."),
    (_WARM, _NEW_BOOSTER, "Keep the first fit's `booster` ({earlier.booster})."),
    (_WARM, _NEW_BINS, "Keep the first fit's `max_bin` ({earlier.max_bin})."),
    (_WARM, _NEW_LEAVES, "Keep the first fit's `multi_strategy`."),
    (_WARM, _NEW_EXPOSURE, "Keep the first fit's `exposure`."),
    (_equal("text_scores", False), _OLD_TEXTS, "Leave it out, or give it from the start."),
    (_WARM, _FEWER_TREES, "`n_estimators` is the total, so give more than the model has ({n_earlier})."),
    (_WARM, _NEW_ORDER, "Give it from the start, or leave it out."),
    (_OLD_MARGINS, _without(_given("base_margin")), "Give `base_margin`, as zeros if these rows have no offset."),
    *_each(FOR_TREES, _LINEAR, "Leave it out, as it is for trees."),
    (_OWN_LINEAR, _CORNERS, 'Leave `booster` out, or use `objective="huber"` with no `quantile_alpha`.'),
    *_each(FOR_DART, _without(_DART), _BOTH),
    *[(each, _equal("target_statistics", False), _ONE) for each in (_PAIRS, _equal("category_counts", True))],
    *[(_given(option), _without_loss(option), _BOTH) for option in (*_OPTIONS, "aft_distribution")],
    (_equal("balance_total", True), _NO_LOG_LINK, _OMIT),
    (_given("exposure"), _NO_LOG_LINK, 'Set `objective="poisson"` for counts, or `objective="tweedie"` for amounts.'),
    (_SCORER, _QUANTILES, "Give a function instead, which takes predictions with a column for each quantile."),
    *_each(("top_rate", "other_rate"), _without(_GOSS), _BOTH),
    (Feature("a `subsample` below 1", lambda call: call.subsample not in (1, "auto")), _GOSS, _ONE),
    (_given("validation_fraction"), _SPLITTER, "Leave `validation_fraction` out, as a splitter sets its own sizes."),
    (_given("exposure"), _MARGINS, "Leave `base_margin` out. For a further offset, multiply the column by its exp."),
    (_given("coverage"), _given("base_margin"), f"{_ONE} An exposure can be a column of X, named in `exposure`."),
    (_given("base_margin"), _NO_MARGINS, "Give `base_margin_eval_set` too."),
    (_JUDGED_DATASET, Feature("`eval_set`", lambda call: call.eval_sets, "in"), _PASS_TABLE),
    *[(_DATASET, each, _PASS_TABLE) for each in (_LINEAR, _FIRST_THOROUGH, _DELEGATED)],
    (_DATASET, _given("exposure"), f"It keeps only bins, and not the column's values. {_PASS_TABLE}"),
    (_DATASET, _OTHER_BINS, "Pass the table itself, or use the `max_bin` of the `Dataset` ({dataset.max_bin})."),
    (_DATED_DATASET, _equal("calendar_parts", False), "Leave `calendar_parts` out, or pass the table itself."),
    (_given("categorical_features"), _NUMBERS, "Leave it out, or give it from the start."),
    *_each(("resample", *ADABOOSTS_OWN), _DELEGATED, _OMIT),
    *_each(ADABOOSTS_OWN, _IN_ADABOOST, "Give it to the `AdaBoostClassifier` instead."),
    *[(each, _IN_ADABOOST, _OMIT) for each in (_equal("ccp_alpha", "cv"), _given("ccp_folds"), _given("ccp_rule"))],
    *_each(("ccp_folds", "ccp_rule"), _without(_equal("ccp_alpha", "cv")), _BOTH),
    (_given("monotonic_cst"), _SURROGATES, f"A surrogate split would not keep the order. {_ONE}"),
    (_given("max_surrogates"), _without(_SURROGATES), _BOTH),
    (_given("oob_score"), _ALL_ROWS, "To leave some rows out, set `bootstrap=True` or give `max_samples`."),
    (_given("holdout"), _given("cv"), _ONE),
]


def check_conflicts(call: Call) -> None:
    """Raise a ValueError if the call has two features that cannot be used together."""
    for first, second, advice in REFUSED:
        if first.holds(call) and second.holds(call):
            raise ValueError(_describe(first, "cannot be used", second, advice.format_map(vars(call))))


def _describe(first: Feature, relation: str, second: Feature, advice: str) -> str:
    message = f"{first.words} {relation} {second.preposition} {second.words}. {advice}"
    return (message[0].upper() + message[1:]).replace("`", "")


def _calibrates(call: Call) -> bool:
    """Whether a model that is fitted to all rows is calibrated on held-out ones. `cv` fits no such model."""
    return bool(call.loss) and call.loss.calibrated_on == "held-out" and not call.is_cv


def _may_search(call: Call) -> bool:
    """Whether a booster's fit holds rows out for a search or a calibration, if it has no other table to judge by."""
    needs_folds = call.n_estimators == "auto" or _calibrates(call)
    return _FIRST_THOROUGH.holds(call) or (needs_folds and not call.early_stopping_rounds)


def _follows_eval_set(call: Call) -> bool:
    """Whether `eval_set` surely leaves nothing to hold out. A search ignores a pair that is the training table.

    A calibration also ignores one that is small, or that shares rows with the training table.
    """
    if _calibrates(call):
        return False
    sizes = {size for each in (call, *call.eval_sets) for size in peek_shape(each.y)[:1]}
    return bool(call.eval_sets) and not call.coverage and (len(sizes) > 1 or not _may_search(call))


def _holds_nothing_out(call: Call) -> bool:
    return not (call.eval_sets or call.has_folds or call.coverage or call.early_stopping_rounds or _may_search(call))


def _changes_start(call: Call) -> bool:
    """Whether a warm start's `base_score` differs from the prediction that the first fit started from."""
    given = np.asarray(call.base_score, object).ravel()
    if not (call.earlier and all(map(Range(Real).contains, given))):  # what is no number is refused once y is read
        return False
    objective, grid_step = call.earlier.objective, getattr(call.earlier.model, "grid_step", 0)  # DART rounds its start
    start = objective.predict(objective.base_scores[:, None])[0, -len(given) if objective.n_classes else 0 :]
    return len(given) in (1, len(start)) and not np.allclose(start, given.astype(float), atol=1e-8 + grid_step)


_HOLDOUT = ("validation_fraction", "validation_split")
_FIXED_ROUNDS = Feature("a number as `n_estimators`, as no rows are then held out", _holds_nothing_out)
_EVAL_SET = Feature("an `eval_set`, as no rows are then held out", _follows_eval_set)
_OWN_FOLDS = Feature(_FOLDS.words, lambda call: call.has_folds and not (call.coverage or _calibrates(call)), "in")
_GIVEN_FOLDS = Feature("a splitter or a list as `cv`", lambda call: _OWN_FOLDS.holds(call) and not _N_FOLDS.holds(call))
_ONE_SCORE = Feature("a ranker or a survival model", lambda call: call.task in ("ranking", "survival"), "in")
_NO_DROPS = Feature("no dropout", lambda call: call.skip_drop == 1 or (call.rate_drop == 0 and not call.one_drop))
_NEW_SEED = Feature("a new `random_state`", lambda call: isinstance(call.random_state, Integral))
_OLD_SEED = Feature(_WARM.words, lambda call: call.earlier and call.earlier.seed != call.random_state)
_OLD_BUCKETS = Feature("`warm_start` after a fit that used target statistics", lambda call: call.had_buckets)
_NO_PAIRS = Feature("`category_pairs=None`", lambda call: call.sets("category_pairs") and not call.category_pairs)
_OLD_PAIRS = Feature(
    "`warm_start` after a fit that used pairs", lambda call: call.earlier and call.earlier.schema.pairs
)
_OLD_PARTS = Feature("`warm_start` after a fit that used calendar parts", lambda call: call.had_parts)
_SAME_TOTAL = Feature("`warm_start` and the same `n_estimators`", lambda call: call.n_estimators == call.n_earlier)

IDLE: list[Row] = [
    *_each(_HOLDOUT, _FIXED_ROUNDS, "Leave it out, or give `early_stopping_rounds`."),
    *_each(_HOLDOUT, _EVAL_SET, _OMIT),
    (_given("validation_fraction"), _OWN_FOLDS, "Leave it out, as `cv` chooses the test rows."),
    (_given("validation_split"), _GIVEN_FOLDS, "Leave it out, as `cv` chooses the test rows."),
    (_given("grow_policy"), Feature("`max_leaves`", lambda call: not call.max_leaves, "without"), _BOTH),
    (_equal("multi_strategy", "multi_output_tree"), _ONE_SCORE, _OMIT),
    *_each(("normalize_type", "sample_type"), _NO_DROPS, "Leave it out, or leave `rate_drop` and `skip_drop` out."),
    *_each(("rate_drop", "one_drop"), _equal("skip_drop", 1), _ONE),
    (_given("prune_criterion"), _without(_given("ccp_alpha")), _BOTH),
    (_NEW_SEED, _OLD_SEED, "Keep the first fit's `random_state` ({earlier.seed})."),
    (Feature("a new `base_score`", _changes_start), _WARM, "Keep the first fit's `base_score`."),
    (_equal("target_statistics", False), _OLD_BUCKETS, "Leave it out, or give it from the start."),
    (_NO_PAIRS, _OLD_PAIRS, "Leave it out, or give it from the start."),
    (_equal("calendar_parts", False), _OLD_PARTS, "Leave it out, or give it from the start."),
    (Feature("another `fit`", _WARM.holds), _SAME_TOTAL, "It adds no tree. Raise `n_estimators`, which is the total."),
]


def warn_of_idle(*calls: Call) -> None:
    """Warn of each parameter that has no effect. For a search's candidates, it must have none in all that give it."""
    for first, second, advice in IDLE:
        if (users := list(filter(first.holds, calls))) and all(map(second.holds, users)):
            warn(_describe(first, "has no effect", second, advice.format_map(vars(users[0]))))
