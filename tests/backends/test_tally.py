"""Walking routes over bins, and summing a loss over the rows."""

import math

import numpy as np
import pytest
from scipy.special import logsumexp, xlogy

from gpuboost.backends.protocol import EvalTable, Routing
from gpuboost.formulas.boosting.losses import N_SCORE_LOSSES, TWEEDIE
from gpuboost.formulas.boosting.metrics import ABSOLUTE, LOG_LOSS, MISTAKE, OWN_LOSS, SQUARED, RowLoss
from gpuboost.formulas.layouts.records import ROUTE, WALK
from tests.backends import twins
from tests.backends.stepping import backend_for
from tests.backends.tasks import random_task
from tests.models import assert_same_bits

each_size = pytest.mark.parametrize("n_rows", [1, 31, 33, 257, 4097])


def random_routing(task, depths):
    """Full trees in which a few nodes are leaves early. Only those with an even number split on levels."""
    rng, walks, trees = np.random.default_rng(depths), np.zeros(len(depths), WALK), []
    for index, depth in enumerate(depths):
        root, routes = sum(map(len, trees)), np.zeros(2 ** (depth + 1) - 1, ROUTE)
        routes["n_bins"] = 2**31 - 1
        routes["left"] = root + np.arange(len(routes))
        for node in (node for node in range(2**depth - 1) if node % 5 != 4):
            route = routes[node]
            route["feature"], route["left"] = rng.integers(3 if index % 2 == 0 else 2), root + 2 * node + 1
            if route["feature"] == 2:
                route["right_categories"], walks["has_categories"][index] = rng.integers(2**32, size=8), 1
            else:
                route["first_bin"], route["n_bins"] = rng.integers(2), rng.integers(task.n_bins[route["feature"]])
        walks["root"][index], walks["depth"][index], walks["output"][index] = root, depth, index % task.n_outputs
        trees.append(routes)
    return Routing(walks, np.concatenate(trees), rng.normal(size=(sum(map(len, trees)), 1)))


def walk_routes(task, routing, scores):
    scores = scores.copy()
    for walk in routing.walks:
        waiting = [(walk["root"], np.arange(task.n_rows))]
        for node, rows in waiting:
            route = routing.routes[node]
            if route["left"] == node:
                scores[walk["output"], rows] += routing.values[node, 0]
                continue
            bins = task.columns[route["feature"], rows]
            is_left = (bins >= route["first_bin"]) & (bins - route["first_bin"] < route["n_bins"])
            is_left &= ~np.isin(bins, twins.categories_in(route["right_categories"]))
            waiting += [(route["left"], rows[is_left]), (route["left"] + 1, rows[~is_left])]
    return scores


def sum_losses(device, scores, targets, weights, loss, parameters=()):
    with backend_for(device) as backend:
        bins = backend.import_bins(random_task(len(targets), 1, 2).bins())
        tally = backend.start_eval_scores(bins, EvalTable(scores, targets, weights, parameters))
        tally.sum_losses(RowLoss(ABSOLUTE, 0, 2.0**40))  # must leave nothing behind
        return tally.sum_losses(loss)()


@each_size
@pytest.mark.parametrize("n_bins", [256, 700])
def test_routes_add_each_rows_leaf(device, n_rows, n_bins):
    task = random_task(n_rows, 3, [n_bins, 5, 256], n_classes=3, categorical=(2,))
    expected = task.scores
    with backend_for(device) as backend:
        tally = backend.start_eval_scores(backend.import_bins(task.bins()), EvalTable(task.scores, task.targets))
        for depths in ([1], [4, 3, 0, 2, 5], [2, 2]):  # the second outgrows the buffers of the first
            routing = random_routing(task, depths)
            tally.add_trees(routing)
            expected = walk_routes(task, routing, expected)
        assert_same_bits(tally.read_scores(), expected)


@each_size
@pytest.mark.parametrize("has_weights", [False, True])
def test_sums_of_losses(device, n_rows, has_weights):
    rng = np.random.default_rng(n_rows)
    scores, weights = rng.normal(size=(3, n_rows)), rng.uniform(0.1, 2, n_rows) if has_weights else None
    first, means, labels = scores[0], np.exp(scores[0]), rng.integers(0, 3, n_rows)
    counts, amounts, flags = rng.poisson(1, n_rows), rng.gamma(2, size=n_rows), labels % 2
    deviance = RowLoss(OWN_LOSS, loss_code=TWEEDIE)
    cases = [
        (RowLoss(SQUARED, 0, 0.25), 1, amounts, ((first - amounts) / 4) ** 2),
        (RowLoss(ABSOLUTE, 1, 1.0), 1, amounts, abs(means - amounts)),
        (deviance, 1, counts, 2 * (xlogy(counts, counts / means) - counts + means) / 2, 1.0),
        (deviance, 1, counts, 4 * (np.sqrt(counts) - np.sqrt(means)) ** 2 / np.sqrt(means) / 2, 1.5),
        (deviance, 1, amounts, 2 * (np.log(means / amounts) + amounts / means - 1) / 2, 2.0),
        (RowLoss(LOG_LOSS, 0, 1.0), 1, flags, np.logaddexp(0, first * (1 - 2 * flags))),
        (RowLoss(MISTAKE, 0, 1.0), 1, flags, (first > 0) != flags),
        (RowLoss(LOG_LOSS, 0, 1.0), 3, labels, logsumexp(scores, axis=0) - scores[labels, np.arange(n_rows)]),
        (RowLoss(MISTAKE, 0, 1.0), 3, labels, scores.argmax(axis=0) != labels),
    ]
    for loss, n_outputs, targets, losses, *parameters in cases:
        actual = sum_losses(device, scores[:n_outputs], targets.astype(float), weights, loss, parameters)
        assert actual == pytest.approx(math.fsum(losses * (weights if has_weights else 1)), rel=1e-11), loss


@pytest.mark.parametrize("size", [0.0, 1e-200, 2 - 2.0**-52, 1e300])
def test_equal_losses_of_any_size_neither_wrap_nor_vanish(device, size):
    total = sum_losses(device, np.full((1, 4095), size), np.zeros(4095), None, RowLoss(ABSOLUTE, 0, 1.0))
    assert total == pytest.approx(4095 * size, rel=1e-11, abs=0)


@pytest.mark.parametrize("score", [np.inf, np.nan])
@pytest.mark.parametrize(("weight", "expected"), [(1.0, math.inf), (0.0, 32)])
def test_a_loss_that_is_not_finite_counts_unless_it_has_no_weight(device, score, weight, expected):
    scores, weights = np.r_[np.ones(32), score][None], np.r_[np.ones(32), weight]
    assert sum_losses(device, scores, np.zeros(33), weights, RowLoss(SQUARED, 0, 1.0)) == expected


@pytest.mark.parametrize("loss", [RowLoss(99), RowLoss(OWN_LOSS, loss_code=N_SCORE_LOSSES)], ids=["metric", "loss"])
def test_an_unknown_code_is_not_taken_for_another(device, loss):
    assert sum_losses(device, np.ones((1, 33)), np.zeros(33), None, loss, (0.5,)) == math.inf
