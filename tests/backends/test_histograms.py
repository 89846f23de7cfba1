"""Each node's histogram, whether built from its rows or by subtracting its sibling's."""

import numpy as np
import pytest

from gpuboost.formulas.layouts.records import NONE
from tests.backends import twins
from tests.backends.stepping import NO_PENALTY, stepping
from tests.backends.tasks import each_task, random_task


def check_histograms(device, task):
    n_checked = 0
    with stepping(device, task) as stepper:
        for rounding_key in (1, 2):  # the second tree finds the first one's sums in the pool
            stepper.start_trees(rounding_key)
            trees, derivatives = stepper.trees(), stepper.derivatives()
            for level in stepper.search_levels():
                nodes = stepper.nodes()
                for index in (index for index in level if nodes["slot"][index] != NONE):
                    tree = nodes["tree"][index]
                    rows, steps = twins.search_steps(stepper.entries(index), derivatives[tree], trees[tree])
                    n_channels = 3 if task.rules.min_rows > 1 else 2
                    for feature, found in enumerate(stepper.histograms(nodes["slot"][index])):
                        expected = twins.histogram(
                            task.columns[feature, rows], task.n_bins[feature], steps[:n_channels]
                        )
                        assert np.array_equal(found, expected), f"node {index}, feature {feature}"
                    n_checked += 1
    assert n_checked >= (2 if task.n_rows == 1 else 6)


@each_task
def test_histograms_equal_sums_over_rows(device, task):
    check_histograms(device, task)


@pytest.mark.parametrize(("is_fine", "min_rows"), [(False, 9.0), (True, 1.0), (True, 9.0)])
def test_three_planes_at_once(is_fine, min_rows):
    """Newer GPUs have the shared memory for it; the emulator's default does not."""
    from tests.emulator import emulated_gpu

    rules = NO_PENALTY._replace(min_rows=min_rows)
    task = random_task(257, 33, [256, 7], is_fine=is_fine, rules=rules, max_depth=2, settings={"flush_rows": 100})
    with emulated_gpu(shared_bytes_per_block=227 * 1024) as gpu:
        check_histograms("cuda", task)
    assert gpu.counters.kernels["three_plane_histograms"].runs == 4


def test_small_features_share_bytes_on_the_cpu():
    """Or the tasks above would not reach the code that takes a joint histogram apart."""
    with stepping("cpu", random_task(257, 33, [2, 3, 5])) as stepper:
        assert stepper.scratch.tiles.n_bytes < 11
