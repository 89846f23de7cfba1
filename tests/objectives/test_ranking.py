"""LambdaMART's derivatives and the metrics of a ranking, against slow twins and outside references."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import average_precision_score, ndcg_score

from gpuboost.objectives.base import OBJECTIVES, RANKING
from gpuboost.objectives.query_metrics import read_query_metric
from tests.objectives.joint import find_derivatives, label_rows


def value_of_order(name, labels, cutoff):
    """By the textbook, for labels from the first rank down."""
    ranks, is_relevant = np.arange(1, len(labels) + 1), labels > 0
    if not is_relevant.any():
        return 1.0
    if name == "ndcg":
        own, ideal = (((2.0**each - 1) / np.log2(1 + ranks))[:cutoff].sum() for each in (labels, np.sort(labels)[::-1]))
        return own / ideal
    if name == "map":
        return (is_relevant * is_relevant.cumsum() / ranks)[:cutoff].sum() / min(is_relevant.sum(), cutoff)
    return (is_relevant / ranks)[:cutoff].max()


def slow_derivatives(name, labels, scores):
    """Each pair is really swapped. The scores are distinct."""
    order = np.argsort(-scores)
    gains, discounts = 2.0 ** labels[order] - 1, 1 / np.log2(2 + np.arange(len(order)))
    pairs, total = np.zeros((len(order), 2)), 0.0
    for upper, lower in itertools.combinations(range(len(order)), 2):
        better, worse = sorted(order[[upper, lower]], key=lambda row: -labels[row])
        if (name == "ndcg" and upper >= 30) or labels[better] == labels[worse]:
            continue
        swapped = order.copy()
        swapped[[upper, lower]] = order[[lower, upper]]
        if name == "map":
            weight = abs(np.subtract(*(value_of_order(name, labels[each], len(order)) for each in (order, swapped))))
        elif name == "ndcg":
            weight = abs(gains @ discounts - (2.0 ** labels[swapped] - 1) @ discounts)
            weight /= np.sort(gains)[::-1][:30] @ discounts[:30]
        else:
            weight = 1.0
        distance = scores[better] - scores[worse]
        chance, weight = 1 / (1 + np.exp(distance)), weight / (0.01 + abs(distance))
        pairs[better] += -chance * weight, chance * (1 - chance) * weight
        pairs[worse] += chance * weight, chance * (1 - chance) * weight
        total += 2 * chance * weight
    return pairs * np.log2(1 + total) / total if total else pairs


def start(name):
    return OBJECTIVES[RANKING, name](np.zeros(1))


@pytest.mark.parametrize("name", ["ndcg", "pairwise", "map"])
def test_derivatives_are_those_of_swapping_each_pair(name):
    rng = np.random.default_rng(0)
    qid = rng.permutation(np.repeat(np.arange(6), [1, 2, 7, 33, 70 if name == "ndcg" else 39, 9]))
    y, scores = np.where(qid == 5, 2, rng.integers(0, 4, len(qid))), rng.normal(size=len(qid))
    weights = rng.uniform(1, 1.9, len(qid))
    found = find_derivatives(start(name), label_rows(RANKING, y, weights, qid), scores)
    for rows in (qid == query for query in range(6)):
        expected = slow_derivatives(name, y[rows], scores[rows]) * weights[rows, None]
        assert_allclose(found[rows], expected, rtol=1e-6, atol=1e-10, equal_nan=False)
    assert (found[:, 1] > 0).all()


@pytest.mark.parametrize("name", ["pairwise", "map"])
def test_the_sampled_pairs_of_a_long_query_stand_for_all(name):
    rng = np.random.default_rng(0)
    y, scores = rng.integers(0, 3, 90), np.linspace(2, -2, 90)
    labels = label_rows(RANKING, y, qid=np.zeros(90))
    draws = np.array([find_derivatives(start(name), labels, scores, key=key) for key in range(1000)], np.float64)
    assert_allclose(draws[:, :, 0].sum(axis=1), 0, atol=1e-6)
    # Each draw is scaled by its own total. The top row's pairs are not sampled, so its hessian shows that scale.
    expected = slow_derivatives(name, y, scores)
    scales = draws[:, :1, 1:] / expected[0, 1]
    assert scales.mean() == pytest.approx(1, rel=0.05)
    errors = draws / scales - expected
    assert (np.abs(errors.mean(axis=0)) <= 4 * errors.std(axis=0) / len(draws) ** 0.5 + 1e-6).all()


def test_one_tree_has_lightgbms_leaves():
    import lightgbm

    import gpuboost

    rng = np.random.default_rng(0)
    X, margins = rng.integers(0, 2, (2000, 2)), rng.normal(size=2000)
    y, sizes = np.digitize(X @ [1, 0.5] + rng.normal(size=2000), [0.5, 1.5, 2]), [50] * 40
    shared = {"n_estimators": 1, "learning_rate": 1, "reg_lambda": 1}
    ours = gpuboost.GradientBoostingRanker(subsample=1, **shared).fit(X, y, group=sizes, base_margin=margins)
    theirs = lightgbm.LGBMRanker(verbose=-1, **shared).fit(X, y, group=sizes, init_score=margins)
    assert len(np.unique(ours.predict(X))) == 4
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-3)  # its sigmoid is a table


def test_queries_are_drawn_whole():
    rng = np.random.default_rng(0)
    qid = rng.integers(0, 400, 4000)
    labels, scores = label_rows(RANKING, rng.integers(0, 2, 4000), qid=qid), rng.normal(size=4000)
    whole = find_derivatives(start("ndcg"), labels, scores)
    draws = [find_derivatives(start("ndcg"), labels, scores, 0.3, key) for key in (1, 2)]
    for pairs in draws:
        is_drawn = pairs[:, 1] > 0
        assert not set(qid[is_drawn]) & set(qid[~is_drawn]) and 0.22 < is_drawn.mean() < 0.38
        np.testing.assert_array_equal(pairs, whole * is_drawn[:, None])
    assert (draws[0] != draws[1]).any()


def measure(name, y, scores, qid, weights=None):
    return read_query_metric(name).measure_on_host(label_rows(RANKING, y, weights, qid), scores)


@pytest.mark.parametrize("name", ["ndcg", "map", "mrr"])
@pytest.mark.parametrize("cutoff", [1, 2, 4, 99])
def test_a_metric_is_the_mean_over_all_orders_of_tied_rows(name, cutoff):
    rng = np.random.default_rng(cutoff)
    qid = rng.permutation(np.repeat(np.arange(30), rng.integers(1, 7, 30)))
    y, scores = rng.choice([0, 0, 1, 2.5], len(qid)), rng.integers(0, 3, len(qid)) * 1.0
    weights = rng.uniform(1, 5, len(qid))
    values = []
    for rows in (np.flatnonzero(qid == query) for query in range(30)):
        orders = [list(each) for each in itertools.permutations(rows) if (np.diff(scores[list(each)]) <= 0).all()]
        values.append(np.mean([value_of_order(name, y[order], cutoff) for order in orders]))
    expected = np.average(values, weights=np.bincount(qid, weights) / np.bincount(qid))
    assert measure(f"{name}@{cutoff}", y, scores, qid, weights) == pytest.approx(expected, rel=1e-12)


def test_metrics_are_scikit_learns_on_large_queries():
    rng = np.random.default_rng(0)
    y, scores, qid = rng.integers(0, 4, (3, 700)), rng.normal(size=(3, 700)), np.repeat(range(3), 700)
    expected = ndcg_score(2.0**y - 1, scores.round(1), k=10)
    assert measure("ndcg@10", y.ravel(), scores.round(1).ravel(), qid) == pytest.approx(expected, rel=1e-12)
    expected = np.mean(list(map(average_precision_score, y > 0, scores)))
    assert measure("map", y.ravel(), scores.ravel(), qid) == pytest.approx(expected, rel=1e-12)
