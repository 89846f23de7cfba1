from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import gpuboost
from gpuboost.backends import tuning
from gpuboost.data.tables.placement import on_host
from tests.fitted import WITH_TREES, fit, raw_scores
from tests.models import assert_same_bits, signal_table, small_problem


def brute_force(model, row):
    """Shapley's formula over all subsets of columns, from the table of the trees alone."""
    nodes = pd.DataFrame(model.trees_table())
    trees, n_scores = [part.to_dict("records") for _, part in nodes.groupby("tree")], np.size(model.expected_value_)

    def expect(tree, index, known):
        node = tree[index]
        if node["left"] < 0:
            if "value" in node:
                return np.eye(n_scores)[node["output"]] * node["value"]
            return np.array([node[f"value_{score}"] for score in range(n_scores)])
        part, _, column = node["feature"].rpartition(" of ")
        if column not in known:
            return sum(
                tree[node[side]]["weight"] / node["weight"] * expect(tree, node[side], known)
                for side in ("left", "right")
            )
        value = {"": row[column], "weekday": row["when"].weekday(), "day": row["when"].day}[part]
        if pd.isna(value):
            goes_left = node["missing_goes_left"]
        elif node["left_levels"] is not None:
            goes_left = value in node["left_levels"]
        else:
            goes_left = (value.timestamp() if isinstance(value, pd.Timestamp) else value) <= node["threshold"]
        return expect(tree, node["left" if goes_left else "right"], known)

    names = list(row.index)
    subsets = [frozenset(each) for size in range(len(names) + 1) for each in combinations(names, size)]
    worth = {known: sum(expect(tree, 0, known) for tree in trees) for known in subsets}
    return [
        sum(
            (worth[known | {name}] - worth[known]) / len(names) / comb(len(names) - 1, len(known))
            for known in subsets
            if name not in known
        )
        for name in names
    ]


@pytest.mark.parametrize("name", [name for name in WITH_TREES if name != "surrogates"])
def test_values_equal_brute_force(name):
    model, X, _ = fit(name)
    values = model.shap_values(X[:4])
    assert_allclose(values.reshape(4, 5, -1), [brute_force(model, X.iloc[row]) for row in range(4)], atol=1e-12)


@pytest.mark.parametrize("name", WITH_TREES)
def test_values_add_up_to_the_raw_score_with_equal_bits_on_a_gpu(gpu, name):
    model, X, _ = fit(name)
    values, scores = model.shap_values(X), raw_scores(name, model, X)
    assert values.shape == (300, 5, *scores.shape[1:])
    sums = values.sum(axis=1) + model.expected_value_
    assert_allclose(np.sort(sums) if name == "quantiles" else sums, scores, atol=1e-12)
    with tuning.override(min_gpu_explained_rows=1, chunk_bytes=10_000, gpu_spare_fraction=0):
        assert_same_bits(model.set_params(device="cuda").shap_values(X[:40]), values[:40])


def test_deep_trees_on_any_kind_of_array(gpu):
    X, y = signal_table(3000, 14, missing=0.1)
    model = gpuboost.DecisionTreeRegressor(device="cpu").fit(X, y)
    values = model.shap_values(X[:600])
    assert model.get_depth() > 20
    assert_allclose(values.sum(axis=1) + model.expected_value_, y[:600], atol=1e-11)
    assert model.expected_value_ == pytest.approx(y.mean())
    assert_same_bits(model.shap_values(csr_array(X[:3])), values[:3])
    assert_same_bits(on_host(model.shap_values(gpu.to_device(X[:3]))), values[:3])


def test_xgboost_finds_the_same_values_in_the_exported_model(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    X, y = signal_table(2000, 8, missing=0.1)
    model = gpuboost.GradientBoostingRegressor(n_estimators=20, max_depth=7).fit(X := X.astype(np.float32), y)
    model.export_xgboost(tmp_path / "model.json")
    expected = xgboost.Booster(model_file=tmp_path / "model.json").predict(xgboost.DMatrix(X), pred_contribs=True)
    assert_allclose(np.c_[model.shap_values(X), np.full(2000, model.expected_value_)], expected, atol=1e-5)


@pytest.mark.parametrize("has_outputs", [False, True])
def test_xgboost_finds_the_same_interactions(has_outputs, tmp_path):
    """Of squared error, as XGBoost's background is the hessians and ours the weights."""
    xgboost = pytest.importorskip("xgboost")
    model, X, y = small_problem(0, 1000, n_estimators=10, max_depth=7)
    y = np.c_[y, y * y] if has_outputs else y
    model.fit(X := X.astype(np.float32), y).export_xgboost(tmp_path / "model.json")
    booster = xgboost.Booster(model_file=tmp_path / "model.json")
    expected = booster.predict(xgboost.DMatrix(X[:99]), pred_interactions=True)[..., :-1, :-1]
    assert_allclose(
        model.shap_interaction_values(X[:99]), np.moveaxis(expected, 1, -1) if has_outputs else expected, atol=1e-5
    )


@pytest.mark.parametrize("name", ["regressor", "multiclass", "outputs", "surrogates", "forest", "samme"])
def test_interactions_add_up_to_the_values_with_equal_bits_on_a_gpu(gpu, name):
    model, X, _ = fit(name)
    pairs = model.shap_interaction_values(X)
    assert_allclose(pairs.sum(axis=2), model.shap_values(X), atol=1e-12)
    assert_allclose(pairs, pairs.swapaxes(1, 2), atol=1e-12)
    with tuning.override(min_gpu_explained_rows=1, chunk_bytes=40_000, gpu_spare_fraction=0):
        assert_same_bits(model.set_params(device="cuda").shap_interaction_values(X[:40]), pairs[:40])


@pytest.mark.parametrize("name", ["regressor", "multiclass"])
def test_an_explanation_works_in_shaps_plots(name):
    shap, plt = pytest.importorskip("shap"), pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")
    model, X, _ = fit(name)
    explanation = model.explanation(X)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, raw_scores(name, model, X), atol=1e-12)
    one = explanation if name == "regressor" else explanation[:, :, "top"]
    plots = shap.plots
    for plot, part in [
        (plots.bar, one),
        (plots.beeswarm, one),
        (plots.scatter, one[:, "count"]),
        (plots.waterfall, one[1]),
    ]:
        plt.close("all")
        plot(part, show=False)
        plt.gcf().canvas.draw()
    assert any(
        f"{X['shop'][1]} = shop" in " ".join(label.get_text().split()) for label in plt.gcf().axes[0].get_yticklabels()
    )
    plt.close("all")


def test_a_model_with_no_split_explains_nothing(device):
    model = gpuboost.GradientBoostingRegressor(n_estimators=2, subsample=1, device=device).fit([[1.0], [1.0]], [3, 5])
    assert (model.shap_values([[7.0]]).tolist(), model.expected_value_) == ([[0]], 4)
