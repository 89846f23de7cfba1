"""Handing a node's entries to its children."""

from unittest import mock

import numpy as np

from gpuboost.backends.protocol import Step
from gpuboost.boosting.boosters import trees as tree_booster
from gpuboost.formulas.layouts.records import NONE
from tests.backends import twins
from tests.backends.stepping import stepping
from tests.backends.tasks import each_task
from tests.models import signal_table
from tests.plain import plain_regressor


@each_task
def test_children_get_their_parents_entries_unchanged(device, task):
    with stepping(device, task) as stepper:
        stepper.start_trees()
        for _ in range(task.max_depth - 1):
            stepper.run(Step.HISTOGRAMS, Step.SPLITS)
            nodes, expected = stepper.nodes(), {}
            for index in stepper.level():
                entries, left = stepper.entries(index), int(nodes["left_child"][index])
                if left == NONE:
                    expected[index] = entries
                else:
                    is_left = twins.goes_left(task, nodes[index], twins.unpack(entries)[0])
                    expected |= {left: entries[is_left], left + 1: entries[~is_left]}
            children = range(stepper.level().stop, len(nodes))

            stepper.run(Step.PARTITION)
            nodes = stepper.nodes()
            assert stepper.level() == children and stepper.growth.count_open_nodes() == len(children)
            for index, entries in expected.items():
                assert nodes["n_rows"][index] == len(entries)
                np.testing.assert_array_equal(np.sort(stepper.entries(index)), np.sort(entries))
            slots = [slot for slot in nodes["slot"][children] if slot != NONE]
            assert len(set(slots)) == len(slots)
            assert len(slots) == len(children) or "small_node_rows" in task.settings


def test_the_cpu_gives_the_slot_of_a_leaf_to_a_later_node():
    X, y = signal_table(2000, 2)
    model = plain_regressor(n_estimators=1, max_leaves=12, max_depth=None, grow_policy="lossguide", device="cpu")
    with mock.patch.object(tree_booster, "prune", wraps=tree_booster.prune) as prune:
        model.fit(X, y)
    nodes = prune.call_args.args[0].nodes
    leaves = nodes[(nodes["left_child"] == NONE) & (nodes["slot"] != NONE)]
    assert len(np.unique(leaves["slot"])) < len(leaves) and nodes["slot"].max() < 2 * 12
