"""Turning the values of nodes into classes, votes and errors.

A node has one value for each numeric output, or one for each class of each output. `value_starts` says where the values
of each output begin.
"""

import numpy as np

from gpuboost.cart.tree import Outcome
from gpuboost.formulas.cart.impurity import is_for_numbers


def split_outputs(values: np.ndarray, value_starts: np.ndarray) -> list[np.ndarray]:
    return np.split(values, value_starts[1:-1], axis=1)


def stack_outputs(values: np.ndarray, value_starts: np.ndarray, axis: int) -> np.ndarray:
    """Give the outputs an axis of their own. An output with fewer classes than another is padded with zeros."""
    width = np.diff(value_starts).max()
    parts = split_outputs(values, value_starts)
    return np.stack([np.pad(part, [(0, 0), (0, width - part.shape[1])]) for part in parts], axis)


def pick_classes(values: np.ndarray, value_starts: np.ndarray) -> np.ndarray:
    """Return the position of the likeliest class, as [row][output]."""
    return np.column_stack([part.argmax(axis=1) for part in split_outputs(values, value_starts)])


def name_classes(classes: list[np.ndarray], positions: np.ndarray) -> np.ndarray:
    """Return the labels at these [row][output] positions, in one dimension if there is one output."""
    labels = [known[column] for known, column in zip(classes, positions.T, strict=True)]
    if len({each.dtype.kind for each in labels}) > 1:  # numpy would turn numbers into text
        labels = [each.astype(object) for each in labels]
    return labels[0] if len(labels) == 1 else np.column_stack(labels)


def cast_votes(values: np.ndarray, value_starts: np.ndarray) -> np.ndarray:
    """Return 1 for the likeliest class of each output, and 0 for the other classes."""
    votes = np.zeros(values.shape)
    np.put_along_axis(votes, pick_classes(values, value_starts) + value_starts[:-1], 1.0, axis=1)
    return votes


def measure_errors(values: np.ndarray, targets: np.ndarray, outcome: Outcome) -> np.ndarray:
    """Return each row's squared error, or 1 for a wrong class, averaged over the outputs."""
    if is_for_numbers(outcome.criterion):
        errors = (values - targets) * (values - targets)
    else:
        errors = pick_classes(values, outcome.value_starts) != targets
    return np.cumsum(errors, axis=1)[:, -1] / targets.shape[1]
