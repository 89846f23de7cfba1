"""Taking some rows of a table: for good, or for the roots of one batch of trees."""

import numpy as np
import pytest

from gpuboost.backends.protocol import Order, Step
from gpuboost.formulas.layouts.workspace import Sampling
from gpuboost.formulas.runtime.randomness import random_bits
from tests.backends import twins
from tests.backends.stepping import backend_for, stepping
from tests.backends.tasks import random_task
from tests.models import assert_same_bits


@pytest.mark.parametrize(("n_rows", "n_taken"), [(1, 1), (33, 31), (257, 1), (255, 257), (4097, 2049)])
@pytest.mark.parametrize("n_bins", [256, 700])
def test_taken_rows_keep_their_bins(device, n_rows, n_taken, n_bins):
    bins = random_task(n_rows, 3, [5, n_bins]).bins()
    rows = np.r_[np.random.default_rng(0).integers(n_rows, size=n_taken - 1), n_rows - 1]
    with backend_for(device) as backend:
        taken = backend.export_bins(backend.take_rows(backend.import_bins(bins), rows))
    assert taken.n_rows == n_taken
    assert_same_bits(taken.columns, bins.columns[:, rows])


@pytest.mark.parametrize(("n_rows", "share"), [(1, 0.5), (31, 0.5), (33, 1e-9), (257, 0.999), (2049, 0.3)])
@pytest.mark.parametrize(("n_classes", "is_fine"), [(0, True), (3, False)])
def test_sampled_roots_hold_just_the_drawn_rows(device, n_rows, share, n_classes, is_fine):
    task = random_task(n_rows, 2, 33, n_classes=n_classes, is_fine=is_fine, settings={"shard_rows": 90})
    bound = int(share * 2**32)
    problem = task.problem()._replace(sampling=Sampling(True, bound))
    task.problem = lambda: problem
    with stepping(device, task) as stepper:
        for key in (5, 6):  # the second draw must not count on from the first
            stepper.growth.set_order(Order(0, 0, task.n_outputs, sampling_key=key))
            stepper.run(Step.DERIVATIVES, Step.START_TREES)
            for root, (tree, pairs) in enumerate(zip(stepper.trees(), stepper.derivatives(), strict=True)):
                drawn = np.flatnonzero(random_bits(random_bits(key, root), np.arange(n_rows)) < bound)
                rows, steps = twins.search_steps(stepper.entries(root), pairs, tree)
                assert sorted(rows) == drawn.tolist()
                assert stepper.nodes()["n_rows"][root] == len(drawn)
                exact = pairs[:, rows] * np.array([[tree["gradient_scale"]], [tree["hessian_scale"]]])
                assert (abs(steps[:2] - exact) < 1).all()
            stepper.run(Step.HISTOGRAMS, Step.SPLITS, Step.SUM_LEAVES)
            assert np.flatnonzero(stepper.leaf_of_row()[-1] >= 0).tolist() == drawn.tolist()
