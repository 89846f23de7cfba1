import html

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.inspection import partial_dependence, permutation_importance

import gpuboost
from tests.fitted import KINDS, ODD_NAME, WITH_TREES, fit
from tests.models import signal_table


@pytest.mark.parametrize("name", WITH_TREES)
def test_importances_and_leaves_agree_with_the_table(name):
    model, X, _ = fit(name)
    table = pd.DataFrame(model.trees_table()).assign(count=1)
    sources = table["feature"].str.replace(r"^\w+ of ", "", regex=True)  # a date gets its calendar parts' credit
    for kind in ("gain", "cover", "count"):
        assert_allclose(model.get_importance(kind), table.groupby(sources)[kind].sum().reindex(X.columns, fill_value=0))
    assert model.feature_importances_.sum() == pytest.approx(1)
    leaves = model.apply(X).reshape(len(X), -1)
    reached = table.set_index(["tree", "node"]).loc[[(tree, leaf) for row in leaves for tree, leaf in enumerate(row)]]
    assert (reached["left"] == -1).all()
    if name in ("regressor", "tree", "forest"):
        assert np.ptp(model.predict(X) - reached["value"].to_numpy().reshape(leaves.shape).sum(axis=1)) < 1e-12


def test_importances_are_xgboosts(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    X, y = signal_table(1000, 3)
    X, settings = (
        np.round(X * 3),
        {"n_estimators": 5, "max_depth": 3, "learning_rate": 0.3, "reg_lambda": 1, "subsample": 1},
    )
    ours = gpuboost.GradientBoostingRegressor(**settings, min_samples_leaf=1).fit(X, y)
    theirs = xgboost.XGBRegressor(**settings, n_jobs=1).fit(X, y).get_booster()
    for kind, their_name in {"gain": "total_gain", "cover": "total_cover", "count": "weight"}.items():
        scores = theirs.get_score(importance_type=their_name)
        assert_allclose(ours.get_importance(kind), [scores.get(f"f{column}", 0) for column in range(3)], rtol=1e-4)


@pytest.mark.parametrize("name", KINDS)
def test_a_report_keeps_names_as_text(name):
    model = fit(name)[0]
    text, page = str(model.describe()), model.describe()._repr_html_()
    assert type(model).__name__ in text and "5: 2 number, 2 categorical, 1 date" in text
    assert "<b>" not in page and "<u>" not in page
    if name == "tree":
        assert ODD_NAME in text and html.escape(ODD_NAME) in page


@pytest.mark.parametrize("kind", [gpuboost.GradientBoostingRegressor, gpuboost.RandomForestRegressor])
def test_scikit_learns_inspection_works(kind):
    _, X, y = fit("tree")
    model = kind(n_estimators=40).fit(X, y)
    towns = partial_dependence(model, X.dropna(subset="town"), ["town"], categorical_features=["town"])
    assert towns["grid_values"][0][towns["average"][0].argmax()] == "Bath"
    assert np.ptp(partial_dependence(model, X.dropna(), [ODD_NAME], grid_resolution=5)["average"]) > 2
    assert (permutation_importance(model, X, y, n_repeats=1, random_state=0).importances_mean > 0).all()


def test_what_cannot_be_explained_says_why():
    with pytest.raises(NotFittedError):
        gpuboost.RandomForestRegressor().trees_table()
    linear, X, _ = fit("linear")
    assert not hasattr(linear, "feature_importances_")
    with pytest.raises(ValueError, match="no trees"):
        linear.shap_values(X)
    with pytest.raises(ValueError, match="kind must be"):
        fit("tree")[0].get_importance("weight")
