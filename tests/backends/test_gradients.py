"""Starting scores, derivatives, and their rounding to integers."""

from dataclasses import replace

import numpy as np
import pytest

from gpuboost.backends.protocol import Step
from gpuboost.formulas.boosting.losses import TWEEDIE
from tests.backends import twins
from tests.backends.stepping import Task, stepping
from tests.backends.tasks import each_task, random_task


def task_with_gradients(gradients, **options):
    return Task(np.ones((1, len(gradients)), int), [2], -np.asarray(gradients), is_fine=False, **options)


@pytest.mark.parametrize(("n_rows", "n_classes"), [(1, 0), (257, 2), (4097, 3)])
def test_scores_start_at_each_outputs_base(device, n_rows, n_classes):
    task = replace(random_task(n_rows, 1, 2, n_classes=n_classes), scores=None, base_score=0.3)
    with stepping(device, task) as stepper:
        expected = np.outer(0.3 * np.arange(1, task.n_outputs + 1), np.ones(n_rows))
        np.testing.assert_array_equal(stepper.scores(), expected)


@pytest.mark.parametrize("n_rows", [1, 31, 33, 255, 257, 4097])
@pytest.mark.parametrize("n_classes", [0, 2, 5])
def test_derivatives_and_their_spread(device, n_rows, n_classes):
    factor = 1.0 if n_classes else 0.25
    task = random_task(n_rows, 1, 2, n_classes=n_classes, has_weights=n_rows % 4 == 1, gradient_factor=factor)
    if n_classes == 0:
        task.scores[0, 1::5] = task.targets[1::5]
    with stepping(device, task) as stepper:
        stepper.run(Step.DERIVATIVES)
        found, spreads = stepper.derivatives(), stepper.read(stepper.work.spreads, task.n_outputs)
    # Half a float32 step, and softmax's float32 shares may tip the last of 20 bits.
    np.testing.assert_allclose(found, twins.derivatives(task), rtol=2.0**-18.9 if n_classes > 2 else 2.0**-23.99)
    for spread, (gradients, hessians) in zip(spreads, found, strict=True):
        tops = np.array([spread["top_gradient"], spread["top_hessian"]], np.int32).view(np.float32)
        assert tops.tolist() == [abs(gradients).max(), hessians.max()]
        assert spread["n_nonzero"] == np.count_nonzero(gradients)
        assert spread["exponent_sum"] == (np.frexp(gradients[gradients != 0])[1] + 126).sum()


def test_logistic_derivatives_of_certain_rows_keep_their_precision(device):
    scores = np.array([[-60.0, -30, 30, 60] * 2])
    task = Task(np.ones((1, 8), int), [2], np.repeat([0, 1], 4), n_classes=2, scores=scores)
    with stepping(device, task) as stepper:
        stepper.run(Step.DERIVATIVES)
        np.testing.assert_allclose(stepper.derivatives(), twins.derivatives(task), rtol=2.0**-23.99)


@each_task
def test_roots_hold_every_row_within_a_step_of_its_derivatives(device, task):
    with stepping(device, task) as stepper:
        stepper.start_trees()
        assert stepper.level() == range(task.n_outputs)
        for root, (tree, pairs) in enumerate(zip(stepper.trees(), stepper.derivatives(), strict=True)):
            rows, steps = twins.search_steps(stepper.entries(root), pairs, tree)
            assert (tree["is_fine"], tree["has_diverged"]) == (task.is_fine, False)
            assert sorted(rows) == list(range(task.n_rows))
            exact = pairs[:, rows] * np.array([[tree["gradient_scale"]], [tree["hessian_scale"]]])
            assert abs(steps[:2] - exact).max() < 1
            # The largest of each uses its top bit.
            top_bits = [min(51 - task.n_rows.bit_length(), 44), 30] if task.is_fine else [15, 16]
            assert np.frexp(abs(exact).max(axis=1))[1].tolist() == top_bits


@pytest.mark.parametrize("fraction", [0.03, 0.5, 0.9, -0.25])
def test_coarse_rounding_is_unbiased_and_new_for_each_key(device, fraction):
    n_rows, steps = 4096, 100 + fraction
    weights = np.r_[1, np.full(n_rows, (20_000 + fraction) / 2**15)]
    task = task_with_gradients(np.r_[1, np.full(n_rows, steps / 2**14)] / weights, weights=weights)
    draws = []
    with stepping(device, task) as stepper:
        for key in (1, 2, 3, 1):
            stepper.start_trees(rounding_key=key)
            rows, *pairs = twins.unpack(stepper.entries(0))
            draws.append(np.array(pairs)[:, np.argsort(rows)[1:]])
    standard_error = np.sqrt(fraction % 1 * (1 - fraction % 1) / (3 * n_rows))
    assert abs(np.mean(draws[:3], axis=(0, 2)) - [steps, 20_000 + fraction]).max() < 4 * standard_error
    assert np.array_equal(draws[0], draws[3]) and not np.array_equal(draws[0], draws[1])


def test_coarse_rounding_neither_wraps_the_largest_nor_drops_the_lightest(device):
    largest = 2 - 2.0**-23
    task = task_with_gradients([1.0, -1.0] * 50 + [1.0], weights=np.r_[np.full(100, largest), 1e-9])
    with stepping(device, task) as stepper:
        stepper.start_trees()
        rows, gradients, hessians = twins.unpack(stepper.entries(0))
    order = np.argsort(rows)
    assert abs(gradients[order] - np.r_[[2**15, -(2**15)] * 50, 0]).max() <= 1
    assert hessians[order].tolist() == [2**16 - 1] * 100 + [1]


@pytest.mark.parametrize(("outlier", "is_fine"), [(2.0**10, False), (2.0**20, True)])
def test_an_outlier_that_would_flatten_the_rest_makes_the_tree_fine(device, outlier, is_fine):
    with stepping(device, task_with_gradients(np.r_[outlier, np.ones(256)])) as stepper:
        stepper.start_trees()
        assert stepper.trees()["is_fine"].tolist() == [is_fine]


@pytest.mark.parametrize("score", [np.inf, np.nan, 1e39])
def test_a_gradient_beyond_float32_is_flagged_and_stops_the_tree(device, score):
    task = random_task(33, 3, 256)
    task.scores[0, 32] = score
    with stepping(device, task) as stepper:
        stepper.start_trees()
        stepper.run(Step.HISTOGRAMS, Step.SPLITS)
        assert stepper.trees()["has_diverged"].tolist() == [True]
        assert len(stepper.nodes()) == 1


@pytest.mark.parametrize(("n_rows", "power"), [(1, 1.5), (33, 1.0), (257, 2.0), (4097, 1.2)])
def test_tweedie_derivatives(device, n_rows, power):
    task = random_task(n_rows, 1, 2, has_weights=n_rows > 100)
    task.targets = np.maximum(task.targets, 0.1 if power == 2 else 0)
    problem = task.problem()
    task.problem = lambda: problem._replace(loss=problem.loss._replace(code=TWEEDIE, parameters=np.array([power])))
    with stepping(device, task) as stepper:
        stepper.run(Step.DERIVATIVES)
        found = stepper.derivatives()[0]
    means = np.exp(task.scores[0])
    expected = np.array([means - task.targets, (2 - power) * means + (power - 1) * task.targets]) * means ** (1 - power)
    np.testing.assert_allclose(found, expected * twins.row_weights(task), rtol=2.0**-23.99)
