"""What a model remembers of the rows that it has trained on, so that a warm start can tell how many are new.

It keeps no row, but only sketches of y. In a sketch, each row adds 1 or -1 to one counter, and a hash of the row's y
chooses both. The products of two sketches' counters then add up to about the number of pairs of rows with equal y.
Each counter sums several rows, so even someone who knows a row's exact y gets only a weak hint that it was there.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuboost.data.copies import hash_targets
from gpuboost.data.labels import Labels
from gpuboost.data.tails import sample_rows

_ROWS_PER_COUNTER, _MOST_COUNTERS = 8, 1024
_SKETCH_ERRORS = 2  # the bounds on the fraction of seen rows lie this many standard errors from its estimate
_CHANCE_ERRORS = 3  # a small table may differ from the earlier rows by this many standard errors through chance alone


class SeenRows(NamedTuple):
    """The rows of a model's fits so far. Only a model that is calibrated or balanced has this."""

    n_rows: int  # of all fits. A row that is known to have come again counts once
    n_last_rows: int
    checksum: int | None  # of y, if all fits had the same y
    sketch: np.ndarray  # the sum of the sketches of all fits
    last_sketch: np.ndarray
    optimism: float = 1.0  # the calibration on held-out rows, divided by that on the training rows
    dispersion: float = 0.0  # the mean square of the errors, divided by the square of the mean of y
    at_risk: np.ndarray = np.empty((2, 0))  # for Cox's loss, ascending times and the number of rows at risk at each


def add_rows(seen: SeenRows | None, labels: Labels) -> SeenRows:
    """Return the record after a fit to these rows."""
    if seen is not None and are_same_rows(seen, labels):
        return seen
    hashes, n_rows = hash_targets(labels.values), labels.n_all_rows
    own = _sketch(labels, hashes, min(max(n_rows // _ROWS_PER_COUNTER, 1), _MOST_COUNTERS))
    if seen is None:
        return SeenRows(n_rows, n_rows, _add_hashes(labels, hashes), own, own)
    n_new = round(n_rows * (1 - bound_seen_fraction(seen, labels)[0]))
    sketch = seen.sketch + _sketch(labels, hashes, len(seen.sketch))
    return seen._replace(n_rows=seen.n_rows + n_new, n_last_rows=n_rows, checksum=None, sketch=sketch, last_sketch=own)


def are_same_rows(seen: SeenRows | None, labels: Labels) -> bool:
    """Whether every earlier fit had just these values of y, in any order."""
    if seen is None or seen.n_rows != labels.n_all_rows:
        return False
    return seen.checksum == _add_hashes(labels, hash_targets(labels.values))


def bound_seen_fraction(seen: SeenRows | None, labels: Labels) -> tuple[float, float]:
    """Return a lower and an upper bound on the fraction of these rows that an earlier fit has trained on.

    The bounds are wide if y has many ties, as different rows then look alike.
    """
    if seen is None:
        return 0.0, 1.0
    hashes, n_rows = hash_targets(labels.values), labels.n_all_rows

    def count_pairs(sketch: np.ndarray, n_sketched: int) -> tuple[float, float]:
        """Return the number of pairs of a sketched row and one of these that have equal y, and a margin of error."""
        theirs, ours = sketch.astype(np.float64), _sketch(labels, hashes, len(sketch)).astype(np.float64)
        n_pairs = math.fsum(theirs * ours)
        squares = max(math.fsum(theirs * theirs), n_sketched) * max(math.fsum(ours * ours), n_rows)
        return n_pairs, _SKETCH_ERRORS * math.sqrt((squares + n_pairs * n_pairs) / len(sketch))

    upper = min(max(sum(count_pairs(seen.sketch, seen.n_rows)), 0.0), seen.n_rows, n_rows)
    # Only the last fit's sketch gives a lower bound, as the sum counts a row once for each fit that had it.
    n_pairs, margin = count_pairs(seen.last_sketch, seen.n_last_rows)
    lower = n_pairs - margin - _find_chance_of_tie(sample_rows(labels, hashes)) * seen.n_last_rows * n_rows
    return min(max(lower, 0.0), upper) / n_rows, upper / n_rows


def weigh_change(seen: SeenRows | None, labels: Labels, change: float, standard_error: float) -> float:
    """Return the fraction of a change that a warm start should make, if its rows ask for that change.

    A table as large as all the earlier ones gets its way. A smaller one counts in proportion to its rows, unless the
    change is too large for chance. The fraction then rises towards 1, as in James and Stein's estimator.
    """
    by_rows = 0.0 if seen is None else min(labels.n_all_rows / seen.n_rows, 1.0)
    by_chance = _CHANCE_ERRORS * standard_error
    if abs(change) <= by_chance:
        return by_rows
    return max(by_rows, 1 - (by_chance / change) * (by_chance / change))


def count_effective_rows(labels: Labels) -> float:
    """Return the number of rows of equal weight whose mean would be as precise as the weighted mean of these."""
    if labels.weights is None:
        return labels.n_all_rows
    weights = labels.small_weights
    return labels.n_all_rows * labels._replace(weights=None).mean_of(weights) / labels.mean_of(weights)


def _sketch(labels: Labels, hashes: np.ndarray, n_counters: int) -> np.ndarray:
    counts = labels.row_partition.add_up(np.bincount(hashes % (2 * n_counters), minlength=2 * n_counters))
    return (counts[:n_counters] - counts[n_counters:]).astype(np.int64)


def _add_hashes(labels: Labels, hashes: np.ndarray) -> int:
    """Return the sum of the hashes of all processes. It wraps around, as a hash has only 32 bits."""
    return sum(labels.row_partition.gather(int(hashes.sum()))) % 2**32


def _find_chance_of_tie(hashes: np.ndarray) -> float:
    counts = np.unique_counts(hashes).counts
    return int((counts * (counts - 1)).sum()) / max(len(hashes) * (len(hashes) - 1), 1)
