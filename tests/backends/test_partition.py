"""Handing a node's entries to its children."""

import numpy as np

from gpuboost.backends.protocol import Step
from gpuboost.formulas.layouts.records import NONE
from tests.backends import twins
from tests.backends.stepping import stepping
from tests.backends.tasks import each_task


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
