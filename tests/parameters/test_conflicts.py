"""Every row of the tables of conflicts has an example here, and each piece of its advice is followed to a fit."""

import inspect
import re
import warnings
from typing import NamedTuple

import numpy as np
import pytest
from sklearn import clone
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit, cross_validate
from sklearn.naive_bayes import GaussianNB

import gpuboost
import gpuboost.xgboost as xgb
from gpuboost import AdaBoostClassifier as AdaBoost
from gpuboost import Dataset
from gpuboost import DecisionTreeClassifier as Tree
from gpuboost import GradientBoostingClassifier as Classifier
from gpuboost import GradientBoostingRanker as Ranker
from gpuboost import GradientBoostingRegressor as Regressor
from gpuboost import GradientBoostingSurvival as Survival
from gpuboost import RandomForestRegressor as Forest
from gpuboost.backends import tuning
from gpuboost.boosting import defaults
from gpuboost.objectives.base import OBJECTIVES
from gpuboost.parameters.boosting import FOR_DART, FOR_TREES
from gpuboost.parameters.conflicts import ADABOOSTS_OWN, IDLE, REFUSED
from tests.dask.clusters import for_dask
from tests.emulator import emulated_gpu
from tests.round_trip.running import lazy_cluster
from tests.texts import make_reviews

pytestmark = pytest.mark.filterwarnings("error:.*has no effect", "ignore:The search for rounds")
N_ROWS = 60
X = np.random.default_rng(0).integers(0, 9, (N_ROWS, 2)).astype(float)
Y = X[:, 0] + 1 + np.arange(N_ROWS) % 2
DATES = np.datetime64("2020-01-01") + np.arange(N_ROWS)[:, None]
CROWDED = np.array([[f"shop {row % 40}"] for row in range(2 * N_ROWS)], object)
REVIEWS = dict(zip("Xy", make_reviews(300), strict=True))
QID, MARGINS, SPLITTER = np.arange(N_ROWS) // 6, np.zeros(N_ROWS), ShuffleSplit(1, test_size=0.4, random_state=0)
OTHER_ROWS = [(X[:20], Y[:20])]
OUT = object()  # in a change, it leaves the name out
SAMPLES = {
    **{"max_bin": 9, "effort": "thorough", "max_depth": 2, "min_child_weight": 2, "min_samples_leaf": 2, "gamma": 1},
    **{"coverage": 0.5, "max_leaves": 4, "grow_policy": "lossguide", "subsample": 0.5, "sampling_method": "goss"},
    **dict.fromkeys(("top_rate", "other_rate", "colsample_bytree", "colsample_bylevel", "colsample_bynode"), 0.5),
    **dict.fromkeys(("rate_drop", "skip_drop", "quantile_alpha", "expectile_alpha", "huber_slope"), 0.3),
    **{"interaction_constraints": [[0]], "multi_strategy": "multi_output_tree", "target_statistics": False},
    **{"one_drop": True, "normalize_type": "forest", "sample_type": "weighted", "tweedie_variance_power": 1.2},
    **{"categorical_features": [1], "device": "cpu", "n_jobs": 1, "verbose": 1, "resample": True, "ccp_folds": 2},
    **{"calendar_parts": False, "warm_start": False, "eval_metric": "mae", "ccp_rule": "one_standard_error"},
    **{"aft_distribution": "logistic", "validation_fraction": 0.3, "validation_split": "last", "ccp_alpha": "cv"},
    **{"text_scores": False, "category_pairs": None, "category_counts": True},
}
SHARED_IN_GRID = ("max_bin", "categorical_features", "calendar_parts", "device", "warm_start", "eval_metric")
SHARED_IN_GRID += ("coverage", "text_scores")
RATES = {"objective": "poisson", "exposure": 1, "X": X + 1}
LOSSES = {kind.option: kind for kind in reversed(OBJECTIVES.values()) if kind.option}


class Untouchable:
    def _fail(self, *arguments, **keywords):
        pytest.fail("X was read.")

    __getattr__ = __getitem__ = __len__ = __iter__ = __array__ = _fail


class Example(NamedTuple):
    """A call that a row objects to, and the changes that the row advises.

    The settings are parameters and arguments. `through` is the way to fit, `first` has the changes that give the
    earlier fit of a warm start, and an X that is a function is called.
    """

    kind: type
    settings: dict
    changes: list[dict]


def example(kind, *changes, **settings):
    return Example(kind, settings, list(changes))


def alone(kind, name, *changes, **settings):
    """Return the example of one parameter, for which leaving it out is part of the advice."""
    return example(kind, {name: OUT}, *changes, **{name: SAMPLES[name]}, **settings)


def with_rows(y, scores, rows):
    return scores - y, np.ones_like(y)


def mean_width(y, predicted):
    return float(np.mean(predicted[:, 1] - predicted[:, 0]))


def binned():
    return Dataset(X)


IN_ONE_PROCESS, TABLE = {"through": "fit"}, {"X": X}
WARM = {"warm_start": True, "n_estimators": 4}
REFUSALS = [
    *(alone(Classifier, name) for name in ("coverage", *LOSSES)),
    example(Classifier, {"exposure": OUT}, exposure=1),
    example(Regressor, {"objective": "poisson"}, {"objective": "tweedie"}, exposure=1, X=X + 1),
    example(Regressor, {"grid": OUT}, **RATES, through="grid_search", grid={"exposure": [0, 1]}),
    example(Regressor, {"exposure": 0}, **RATES, **WARM, first={"exposure": 0}),
    example(Regressor, {"base_margin": OUT}, **RATES, base_margin=MARGINS),
    example(Regressor, {"X": X + 1}, **RATES | {"X": binned}),
    alone(Regressor, "aft_distribution"),
    example(Regressor, {"class_weight": OUT, "sample_weight": Y}, class_weight="balanced"),
    example(Regressor, {"qid": OUT, "groups": QID}, through="cv", qid=QID),
    *(
        example(Regressor, {"booster": OUT}, IN_ONE_PROCESS, through="dask", booster=each)
        for each in ("dart", "gblinear")
    ),
    *(alone(Regressor, name, IN_ONE_PROCESS, through="dask") for name in ("effort", "coverage")),
    example(
        Regressor,
        *({"validation_split": OUT}, IN_ONE_PROCESS),
        **{"through": "dask", "validation_split": SPLITTER, "early_stopping_rounds": 1},
    ),
    *(alone(Regressor, name, through="dask") for name in FOR_DART),
    example(Regressor, IN_ONE_PROCESS, through="dask", objective=with_rows),
    example(Regressor, {"eval_metric": OUT}, IN_ONE_PROCESS, through="dask", eval_metric="explained_variance"),
    example(Regressor, {"device": OUT}, through="dask", device=["cuda:0", "cuda:1"]),
    example(Ranker, {"group": OUT, "qid": QID}, through="dask", group=[N_ROWS]),
    *(example(Regressor, {"warm_start": OUT}, through=way, warm_start=True) for way in ("cv", "grid_search")),
    example(Regressor, {"through": "cv"}, through="grid_search", effort="thorough"),
    alone(Regressor, "coverage", through="cv"),
    example(Regressor, {"cv": SPLITTER, "validation_split": OUT}, through="cv", validation_split=SPLITTER),
    example(
        Regressor, {"grid": OUT, "validation_split": "last"}, through="grid_search", grid={"validation_split": ["last"]}
    ),
    *(
        example(Regressor, {"grid": OUT, name: SAMPLES[name]}, through="grid_search", grid={name: [SAMPLES[name]]})
        for name in SHARED_IN_GRID
    ),
    example(
        Regressor,
        *({"grid": {"booster": ["gblinear"]}}, {"grid": {"booster": ["dart"]}}),
        **{"through": "grid_search", "grid": {"booster": ["dart", "gblinear"]}},
    ),
    example(Regressor, {"booster": "dart"}, **WARM, first={"booster": "dart"}),
    *(example(kind, {"max_bin": 9}, **WARM, first={"max_bin": 9}) for kind in (Regressor, Forest)),
    example(
        Regressor,
        {"multi_strategy": OUT},
        **WARM,
        y=np.c_[Y, Y],
        multi_strategy="one_output_per_tree",
        first={"multi_strategy": OUT},
    ),
    *(example(kind, {"n_estimators": 6}, **WARM, first={"n_estimators": 5}) for kind in (Regressor, Forest)),
    *(
        example(kind, {"first": {}}, **WARM, **{name: [-1, 0]}, first={name: OUT})
        for kind, name in [(Regressor, "monotone_constraints"), (Forest, "monotonic_cst")]
    ),
    example(Regressor, {"base_margin": MARGINS}, **WARM, first={"base_margin": MARGINS}),
    alone(Regressor, "text_scores", {"first": {}}, **WARM, **REVIEWS, first={"text_scores": OUT}),
    *(alone(Regressor, name, booster="gblinear") for name in FOR_TREES),
    alone(Regressor, "category_counts", {"target_statistics": OUT}, target_statistics=False),
    example(
        Regressor,
        *({"category_pairs": OUT}, {"target_statistics": OUT}),
        **{"category_pairs": [(0, 1)], "categorical_features": [0, 1], "target_statistics": False},
    ),
    example(Regressor, {"booster": OUT}, {"objective": "huber"}, booster="gblinear", objective="absolute_error"),
    alone(Regressor, "quantile_alpha", booster="gblinear")._replace(
        changes=[{"objective": "huber", "quantile_alpha": OUT}]
    ),
    *(alone(Regressor, name, {"booster": "dart"}) for name in FOR_DART),
    *(
        alone(Survival if kind.task.name == "survival" else Regressor, name, {"objective": kind.name})
        for name, kind in LOSSES.items()
    ),
    *(example(kind, {"balance_total": OUT}, balance_total=True) for kind in (Regressor, Classifier)),
    example(
        Regressor,
        {"eval_metric": mean_width},
        objective="quantile",
        quantile_alpha=[0.1, 0.9],
        eval_metric="explained_variance",
    ),
    *(alone(Regressor, name, {"sampling_method": "goss"}) for name in ("top_rate", "other_rate")),
    alone(Regressor, "subsample", {"sampling_method": OUT}, sampling_method="goss"),
    alone(Regressor, "validation_fraction", validation_split=SPLITTER, early_stopping_rounds=1),
    alone(Regressor, "coverage", {"base_margin": OUT}, base_margin=MARGINS),
    example(Regressor, {"base_margin_eval_set": [MARGINS[:20]]}, base_margin=MARGINS, eval_set=OTHER_ROWS),
    example(Regressor, {"eval_set": [(X, Y)]}, eval_set=lambda: [(binned(), Y)]),
    example(Regressor, TABLE, X=binned, booster="gblinear"),
    example(Regressor, TABLE, X=binned, effort="thorough"),
    example(AdaBoost, TABLE, X=binned, estimator=GaussianNB()),
    *(example(kind, TABLE, {"max_bin": 256}, X=binned, max_bin=9) for kind in (Regressor, Forest, AdaBoost)),
    example(Tree, TABLE, {"max_bin": 256}, {"max_bin": OUT}, X=binned, max_bin=9),
    alone(Regressor, "calendar_parts", {"X": DATES}, X=lambda: Dataset(DATES)),
    alone(Regressor, "categorical_features", {"X": lambda: Dataset(X, categorical_features=[1])}, X=binned),
    alone(Forest, "categorical_features", {"first": {}}, **WARM, first={"categorical_features": OUT}),
    *(alone(AdaBoost, name, estimator=GaussianNB()) for name in ("resample", *ADABOOSTS_OWN)),
    *(
        example(AdaBoost, {"estimator": Tree(), name: SAMPLES[name]}, estimator=Tree(**{name: SAMPLES[name]}))
        for name in ADABOOSTS_OWN
    ),
    *(
        example(AdaBoost, {"estimator": Tree()}, estimator=Tree(**{name: SAMPLES[name]}))
        for name in ("ccp_alpha", "ccp_folds", "ccp_rule")
    ),
    *(alone(Tree, name, {"ccp_alpha": "cv"}) for name in ("ccp_folds", "ccp_rule")),
    example(Tree, {"missing": OUT}, {"monotonic_cst": OUT}, missing="surrogate", monotonic_cst=[1, 0]),
    example(Tree, {"missing": "surrogate"}, {"max_surrogates": OUT}, max_surrogates=1),
    example(Forest, {"bootstrap": True}, {"max_samples": 0.5}, oob_score=True, bootstrap=False, n_estimators=30),
    example(gpuboost.StackingClassifier, {"cv": OUT}, {"holdout": OUT}, estimators=[("a", Tree())], holdout=0.5, cv=2),
]
HOLDOUT = ("validation_fraction", "validation_split")
IDLERS = [
    *(alone(Regressor, name, {"early_stopping_rounds": 1}) for name in HOLDOUT),
    alone(Regressor, "validation_fraction", through="dask"),
    alone(Regressor, "validation_fraction", effort="thorough", **WARM, first={}),
    *(alone(Regressor, name, eval_set=OTHER_ROWS, n_estimators="auto") for name in HOLDOUT),
    alone(Regressor, "validation_split", eval_set=[(X + 1, Y)], early_stopping_rounds=1),
    *(alone(Regressor, "validation_fraction", through=way, n_estimators="auto") for way in ("cv", "grid_search")),
    *(alone(Regressor, "validation_split", through=way, cv=SPLITTER) for way in ("cv", "grid_search")),
    *(alone(Regressor, "grow_policy", {"max_leaves": 4}, through=way) for way in ("fit", "grid_search")),
    example(Regressor, {"max_leaves": 4}, through="grid_search", grid={"grow_policy": ["depthwise", "lossguide"]}),
    *(alone(kind, "multi_strategy") for kind in (Ranker, Survival)),
    alone(Regressor, "normalize_type", {"rate_drop": OUT}, booster="dart", rate_drop=0),
    alone(Regressor, "sample_type", {"skip_drop": OUT}, booster="dart", skip_drop=1),
    *(alone(Regressor, name, {"skip_drop": OUT}, booster="dart", skip_drop=1) for name in ("rate_drop", "one_drop")),
    example(Tree, {"ccp_alpha": 0.1}, {"prune_criterion": OUT}, prune_criterion="misclassification"),
    *(example(kind, {"random_state": 7}, **WARM, first={"random_state": 7}) for kind in (Regressor, Forest)),
    example(Regressor, {"base_score": 2}, {"base_score": OUT}, **WARM, base_score=3, first={"base_score": 2}),
    *(
        alone(Regressor, name, {"first": {}}, **WARM, X=table, y=np.resize(Y, len(table)), first={name: OUT})
        for name, table in (("target_statistics", CROWDED), ("calendar_parts", DATES))
    ),
    alone(
        Regressor,
        *("category_pairs", {"first": {}}),
        **WARM | {"categorical_features": [0, 1], "first": {"category_pairs": [(0, 1)]}},
    ),
    *(example(kind, {"n_estimators": 5}, **WARM, first={"n_estimators": 4}) for kind in (Regressor, Forest)),
]


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    monkeypatch.setattr(defaults, "limit_rounds", lambda given, rate: 3)


@pytest.fixture(scope="module")
def open_cluster():
    with lazy_cluster() as opener:
        yield opener


def change(settings, changes):
    return {name: value for name, value in (settings | changes).items() if value is not OUT}


def run(kind, settings, open_cluster=None, table=X):
    """Make the call. With no `open_cluster`, a Dask estimator gets its arguments as they are."""
    settings = {
        name: value() if name in ("X", "eval_set") and callable(value) else value for name, value in settings.items()
    }
    way, first = settings.pop("through", "fit"), settings.pop("first", None)
    names = inspect.signature(kind).parameters.keys() - ({"cv"} if way != "fit" else set())
    y = Y > 5 if "Classifier" in kind.__name__ else {"event": Y > 2, "time": Y} if kind is Survival else Y
    queries = {"qid": QID} if kind is Ranker and "group" not in settings else {}
    usual = {"X": table, "y": y} | queries
    arguments = usual | {name: value for name, value in settings.items() if name not in names}
    parameters = {name: value for name, value in ({"n_estimators": 2} | settings).items() if name in names}
    model = kind(**parameters)
    if first is not None:
        margins = {name: value for name, value in first.items() if name == "base_margin"}
        earlier = kind(**change(parameters | {"n_estimators": 2}, first | {"base_margin": OUT}))
        with warnings.catch_warnings(action="ignore"):
            earlier.fit(settings.get("X", X), arguments["y"], **queries, **margins)
        model = earlier.set_params(**model.get_params())
    if way == "dask":
        model = for_dask(model)
        if open_cluster:
            open_cluster()
            arguments = {name: pytest.importorskip("dask.array").from_array(each) for name, each in arguments.items()}
    if way == "grid_search":
        return gpuboost.grid_search(model, **{"grid": {"reg_lambda": [1, 2]}, "cv": 2} | arguments)
    if way == "cross_validate":
        return cross_validate(model, **arguments, cv=2, error_score="raise")
    return gpuboost.cv(model, **{"cv": 2} | arguments) if way == "cv" else model.fit(**arguments)


def refuse(each):
    with pytest.raises(ValueError, match="cannot be used") as raised:
        run(each.kind, each.settings, table=Untouchable())
    return str(raised.value)


def raise_warning(each):
    with pytest.raises(UserWarning, match="has no effect") as raised:
        run(each.kind, each.settings, table=Untouchable())
    return str(raised.value)


def name_example(each):
    return "-".join(
        [each.kind.__name__, *(value if name == "through" else name for name, value in each.settings.items())]
    )


@pytest.mark.parametrize(
    ("rows", "examples", "provoke", "relation"),
    [(REFUSED, REFUSALS, refuse, "cannot be used"), (IDLE, IDLERS, raise_warning, "has no effect")],
    ids=["refused", "idle"],
)
def test_every_row_has_an_example_that_is_caught_before_x_is_read(rows, examples, provoke, relation):
    heads = {
        f"{first.words} {relation} {second.preposition} {second.words}".replace("`", "") for first, second, _ in rows
    }
    assert len(heads) == len(rows)
    assert {provoke(each).partition(". ")[0].lower() for each in examples} == set(map(str.lower, heads))


@pytest.mark.parametrize("each", [*REFUSALS, *IDLERS], ids=name_example)
def test_following_the_advice_gives_a_fit_with_no_warning(each, open_cluster):
    message = refuse(each) if any(each is other for other in REFUSALS) else raise_warning(each)
    for changes in each.changes:
        for name in changes.keys() - {"through", "first", "X", "grid", "estimator"}:
            assert re.search(rf"\b{name}\b", message), f"The message does not advise changing {name}: {message}"
        run(each.kind, change(each.settings, changes), open_cluster)


@pytest.mark.parametrize("each", IDLERS, ids=name_example)
def test_an_idle_parameter_warns_once_at_the_callers_line(each, open_cluster):
    with warnings.catch_warnings(record=True, action="always") as caught:
        run(each.kind, each.settings, open_cluster)
    assert [warning.filename for warning in caught if "has no effect" in str(warning.message)] == [__file__]


@pytest.mark.parametrize(
    "model", [Regressor(n_estimators=1, grow_policy="lossguide"), Tree(prune_criterion="misclassification")]
)
def test_a_fit_that_starts_again_on_the_cpu_warns_once(model):
    with emulated_gpu(memory_bytes=100), tuning.override(min_gpu_fit_cells=1), pytest.warns(UserWarning) as caught:
        clone(model).fit(X, Y)
    assert ["has no effect" in str(each.message) for each in caught] == [True, False]


@pytest.mark.parametrize(
    "settings",
    [
        {"n_estimators": "auto"},
        {"n_estimators": "auto", "eval_set": [(X.copy(), Y.copy())]},  # the training table cannot judge
        {"effort": "thorough"},
        {"coverage": 0.5},
        {"coverage": 0.5, "eval_set": OTHER_ROWS},
        {"coverage": 0.5, "through": "grid_search", "cv": TimeSeriesSplit(2)},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_a_fit_that_holds_rows_out_does_not_warn(settings):
    run(Regressor, {"validation_fraction": 0.3, "validation_split": "last", **settings})


@pytest.mark.parametrize(
    ("kind", "settings", "other"),
    [
        *(
            (kind, {"objective": loss.name, "base_score": 0.3, "y": Y / 11 if kind is Regressor else OUT}, 0.31)
            for loss in OBJECTIVES.values()
            for kind in (Regressor, Classifier, Survival)
            if loss.task == kind._task and loss.name != "custom"
        ),
        (Ranker, {"base_score": 0.3, "y": Y // 3}, 0.31),
        (Regressor, {"objective": with_rows, "base_score": 3}, 4),
        (Regressor, {"objective": "quantile", "quantile_alpha": [0.1, 0.9], "base_score": 3}, 4),
        (Regressor, {"objective": "gamma", "balance_total": True, "base_score": 3}, 4),
        (Regressor, {"booster": "gblinear", "base_score": 3}, 4),
        (Regressor, {"booster": "dart", "base_score": 0.001, "y": Y * 1e12}, 4),
        (Regressor, {"base_score": [1, 2], "y": np.c_[Y, Y]}, 2),
        (Classifier, {"base_score": [0.3, 0.7]}, 0.3),
        (Classifier, {"base_score": [0.2, 0.3, 0.5], "y": QID % 3}, [0.3, 0.2, 0.5]),
    ],
)
def test_a_warm_start_warns_only_of_a_base_score_that_differs(kind, settings, other):
    settings = change(WARM, settings)
    run(kind, settings | {"first": {}})
    with pytest.raises(UserWarning, match="A new base_score has no effect"):
        run(kind, settings | {"base_score": other, "first": {"base_score": settings["base_score"]}})


@pytest.mark.parametrize("base_score", ["high", [1, 2], 10**400], ids=["text", "list", "huge"])
def test_a_warm_start_refuses_an_invalid_base_score(base_score):
    with pytest.raises(ValueError, match="base_score must be a number"):
        run(Regressor, WARM | {"base_score": base_score, "first": {"base_score": OUT}})


@pytest.mark.parametrize("kind", [Tree, gpuboost.DecisionTreeRegressor])
@pytest.mark.parametrize("options", [{}, {"max_bin": 4}])
def test_a_default_tree_takes_the_bins_of_a_dataset(kind, options):
    dataset = Dataset(X, **options)
    expected = kind(max_bin=dataset.max_bin).fit(X, Y).predict(X)
    np.testing.assert_array_equal(kind().fit(dataset, Y).predict(X), expected)


def test_a_warm_start_is_silent_about_parts_and_buckets_that_the_first_fit_lacked():
    off = {"calendar_parts": False, "target_statistics": False}
    run(Regressor, WARM | off | {"first": dict.fromkeys(off, OUT)})
    model = Regressor(effort="thorough", **off).fit(X, X[:, 0] * X[:, 1])
    assert model._fitted.schema.derived
    model.set_params(warm_start=True, n_estimators=model.n_estimators_ + 1).fit(X, Y)


def test_settings_that_gpuboost_chose_or_translated_do_not_warn():
    Regressor(**Regressor().fit(X, Y).chosen_params_).fit(X, Y)
    grid = {"max_leaves": [None, 2], "grow_policy": ["lossguide"]}
    assert run(Regressor, {"through": "grid_search", "grid": grid}).best_params["max_leaves"] is None
    xgb.train({"grow_policy": "lossguide", "rate_drop": 0, "sample_type": "weighted"}, xgb.DMatrix(X, Y), 2)
    Tree(prune_criterion="misclassification").cost_complexity_pruning_path(X, Y > 5)


def test_from_dtype_counts_as_not_given():
    AdaBoost(Tree(max_depth=1, categorical_features="from_dtype"), n_estimators=2).fit(X, Y > 5)
    AdaBoost(GaussianNB(), n_estimators=2, categorical_features="from_dtype").fit(X, Y > 5)


def test_the_xgboost_layer_checks_the_table_but_keeps_its_smoothed_losses():
    with pytest.raises(ValueError, match='max_depth cannot be used with booster="gblinear"'):
        xgb.train({"booster": "gblinear", "max_depth": 2}, xgb.DMatrix(X, Y), 1)
    xgb.train({"booster": "gblinear", "objective": "reg:quantileerror", "quantile_alpha": 0.3}, xgb.DMatrix(X, Y), 1)


def test_too_few_rows_for_coverage_advises_what_a_splitter_allows():
    with pytest.raises(ValueError, match="have the splitter hold out more"):
        run(Regressor, {"coverage": 0.98, "validation_split": SPLITTER})
    run(Regressor, {"coverage": 0.98, "validation_split": ShuffleSplit(1, test_size=0.9, random_state=0)})


def test_one_row_of_a_class_is_not_advised_to_use_one_fold():
    with (
        pytest.raises(ValueError, match=r"has 1 row\(s\). Use another metric"),
        warnings.catch_warnings(action="ignore"),
    ):
        run(Classifier, {"through": "cv", "eval_metric": "auc", "y": np.arange(N_ROWS) == 0})


def test_out_of_bag_needs_a_row_to_spare():
    with pytest.raises(ValueError, match="With oob_score and without bootstrap, max_samples cannot exceed 59 of"):
        run(Forest, {"oob_score": True, "bootstrap": False, "max_samples": 1.0})
