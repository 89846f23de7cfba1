"""Keeping a calendar part out of the nodes in which it would learn a trend, and start it again in later rows.

Later rows go right at every split on their date. A node on that path may hold less than one cycle of a part, such as
only the last December. Its rows cannot tell the day from the date, and the day often gains a little more, as it has
finer bins there. The first days of January would then get the values of the first days of December.
"""

from typing import Any

from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.layouts.workspace import LastCycles
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.pointers import Record, at, int64
from gpuboost.formulas.runtime.randomness import random_bits


@formula
def is_in_last_cycle(cycles: LastCycles, nodes: Any, node: Record, feature: int) -> bool:
    """Whether the feature is a calendar part, and a split above the node left it only that part's last cycle."""
    if not cycles.are_used or cycles.dates[feature] == NONE:
        return False
    ancestor, child_key = int64(node.parent), int64(node.key)
    while ancestor != NONE:
        split = at(nodes, ancestor)
        is_late = split.feature == cycles.dates[feature] and split.bin >= cycles.first_bins[feature]
        if is_late and child_key == random_bits(int64(split.key), int64(1)):  # that is the key of a right child
            return True
        ancestor, child_key = int64(split.parent), int64(split.key)
    return False
