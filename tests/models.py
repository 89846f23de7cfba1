"""Random tables for the tests, and comparing fitted models."""

import numpy as np
import pandas as pd
from scipy.sparse import csc_array, csr_array, issparse
from sklearn.base import clone, is_classifier

from gpuboost import (
    AdaBoostClassifier,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gpuboost.boosting import defaults
from gpuboost.boosting.search import standard
from tests.plain import plain_classifier, plain_regressor

# No regularisation, and leaves of one row allowed.
TEXTBOOK = {"reg_lambda": 0, "min_child_weight": 0}

_FORESTS = (RandomForestClassifier, RandomForestRegressor)


def one_tree(**parameters):
    """A plain regression tree: each leaf predicts the mean of its rows."""
    return plain_regressor(**{"n_estimators": 1, "learning_rate": 1, **TEXTBOOK, **parameters})


def small_problem(n_classes, n_rows=300, **parameters):
    """A quick estimator, a table with missing values, and its target. No classes means regression."""
    X, y = signal_table(n_rows, 4, missing=0.1)
    kind = plain_classifier if n_classes else plain_regressor
    labels = y.argsort().argsort() * n_classes // n_rows
    return kind(**{"n_estimators": 3, "max_depth": 3, **parameters}), X, labels if n_classes else y


def assert_same_bits(actual, expected):
    """Stricter than equality: the sign of a zero counts, and a NaN matches only its own bits."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if actual.tobytes() != expected.tobytes():
        np.testing.assert_array_equal(actual, expected)
        raise AssertionError("The values are equal, but their bits are not.")


def assert_same_model(actual, expected):
    for field in ("base_scores", "trees", "nodes", "values", "left_categories"):
        assert_same_bits(getattr(actual._forest, field), getattr(expected._forest, field))
    assert getattr(actual, "evals_result_", None) == getattr(expected, "evals_result_", None)
    assert actual._forest.categories.keys() == expected._forest.categories.keys()
    for feature, categories in expected._forest.categories.items():
        for fields in zip(actual._forest.categories[feature], categories, strict=True):
            assert_same_bits(*fields)


def assert_same_carts(actual, expected):
    for pair in zip(actual._fitted.carts, expected._fitted.carts, strict=True):
        for fields in zip(*pair, strict=True):
            assert_same_bits(*fields)
    np.testing.assert_equal(actual._fitted.attributes, expected._fitted.attributes)


def assert_gpu_equals_cpu(estimator, *data):
    """Returns the model that the GPU fitted."""
    actual, expected = (clone(estimator).set_params(device=name, random_state=0).fit(*data) for name in ("cuda", "cpu"))
    assert actual.device_ == "cuda:0"
    (assert_same_carts if isinstance(actual, _FORESTS) else assert_same_model)(actual, expected)
    return actual


def shorten_searches(monkeypatch, n_rounds):
    """For a default fit on the emulator."""
    monkeypatch.setattr(defaults, "limit_rounds", lambda *_: n_rounds)
    monkeypatch.setattr(standard, "_ROUNDS_OF_ALL_COLUMNS", n_rounds - 1)
    monkeypatch.setattr(standard, "_ROUNDS_OF_SAMPLED_COLUMNS", n_rounds)


def raw_scores(model, X):
    return model.decision_function(X) if hasattr(model, "decision_function") else model.predict(X)


def signal_table(n_rows, n_columns, seed=0, missing=0.0):
    """Normal columns, and a noisy target that depends on the first and the last."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    y = np.sin(2 * X[:, 0]) + X[:, -1] * (X[:, 0] > 0) + 0.3 * rng.normal(size=n_rows)
    X[rng.random(X.shape) < missing] = np.nan
    return X, y


def two_dates_table(n_rows):
    """Two dates with different numbers of calendar parts, two numbers, many categories, and a target that uses all."""
    rng = np.random.default_rng(0)
    hours, days = rng.integers(0, 12_000, n_rows), rng.integers(0, 20, n_rows)
    start, shops = pd.Timestamp("2023-03-01"), rng.integers(0, 40, n_rows)
    X = pd.DataFrame({"size": rng.normal(size=n_rows), "sold_at": start + pd.to_timedelta(hours, "h")})
    X = X.assign(price=rng.normal(size=n_rows), due=start + pd.to_timedelta(days, "D"), shop=pd.Categorical(shops))
    y = np.sin(hours % 24 / 4) + hours / 9000 + (days % 7 > 4) + (X["size"] - X["price"] + shops % 2).to_numpy() / 2 - 1
    return X.assign(sold_at=X["sold_at"].where(rng.random(n_rows) > 0.05)), y


def unequal_bins_table(n_rows, n_columns, max_bin):
    """Columns of very different numbers of values, a target that depends on all, and each column's number of bins."""
    rng, n_values = np.random.default_rng(0), np.resize([2, max_bin - 1, 5, 40, 3], n_columns)
    X = np.column_stack([rng.permutation(n_rows) % count for count in n_values]).astype(float)
    return X, (X / n_values).sum(axis=1) + rng.normal(size=n_rows) / 9, n_values + 1


def random_case(seed):
    """An estimator, what to fit it on, and size thresholds low enough for a small fit to take every path."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    n_rows, n_columns = pick(1, 2, 33, 257, 600, 1025, 2311), pick(1, 2, 3, 5, 7, 12, 33)
    column_makers = [
        lambda: rng.normal(size=n_rows),
        lambda: rng.integers(0, pick(1, 2, 5, 40), n_rows),
        lambda: rng.exponential(size=n_rows) * (rng.random(n_rows) < 0.2),
        lambda: np.where(rng.random(n_rows) < 0.05, pick(np.inf, -np.inf, -0.0), rng.integers(-3, 3, n_rows)),
    ]
    X = np.column_stack([pick(*column_makers)() for _ in range(n_columns)]).astype(pick(np.float32, np.float64))
    is_categorical = rng.random(n_columns) < pick(0, 0.4)
    for column in np.flatnonzero(is_categorical):
        X[:, column] = rng.integers(0, pick(2, 7, 70, 400), n_rows)
    signal = np.sin(np.clip(X, -500, 500) * rng.normal(size=n_columns))[:, :4].sum(axis=1) + rng.normal(size=n_rows) / 3
    X[rng.random(X.shape) < pick(0, 0.2) * rng.integers(0, 2, n_columns)] = np.nan

    n_classes = pick(0, 0, 2, 2, 3, 5)
    y = np.floor(signal * 1.5) % n_classes if n_classes else signal * pick(1, 1e-12, 1e20)
    if not n_classes and rng.random() < 0.3:
        y[rng.integers(n_rows)] *= 1e9
    weights = pick(None, None, rng.integers(0, 4, n_rows) + np.eye(1, n_rows)[0], rng.lognormal(0, 3, n_rows))
    estimator = (plain_classifier if n_classes else plain_regressor)(
        n_estimators=pick(1, 2, 3),
        learning_rate=pick(0.1, 0.7),
        max_depth=pick(1, 2, 3, 4, 5, None if n_rows * n_columns < 2000 else 4),
        max_bin=pick(2, 16, 100, 256, 256, 700),
        min_child_weight=pick(0, 1, 3),
        min_samples_leaf=pick(1, 1, 6),
        reg_lambda=pick(0, 1, 7.5),
        reg_alpha=pick(0, 0, 0.4),
        gamma=pick(0, 0, 0.8),
        max_delta_step=pick(0, 0, 0.6),
        categorical_features=is_categorical,
        target_statistics=seed % 4 > 0,
        random_state=seed,
    )
    if seed % 3:
        has_order = ~is_categorical & (n_classes < 3) & pick(False, True)
        if not n_classes and pick(False, True):
            estimator.set_params(objective=pick("poisson", "gamma", "tweedie"))
            y = np.exp(signal)
        estimator.set_params(
            max_leaves=pick(None, None, 2, 5, 11),
            grow_policy=pick("depthwise", "lossguide"),
            subsample=pick(1, 1, 0.6),
            colsample_bytree=pick(1, 1, 0.7),
            colsample_bylevel=pick(1, 1, 0.7),
            colsample_bynode=pick(1, 1, 0.5),
            monotone_constraints=rng.integers(-1, 2, n_columns) * has_order,
            interaction_constraints=pick(None, None, rng.integers(0, n_columns, (3, 3)).tolist()),
            eval_metric=pick(None, ["error", "logloss"] if n_classes else ["mae", "rmse"]),
        )
    if seed % 3 == 2:
        if estimator.subsample == 1 and pick(False, True):
            estimator.set_params(sampling_method="goss", top_rate=pick(None, 0.5))
        if not n_classes and estimator.objective is None:
            several = {"objective": "quantile", "quantile_alpha": [0.1, 0.5, 0.55], "eval_metric": "quantile"}
            huber = {"objective": "huber", "huber_slope": pick(0.05, None), "eval_metric": "huber"}
            estimator.set_params(**pick({"objective": "absolute_error"}, several, huber))
    if seed % 4 == 3:
        estimator.set_params(multi_strategy=pick("multi_output_tree", "multi_output_tree", "one_output_per_tree"))
        if not n_classes and estimator.quantile_alpha is None:
            y = np.column_stack([y, y[::-1], np.roll(y, 1) * 50][: pick(2, 3)])
    if seed % 7 == 5:
        estimator.set_params(booster="dart", n_estimators=4, rate_drop=0.5, sample_type=pick("uniform", "weighted"))
    model_thresholds = {"min_coarse_rows": pick(0, 0, 10**6), "bin_sample_rows": pick(100, 10**6)}
    X = np.asarray(X, order=pick("C", "F"))
    if seed % 5 == 4:
        X[rng.random(X.shape) < pick(0, 0.7, 0.97)] = 0
        X = pick(csr_array, csc_array)(X)
    return estimator, (X, y, weights), model_thresholds


def random_cart_case(seed):
    """A tree, a forest or AdaBoost, on the rows of `random_case`."""
    booster, (X, y, weights), _ = random_case(seed)
    rng, has_classes = np.random.default_rng([seed, 2]), is_classifier(booster)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    n_rows = min(len(y), 2500 // X.shape[1], 300)
    X, y, weights = X[:n_rows], y[:n_rows], None if weights is None else weights[:n_rows]
    shared = {
        "max_bin": pick(None, 16, 256),
        "categorical_features": booster.categorical_features,
        "random_state": seed,
    }
    tree = {
        "criterion": pick("gini", "entropy", "misclassification") if has_classes else "squared_error",
        "max_depth": pick(1, 3, None),
        "max_leaf_nodes": pick(None, None, 6),
        "min_samples_leaf": pick(1, 1, 4),
        "min_samples_split": pick(2, 0.1),
        "min_weight_fraction_leaf": pick(0, 0, 0.05),
        "min_impurity_decrease": pick(0, 0, 0.003),
        "max_features": pick(None, 1, "sqrt"),
        "ccp_alpha": pick(0, 0, 0.002),
    }
    family = pick("tree", "forest", "adaboost" if has_classes else "tree")
    if family != "adaboost" and y.ndim == 1 and pick(False, False, True):
        y = np.column_stack([y, y[::-1]])
    if family == "forest":
        kind, n_draws = RandomForestClassifier if has_classes else RandomForestRegressor, pick(None, 0.5)
        sampling = {"max_samples": n_draws, "bootstrap": pick(True, False)}
        return kind(3, **sampling, oob_score=bool(n_draws) and n_rows > 9, **tree, **shared), (X, y, weights)
    tree["missing"] = "learned" if issparse(X) else pick("learned", "surrogate")
    if family == "adaboost":
        member = DecisionTreeClassifier(**tree | {"max_depth": 2})
        return AdaBoostClassifier(member, n_estimators=3, resample=pick(False, True), **shared), (X, y, weights)
    if n_rows > 9 and pick(False, False, True):
        tree |= {"ccp_alpha": "cv", "ccp_folds": 2}
    return (DecisionTreeClassifier if has_classes else DecisionTreeRegressor)(**tree, **shared), (X, y, weights)


def random_speed_settings(seed):
    """Settings that must not change a bit of any model."""
    rng = np.random.default_rng([seed, 1])
    choices = {
        "flush_rows": (100, 1 << 16),
        "small_node_rows": (0, 0, 40, 10**6),
        "pool_bytes": (1, 1 << 16, 1 << 30, 1 << 30),
        "batch_bytes": (1, 1 << 17, 1 << 30),
        "n_candidates": (1, 20, 1 << 16),
        "levels_per_wait": (2, 12),
        "min_cells_per_thread": (1,),
        "shard_rows": (50, 700, 1 << 15),
        "min_partial_rows": (1, 1 << 11),
        "use_graphs": (True, False),
        "histogram_threads": (128, 256, 512),
        "histogram_blocks_per_multiprocessor": (1, 3),
        "min_rows_per_histogram_block": (64, 1024),
        "partition_threads": (32, 128, 256),
        "max_sparse_fraction": (0, 1, 1, 1),
        "chunk_bytes": (5000, 1 << 26),
        "min_large_node_rows": (100, 1024),
        "subtracted_rows_per_bin": (0, 1, 8, 10**6),
        "gpu_spare_fraction": (0, 0, 1 / 3),
        "flush_cost_rows": (0, 30, 1024),
        "partition_waves": (1, 2),
        "max_walked_tiles": (0, 4),
        "min_wide_level_nodes": (1, 1 << 12),
        "launch_work": (1 << 22, 1 << 32),
        "shared_room_bytes": (0, 1 << 15),
        "rounds_per_wait": (0, 1, 16, 16),
        "max_block_query_rows": (5, 4096),
        "keeps_bins_once": (False, False, True),
        "min_spread_rows": (1, 1, 1 << 14),
        "min_node_byte_rows": (0, 1 << 15),
        "max_side_by_side_rows": (0, 1 << 14, 1 << 14),
        "max_queued_cells": (0, 1 << 21, 1 << 21),
        "walk_cost_factor": (0, 1e12),
    }
    return {name: values[rng.integers(len(values))] for name, values in choices.items()}
