"""Trees that are grown on some of the rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpuboost.backends import tuning
from gpuboost.backends.cuda.planning import Planner
from gpuboost.boosting.boosters.trees import TreeBooster
from tests.models import assert_same_bits, assert_same_model, one_tree, raw_scores, signal_table
from tests.plain import plain_classifier, plain_regressor
from tests.trees.reference import each_tree


def root_weights(model):
    return np.array([nodes["weight"][0] for nodes in each_tree(model)])


@pytest.mark.parametrize("share", [0.05, 0.5, 0.9])
def test_the_number_of_rows_is_binomial(share):
    n_rows, n_rounds = 1000, 400
    model = plain_regressor(n_estimators=n_rounds, max_depth=1, subsample=share, device="cpu")
    counts = root_weights(model.fit(*signal_table(n_rows, 1)))
    deviation = np.sqrt(n_rows * share * (1 - share))
    assert abs(counts.mean() - n_rows * share) < 4 * deviation / np.sqrt(n_rounds)
    assert abs(counts.std() / deviation - 1) < 4 / np.sqrt(2 * n_rounds)


def test_a_tree_is_the_tree_of_its_drawn_rows(device):
    X, y = signal_table(250, 3)
    # A row that was drawn gets a leaf of its own, and the draw depends on the seed alone.
    is_drawn = abs(one_tree(max_depth=None, subsample=0.5, device="cpu").fit(X, y).predict(X) - y) < 1e-6
    sampled = one_tree(max_depth=3, subsample=0.5, device=device).fit(X, y)
    expected = one_tree(max_depth=3, device="cpu").fit(X[is_drawn], y[is_drawn])
    assert root_weights(sampled).tolist() == [is_drawn.sum()]
    assert_allclose(sampled.predict(X[is_drawn]), expected.predict(X[is_drawn]), atol=1e-6)


def test_each_seed_and_class_draws_its_own_rows():
    X, y = signal_table(5000, 2)
    first, again, other = (
        plain_classifier(n_estimators=1, subsample=0.5, random_state=seed, device="cpu").fit(
            X, np.digitize(y, [-0.5, 0.5])
        )
        for seed in (1, 1, 2)
    )
    assert_same_model(first, again)
    assert len(set(root_weights(first))) > 1
    assert root_weights(first).tolist() != root_weights(other).tolist()


@pytest.mark.parametrize(
    ("n_classes", "parameters"),
    [
        (0, {}),
        (0, {"max_bin": 700, "gamma": 1, "monotone_constraints": {"smooth": 1}}),
        (2, {"max_leaves": 7, "grow_policy": "lossguide", "max_bin": 4}),
        (3, {"colsample_bytree": 0.7}),
    ],
)
@pytest.mark.parametrize("batch_bytes", [1, 1 << 30])
def test_skipped_rows_get_the_scores_that_predict_gives(device, monkeypatch, n_classes, parameters, batch_bytes):
    """Rare levels and rare missing values are unseen at most nodes."""
    rng = np.random.default_rng(0)
    numbers, y = signal_table(400, 2, missing=0.02)
    codes, is_absent = rng.geometric(0.08, len(y)), rng.random(len(y)) < 0.2
    X = pd.DataFrame({"smooth": numbers[:, 0], "level": np.where(codes == 20, None, np.char.mod("level %d", codes))})
    X["infinite"], X["absent"] = np.where(codes > 30, np.inf, numbers[:, 1]), np.where(is_absent, np.nan, codes % 3)
    y = y + np.sin(codes) + 2 * is_absent
    seen, make_model = [], TreeBooster.make_model

    def read_and_make_model(booster, n_rounds):
        seen.append(booster._growth.read_scores()[0].copy())  # the last batch is not yet added
        return make_model(booster, n_rounds)

    kind = plain_classifier if n_classes else plain_regressor
    labels = y.argsort().argsort() * n_classes // len(y) if n_classes else y
    model = kind(n_estimators=3, max_depth=4, min_child_weight=0, subsample=0.4, device=device, **parameters)
    model.set_params(target_statistics=False)  # under which a training row is grouped without its own fold
    monkeypatch.setattr(TreeBooster, "make_model", read_and_make_model)
    monkeypatch.setattr(Planner, "end_growths", lambda planner: None)  # it would free the scores
    with tuning.override(batch_bytes=batch_bytes):
        model.fit(X, labels)
    scores = seen[-1]
    assert (model._forest.nodes["category_set"] >= 0).any()
    n_added = 3 if n_classes > 2 and batch_bytes == 1 else 2
    expected = raw_scores(model.set_params(n_estimators=n_added, device="cpu").fit(X, labels), X)
    assert_same_bits(scores, expected.reshape(len(y), -1)[:, 0])


@pytest.mark.parametrize("parameters", [{}, {"max_leaves": 3}, {"monotone_constraints": [1, 0]}])
def test_a_tree_with_no_rows_adds_nothing(device, parameters):
    X, y = signal_table(50, 2)
    model = one_tree(n_estimators=3, subsample=1e-12, base_score=0.25, device=device, **parameters).fit(X, y)
    assert root_weights(model).tolist() == [0, 0, 0]
    assert model.predict(X).tolist() == [0.25] * len(y)


def test_trees_of_no_rows_and_of_a_few_can_alternate(device):
    X, y = signal_table(50, 2)
    model = one_tree(n_estimators=20, max_depth=2, subsample=0.02, base_score=0, device=device)
    model.fit(X, np.full(len(y), 3.0))
    assert {0, 1, 2} <= set(root_weights(model))
    assert_allclose(model.predict(X), 3, rtol=1e-6)
