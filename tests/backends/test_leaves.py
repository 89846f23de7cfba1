"""Leaf sums, and adding leaf values to the scores."""

import numpy as np

from gpuboost.backends.protocol import Step
from gpuboost.formulas.layouts.records import SPREAD
from tests.backends import twins
from tests.backends.stepping import stepping
from tests.backends.tasks import each_task, random_task


def check_leaves(stepper, first_output=0):
    task = stepper.task
    stepper.start_trees(first_output=first_output)
    list(stepper.search_levels())
    stepper.run(Step.SUM_LEAVES)
    nodes, leaf_of_row, derivatives = stepper.nodes(), stepper.leaf_of_row(), stepper.derivatives()
    values, scores = np.random.default_rng(0).normal(size=len(nodes)), stepper.scores()
    for root, tree in enumerate(stepper.trees()):
        pairs = derivatives[first_output + root]
        steps = twins.nearest_steps(pairs, tree["leaf_gradient_scale"], tree["leaf_hessian_scale"])
        weights = np.rint(twins.row_weights(task) * tree["leaf_weight_scale"]).astype(np.int64)
        assert np.frexp(abs(steps).max(axis=1))[1].tolist() == [min(62 - task.n_rows.bit_length(), 50)] * 2
        for leaf, rows in twins.rows_by_leaf(task, nodes, root, np.arange(task.n_rows)).items():
            assert np.flatnonzero(leaf_of_row[root] == leaf).tolist() == rows.tolist()
            assert nodes["sums"][leaf].tolist() == [*steps[:, rows].sum(axis=1), weights[rows].sum()]
            scores[first_output + root, rows] += values[leaf]

    stepper.growth.set_leaf_values(values[:, None])
    stepper.run(Step.ADD_LEAVES)
    np.testing.assert_array_equal(stepper.scores(), scores)


@each_task
def test_leaves_sum_their_rows_and_move_their_scores(device, task):
    with stepping(device, task) as stepper:
        check_leaves(stepper)


def test_later_batches_take_their_own_outputs(device):
    with stepping(device, random_task(257, 3, 33, n_classes=3, settings={"batch_bytes": 1})) as stepper:
        assert stepper.growth.trees_per_batch == 1
        for first_output in range(3):
            # A round finds its derivatives once, but this finds them for each batch.
            stepper.write(stepper.work.spreads, np.zeros(3, SPREAD))
            check_leaves(stepper, first_output)


def test_levels_wider_than_a_block(device):
    """One block plans a level, and must carry its running totals from one pass to the next."""
    with stepping(device, random_task(600, 2, 16, n_classes=40, max_depth=5)) as stepper:
        check_leaves(stepper)
        assert len(stepper.level()) > 256


def test_nothing_is_added_before_the_first_tree(device):
    task = random_task(33, 1, 2)
    with stepping(device, task) as stepper:
        stepper.run(Step.ADD_LEAVES)
        np.testing.assert_array_equal(stepper.scores(), task.scores)
