"""A size past a limit is refused by name, before it costs memory. The huge inputs are views that take none."""

import itertools
import tracemalloc

import numpy as np
import pytest
from scipy.sparse import coo_array
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import KFold, LeaveOneOut, LeavePOut, RepeatedKFold, ShuffleSplit

import gpuboost
from gpuboost import (
    AdaBoostClassifier,
    BaggingClassifier,
    BaggingRegressor,
    Dataset,
    DecisionTreeRegressor,
    RandomForestRegressor,
    StackingRegressor,
    cv,
    grid_search,
    limits,
)
from tests.models import signal_table

HUGE = 10**13
X, Y = signal_table(60, 3)
LABELS = (Y > 0).astype(int)
LONG = np.arange(20_000.0)
MEMBERS = [("tree", DecisionTreeRegressor())]


def view(*shape):
    return np.broadcast_to(1, shape)


def sparse(*shape):
    return coo_array(([1.0], ([0], [0])), shape=shape)


def booster(kind="Regressor", **changes):
    return getattr(gpuboost, f"GradientBoosting{kind}")(**{"n_estimators": 1} | changes)


def survival():
    return booster("Survival").fit(X, np.rec.fromarrays([Y > 0, np.exp(Y)], names="event,time"))


# By limit, the argument that the message names, and a call.
CASES = {
    "MAX_ROWS": [
        ("X", lambda: booster().fit(view(HUGE, 3), Y)),
        ("X", lambda: booster(booster="gblinear").fit(sparse(HUGE, 3), Y)),
        ("X", lambda: booster().fit(X, Y).predict(sparse(HUGE, 3))),
        ("X", lambda: Dataset(sparse(HUGE, 3))),
        ("X", lambda: BaggingRegressor().fit(sparse(HUGE, 3), Y)),
        ("X", lambda: StackingRegressor(MEMBERS).fit(sparse(HUGE, 3), Y)),
        ("X", lambda: AdaBoostClassifier(ExtraTreesClassifier()).fit(sparse(HUGE, 3), LABELS)),
        ("y", lambda: booster().fit(X, range(HUGE))),
        ("y", lambda: booster("Classifier").fit(X, LABELS).score(X, view(HUGE))),
        ("y", lambda: Dataset.from_batches(lambda: [(X, view(HUGE))])),
        ("sample_weight", lambda: booster().fit(X, Y, range(HUGE))),
        ("sample_weight", lambda: booster().fit(X, Y).score(X, Y, view(HUGE))),
        ("sample_weight", lambda: Dataset(X, sample_weight=range(HUGE))),
        ("base_margin", lambda: booster().fit(X, Y, base_margin=view(HUGE))),
        ("groups", lambda: booster().fit(X, Y, groups=range(HUGE))),
        ("qid", lambda: booster("Ranker").fit(X, LABELS, qid=range(HUGE))),
        ("group", lambda: booster("Ranker").fit(X, LABELS, group=view(HUGE))),
        ("times", lambda: survival().predict_survival(X, view(HUGE))),
        ("max_samples", lambda: BaggingRegressor(max_samples=HUGE).fit(X, Y)),
    ],
    "MAX_COLUMNS": [
        ("X", lambda: DecisionTreeRegressor().fit(sparse(60, HUGE), Y)),
        ("X", lambda: booster().fit([range(HUGE)] * 60, Y)),
        ("X", lambda: booster().fit(X, Y).predict([range(HUGE)])),
        ("X", lambda: booster().fit(X, Y, eval_set=[(sparse(60, HUGE), Y)])),
        ("base_score", lambda: booster("Classifier", base_score=range(HUGE)).fit(X, LABELS)),
        ("monotone_constraints", lambda: booster(monotone_constraints=view(HUGE)).fit(X, Y)),
        ("monotonic_cst", lambda: DecisionTreeRegressor(monotonic_cst=range(HUGE)).fit(X, Y)),
        ("interaction_constraints", lambda: booster(interaction_constraints=[[0], range(HUGE)]).fit(X, Y)),
        ("categorical_features", lambda: booster(categorical_features=range(HUGE)).fit(X, Y)),
        ("categorical_features", lambda: Dataset(X, categorical_features=range(HUGE))),
    ],
    "MAX_OUTPUTS": [
        ("y", lambda: booster().fit(X, view(60, HUGE))),
        ("y", lambda: Dataset.from_batches(lambda: [(X, view(60, HUGE))])),
        ("base_margin", lambda: booster().fit(X, Y).predict(X, base_margin=view(60, HUGE))),
        ("quantile_alpha", lambda: booster(objective="quantile", quantile_alpha=(1 + LONG) / 30_000).fit(X, Y)),
    ],
    "MAX_CLASSES": [
        ("y", lambda: booster("Classifier").fit(LONG[:, None], LONG)),
        ("y", lambda: BaggingClassifier().fit(LONG[:, None], LONG)),
    ],
    "MAX_ESTIMATORS": [
        ("n_estimators", lambda: booster(n_estimators=HUGE).fit(X, Y)),
        ("n_estimators", lambda: cv(booster(n_estimators=HUGE), X, Y)),
        ("n_estimators", lambda: RandomForestRegressor(10**30).fit(X, Y)),
        ("n_estimators", lambda: BaggingRegressor(n_estimators=HUGE).fit(X, Y)),
        ("n_estimators", lambda: AdaBoostClassifier(ExtraTreesClassifier(), n_estimators=HUGE).fit(X, LABELS)),
    ],
    "MAX_FOLDS": [
        ("cv", lambda: cv(booster(), LONG[:, None], LONG, len(LONG))),
        ("cv", lambda: cv(booster(), LONG[:, None], LONG, LeaveOneOut())),
        ("cv", lambda: cv(booster(), X, Y, LeavePOut(20))),
        ("cv", lambda: cv(booster(), X, Y, RepeatedKFold(n_repeats=HUGE))),
        ("cv", lambda: cv(booster(), X, Y, itertools.repeat(([0, 1], [2])))),
        ("cv", lambda: grid_search(booster(), {"gamma": [0]}, X, Y, ShuffleSplit(HUGE))),
        ("cv", lambda: StackingRegressor(MEMBERS, cv=KFold(len(LONG))).fit(LONG[:, None], LONG)),
        ("validation_split", lambda: booster(n_estimators="auto", validation_split=ShuffleSplit(HUGE)).fit(X, Y)),
        ("ccp_folds", lambda: DecisionTreeRegressor(ccp_alpha="cv", ccp_folds=len(LONG)).fit(LONG[:, None], LONG)),
    ],
    "MAX_CANDIDATES": [
        ("grid", lambda: grid_search(booster(), {"max_depth": range(HUGE), "gamma": range(HUGE)}, X, Y)),
    ],
    # Each X is invalid too, so that nothing starts even if the number is let through.
    "MAX_JOBS": [
        ("n_jobs", lambda: booster(n_jobs=HUGE).fit(None, Y)),
        ("n_jobs", lambda: Dataset(None, n_jobs=HUGE)),
        ("n_jobs", lambda: RandomForestRegressor(n_jobs=HUGE).fit(None, Y)),
        ("n_jobs", lambda: BaggingRegressor(n_jobs=HUGE).fit(None, Y)),
        ("n_jobs", lambda: StackingRegressor(MEMBERS, n_jobs=HUGE).fit(None, Y)),
    ],
}


@pytest.mark.parametrize(("limit", "argument", "call"), [(limit, *case) for limit in CASES for case in CASES[limit]])
def test_a_size_past_a_limit_is_refused_before_it_takes_memory(limit, argument, call):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=rf"\b{argument} .*more than the limit {limit} = "):
            call()
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


def test_a_size_at_a_limit_is_taken(monkeypatch):
    for name in ("MAX_ESTIMATORS", "MAX_FOLDS", "MAX_CANDIDATES", "MAX_JOBS"):
        monkeypatch.setattr(limits, name, 2)
    found = grid_search(booster(n_estimators=2, n_jobs=2), {"gamma": [0, 1]}, X, Y, KFold(2))
    assert len(found.results["params"]) == 2


@pytest.mark.parametrize("ending", [{"early_stopping_rounds": 2}, {"callbacks": [lambda finished: True]}])
def test_rounds_have_no_limit_if_something_else_can_end_the_fit(ending):
    assert booster(n_estimators=10**30, **ending).fit(X, Y).n_estimators_ < 1000
