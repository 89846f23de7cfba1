"""The estimators among other tools: scikit-learn, pickles, threads and forks."""

import copy
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuboost
from gpuboost import GradientBoostingClassifier, GradientBoostingRegressor
from gpuboost.backends import tuning
from tests.models import assert_same_bits, small_problem


@parametrize_with_checks(
    [
        GradientBoostingRegressor(),
        GradientBoostingClassifier(),
        GradientBoostingRegressor(n_estimators=30, subsample=1, min_samples_leaf=1),
        GradientBoostingClassifier(n_estimators=30, subsample=1),
        GradientBoostingRegressor(n_estimators=100, booster="gblinear"),
        gpuboost.DecisionTreeRegressor(),
        gpuboost.DecisionTreeClassifier(),
        gpuboost.RandomForestRegressor(5),
        gpuboost.RandomForestClassifier(5),
        gpuboost.AdaBoostClassifier(n_estimators=10),
        gpuboost.BaggingRegressor(n_estimators=5),
        gpuboost.BaggingClassifier(n_estimators=5),
        gpuboost.StackingRegressor([("tree", gpuboost.DecisionTreeRegressor(max_depth=3))]),
        gpuboost.StackingClassifier([("tree", gpuboost.DecisionTreeClassifier(max_depth=3))]),
    ]
)
def test_scikit_learns_checks(estimator, check, request):
    samples_rows = hasattr(estimator, "bootstrap") or getattr(estimator, "n_estimators", None) == "auto"
    if "check_sample_weight_equivalence" in request.node.name and samples_rows:
        reason = "A row of weight 3 is drawn or held out as one, and three rows each on their own."
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    check(estimator)


def test_grid_search_over_a_pipeline():
    model, X, y = small_problem(3)
    pipeline = Pipeline([("scale", StandardScaler()), ("model", model)])
    search = GridSearchCV(pipeline, {"model__n_estimators": [1, 20]}, scoring="neg_log_loss", cv=3, error_score="raise")
    assert search.fit(X, y).best_estimator_["model"].n_estimators_ == 20


@pytest.mark.parametrize("way", ["pickle", "deepcopy", "joblib", "memory map"])
def test_a_copy_made_after_predicting_outlives_the_original(device, way, tmp_path):
    model, X, y = small_problem(3, device=device)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(a=np.sign(X[:, 0]).astype(str)).astype({"a": "category"})
    expected = model.fit(frame, y).predict_proba(frame)
    if way in ("pickle", "deepcopy"):
        copied = pickle.loads(pickle.dumps(model)) if way == "pickle" else copy.deepcopy(model)
    else:
        joblib.dump(model, tmp_path / "model")
        copied = joblib.load(tmp_path / "model", mmap_mode="r" if way == "memory map" else None)
    model._forest.values[...] = np.nan  # would show if the copy still pointed here
    del model
    assert_same_bits(copied.predict_proba(frame), expected)


def test_threads_fit_and_predict_at_once(device):
    estimator, X, y = small_problem(3, n_jobs=2, device=device)
    estimators = [clone(estimator).set_params(max_depth=depth) for depth in (1, 2, 3, 4)]
    expected = [clone(each).fit(X, y).predict_proba(X) for each in estimators]
    with tuning.override(min_cells_per_thread=1), ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda each: each.fit(X, y), estimators))
        for model, probabilities in zip(models, expected, strict=True):
            for actual in pool.map(model.predict_proba, [X] * 8):
                assert_same_bits(actual, probabilities)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a fork that is safe after threads, as on Linux")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_child_forked_after_a_fit_can_predict_and_fit():
    model, X, y = small_problem(0, n_jobs=2, device="cpu")

    def in_child():
        assert_same_bits(model.predict(X), expected)
        assert_same_bits(model.fit(X, y).predict(X), expected)

    with tuning.override(min_cells_per_thread=1):
        expected = model.fit(X, y).predict(X)
        child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
        child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_fit_imports_no_more_of_scikit_learn_than_its_base_classes():
    """Its metrics and splitters bring much of SciPy with them, which takes longer than a small fit."""
    script = (
        "import sys, sklearn.base; before = set(sys.modules)\n"
        "import gpuboost; gpuboost.GradientBoostingClassifier().fit([[0], [1]] * 20, [0, 1] * 20).predict([[1]])\n"
        "print([name for name in set(sys.modules) - before if name.startswith('sklearn.')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
