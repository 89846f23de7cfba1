"""The CPU's vector code gives the bits of its plain code. Its instructions differ by platform, so each runs this."""

import numpy as np
import pytest
from sklearn.base import clone

from gpuboost import DecisionTreeRegressor, RandomForestRegressor
from gpuboost.backends import tuning
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.growth.boosting import CpuGrowth
from gpuboost.backends.protocol import FeatureCuts
from tests.models import assert_same_bits, assert_same_model, raw_scores, signal_table
from tests.plain import plain_classifier, plain_regressor

EDGE_VALUES = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, -5e-324]
BY_WALKS, BY_MASKS = {"walk_cost_factor": 0}, {"walk_cost_factor": 1e12}


@pytest.fixture
def scratches(monkeypatch):
    """The scratch memory of each growth that starts, which tells the paths that it takes."""
    found, start = [], CpuGrowth.__init__

    def start_and_note(growth, *arguments):
        start(growth, *arguments)
        found.append(growth.scratch)

    monkeypatch.setattr(CpuGrowth, "__init__", start_and_note)
    return found


def mixed_table(n_rows):
    """Eight numbers, two of them with gaps and one with fewer values, and then 5 and 200 categories."""
    rng = np.random.default_rng(1)
    X, y = signal_table(n_rows, 8)
    X[:, 2] = np.round(X[:, 2] * 20)
    X[:, [1, 7]] = np.where(rng.random((n_rows, 2)) < 0.15, np.nan, X[:, [1, 7]])
    codes = rng.integers(0, [5, 200], (n_rows, 2))
    y += np.isnan(X[:, 1]) + np.sin(codes).sum(axis=1) / 2
    return np.hstack([X, codes]), y, {"categorical_features": [8, 9], "target_statistics": False, "device": "cpu"}


def fit_with(settings, model, X, y, weights=None):
    with tuning.override(**settings):
        return clone(model).fit(X, y, weights)


def assert_masks_equal_walks(model, X):
    with tuning.override(**BY_WALKS):
        expected = raw_scores(model, X)
    with tuning.override(**BY_MASKS):
        assert_same_bits(raw_scores(model, X), expected)
        *_, last = (model.staged_decision_function if hasattr(model, "classes_") else model.staged_predict)(X)
    assert_same_bits(last, expected)
    assert model._forest.predictor.cpu_masking.is_prepared


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_edges", [0, 1, 8, 9, 15, 16, 17, 254, 255, 256, 4095, 4096, 65_534])
def test_a_value_at_or_beside_any_edge_gets_its_bin(n_edges, dtype):
    rng = np.random.default_rng(n_edges)
    edges = np.sort(np.r_[[-1e300, 1e300, 0.0, 1e-60, 0.5], rng.normal(size=n_edges)][-n_edges - 5 :][:n_edges])
    with np.errstate(over="ignore"):
        near = np.r_[edges, EDGE_VALUES].astype(dtype)
        values = np.r_[near, np.nextafter(near, dtype(np.inf)), np.nextafter(near, dtype(-np.inf))]
    cuts = FeatureCuts(np.r_[edges, np.inf], np.r_[edges, np.inf], is_exact=False)
    with CpuBackend(2) as backend:
        bins, _ = backend.bin_matrix(values[:, None], None, [cuts], np.zeros(1, bool))
    expected = np.where(np.isnan(values), 0, 1 + np.searchsorted(edges, values.astype(np.float64)))
    np.testing.assert_array_equal(bins.columns[0], expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_classes", [0, 3])
def test_edge_values_and_thresholds_themselves_go_the_same_way_on_masks(n_classes, dtype):
    rng = np.random.default_rng(0)
    X, y = signal_table(1101, 4, missing=0.1)
    X[:, 1] = rng.choice([-1, 1, np.inf, -np.inf], len(y))  # one cut is at zero
    y += np.tanh(X[:, 1]) + 3 * np.isnan(X[:, 2])
    kind, y = (plain_classifier, np.floor(y) % n_classes) if n_classes else (plain_regressor, y)
    model = kind(n_estimators=5, max_depth=6, min_child_weight=8, device="cpu").fit(X, y)
    X = rng.choice([*model._forest.nodes["threshold"][:90], *EDGE_VALUES * 8], X.shape).astype(dtype)
    assert_masks_equal_walks(model, X)
    with tuning.override(**BY_WALKS):
        leaves = model.apply(X)
    with tuning.override(**BY_MASKS):
        assert_same_bits(model.apply(X), leaves)


@pytest.mark.parametrize("max_depth", [8, 9, 13])
def test_masks_follow_categories_and_deep_trees(max_depth):
    X, y, options = mixed_table(3000)
    model = plain_regressor(n_estimators=3, max_depth=max_depth, **options).fit(X, y)
    walker = model._forest.predictor.walker
    assert walker.walks["depth"].max() == max_depth and walker.category_bins.max() >= 128
    X[::7, 8:] = [np.nan, 777]
    assert_masks_equal_walks(model, X)


def test_masks_follow_more_thresholds_than_a_byte_has_values():
    X = np.random.default_rng(0).normal(size=(3000, 2))
    model = plain_regressor(n_estimators=8, max_depth=11, max_bin=3000, reg_lambda=0, device="cpu")
    model.fit(X, X[:, 1] + np.sin(400 * X[:, 1]) / 50)
    nodes = model._forest.nodes
    thresholds = np.unique(nodes["threshold"][nodes["feature"] == 1])
    assert len(thresholds) > 2 * 254
    values = np.r_[thresholds, np.nextafter(thresholds, np.inf), EDGE_VALUES]
    assert_masks_equal_walks(model, np.column_stack([np.resize(X[:, 0], len(values)), values]))


def test_masks_of_a_model_with_no_threshold():
    X, y, _ = mixed_table(600)
    model = plain_regressor(n_estimators=2, categorical_features=[0, 1], device="cpu")
    assert_masks_equal_walks(model.fit(X[:, 8:], y), X[:, 8:])


def test_trees_that_are_only_a_leaf():
    X = np.zeros((1024, 2))
    with tuning.override(**BY_MASKS):
        assert plain_regressor(n_estimators=2, device="cpu").fit(X, X[:, 0] + 3).predict(X).tolist() == [3] * 1024


@pytest.mark.parametrize(("depth", "uses_masks"), [(16, True), (17, False)])
def test_a_path_has_up_to_16_turns_on_masks(depth, uses_masks):
    X = np.resize(np.arange(depth + 1.0), (1024, 1))
    model = RandomForestRegressor(1, bootstrap=False, device="cpu").fit(X, 4 ** X[:, 0])
    with tuning.override(**BY_MASKS):
        assert_same_bits(model.predict(X), 4 ** X[:, 0])
    assert model._fitted.predictor.walker.walks["depth"].tolist() == [depth]
    assert model._fitted.predictor.cpu_masking.is_prepared == uses_masks


def test_surrogate_splits_are_walked_as_several_paths_lead_to_one_node():
    X, y = signal_table(1024, 4, missing=0.2)
    X[:, 1:3] += X[:, [0, 3]]
    model = DecisionTreeRegressor(max_depth=2, missing="surrogate", device="cpu").fit(X, y)
    assert 2 < model._fitted.predictor.walker.walks["depth"][0] <= 16
    with tuning.override(**BY_WALKS):
        expected = model.predict(X)
    with tuning.override(**BY_MASKS):
        assert_same_bits(model.predict(X), expected)
    assert not model._fitted.predictor.cpu_masking.is_prepared


def test_masks_are_made_only_once_they_have_paid_for_themselves():
    X, y = signal_table(512, 4)
    model = plain_regressor(n_estimators=20, max_depth=6, device="cpu").fit(X, y)
    model.predict(X)
    assert not model._forest.predictor.cpu_masking.is_prepared
    for _ in range(20):
        model.predict(X)
    assert model._forest.predictor.cpu_masking.is_prepared


OPTIONS = [
    {},
    {"subsample": 0.7, "colsample_bynode": 0.3},
    {"colsample_bytree": 0.5, "colsample_bylevel": 0.8, "reg_lambda": 0.0},
    {"max_leaves": 20, "grow_policy": "lossguide", "min_child_weight": 9},
]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize(("n_classes", "pool_bytes"), [(0, 1 << 30), (3, 1 << 30), (2, 1 << 17)])
def test_features_side_by_side_find_the_splits_of_single_features(scratches, options, n_classes, pool_bytes):
    X, y, shared = mixed_table(1500)
    X[:, 5] = X[:, 4] = X[:, 0]  # ties within a tile, and between tiles
    kind, y = (plain_classifier, np.floor(y) % n_classes) if n_classes else (plain_regressor, y)
    model = kind(n_estimators=3, max_depth=6, n_jobs=2, random_state=0, **shared, **options)
    settings = {"pool_bytes": pool_bytes, "min_cells_per_thread": 1}
    assert_same_model(fit_with(settings, model, X, y), fit_with({"max_side_by_side_rows": 0}, model, X, y))
    assert [np.count_nonzero(each.tiles.side_by_side_bins) for each in scratches] == [2, 0]


def test_missing_values_with_no_hessian_take_no_side(scratches):
    def loss(y, scores):
        return scores - y, np.where(np.isnan(X[:, 1]), 0.0, 1.0)

    X, y, shared = mixed_table(1500)
    model = plain_regressor(n_estimators=3, max_depth=4, objective=loss, **shared)
    assert_same_model(fit_with({}, model, X, y), fit_with({"max_side_by_side_rows": 0}, model, X, y))
    assert scratches[0].tiles.side_by_side_bins.any()


@pytest.mark.parametrize("options", [*OPTIONS, {"multi_strategy": "multi_output_tree"}])
@pytest.mark.parametrize(("n_rows", "shard_rows"), [(31, 1 << 15), (4100, 700), (9001, 1 << 15)])
def test_node_bytes_grow_the_trees_of_a_partition(scratches, options, n_rows, shard_rows):
    X, y, shared = mixed_table(n_rows)
    model = plain_classifier(n_estimators=2, max_depth=8, n_jobs=2, random_state=0, **shared)
    model.set_params(**{"min_child_weight": 0.01} | options)
    settings = {"min_coarse_rows": 5000, "shard_rows": shard_rows, "min_cells_per_thread": 1}
    by_bytes, by_entries = (
        fit_with(settings | {"min_node_byte_rows": least}, model, X, np.floor(y) % 3) for least in (0, 10**6)
    )
    assert_same_model(by_bytes, by_entries)
    assert [each.node_bytes.shard_bytes > 0 for each in scratches] == [True, False]
