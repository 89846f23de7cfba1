"""Learning the derived columns that are weighted sums of a table's scaled numbers: rotations, and a linear score.

Trees cut along the axes, so they need many splits to follow a slope that lies across several columns. Every step here
is exact or adds in a fixed order, because numpy's linear algebra gives different bits on different machines.
"""

import numpy as np

from gpuboost.data.derivations import Derivation, Scaling, round_weights
from gpuboost.data.sums import mean
from gpuboost.data.tables.deriving import SCALED_STEPS, scale_numbers

_MOST_ROTATIONS = 16
_N_ITERATIONS = 30  # of the power method. Any directions near the principal ones serve as well as those
_PENALTY = 4.0  # in rows


class ScaledNumbers:
    """Some numeric columns of a table, each brought to a typical size of 1 and with no outliers."""

    def __init__(self, given: np.ndarray, columns: list[int]) -> None:
        scalings = {column: _choose_scaling(given[:, column]) for column in columns}
        self.sources = tuple(sorted(column for column, (_, spread) in scalings.items() if 0 < spread < np.inf))
        self._scalings = tuple(scalings[column] for column in self.sources)
        self._values = scale_numbers(given[:, self.sources], self._scalings)

    def rotate(self, gains: np.ndarray) -> list[Derivation]:
        """Return the first principal components, after each column is multiplied by the root of its gain."""
        factors = np.sqrt(gains[list(self.sources)] / gains[list(self.sources)].max())
        covariance = _find_covariance(self._values) * np.outer(factors, factors)
        directions = np.eye(len(factors))[np.argsort(-np.diag(covariance), kind="stable")[:_MOST_ROTATIONS]]
        for _ in range(_N_ITERATIONS):
            directions = _orthonormalise(_add_up(directions[:, None] * covariance))
        rotations = [each * factors for each in directions if each.any()]
        return [self._derive("rotation", each, f"{number}") for number, each in enumerate(rotations, 1)]

    def regress(self, rows: np.ndarray, targets: np.ndarray, word: str) -> Derivation:
        """Return the least-squares score of a standardised response on these rows. Its variance is about 1."""
        both = np.column_stack([self._values[rows], np.rint(targets * SCALED_STEPS)])
        system = _find_covariance(both)[:-1]
        covariances = system[:, -1].copy()
        system[:, :-1] += np.eye(len(system)) * (_PENALTY / len(rows))
        for place in range(len(system)):  # Gauss-Jordan elimination
            pivot = system[place] / system[place, place]
            system -= np.outer(system[:, place], pivot)
            system[place] = pivot
        variance = _add_up(system[:, -1] * covariances)
        return self._derive("linear", system[:, -1] / np.sqrt(variance if variance > 0 else 1), word)

    def _derive(self, kind: str, weights: np.ndarray, word: str) -> Derivation:
        return Derivation(kind, self.sources, word=word, scalings=self._scalings, weights=round_weights(weights))


def _choose_scaling(values: np.ndarray) -> Scaling:
    """Return the median, and the distance between the quartiles. If that is 0, a mean distance stands in for it."""
    values = np.sort(values[np.isfinite(values)])
    if not len(values):
        return 0.0, 0.0
    low, centre, high = values[np.array([1, 2, 3]) * len(values) // 4].tolist()
    return centre, high - low or 4 * mean(np.abs(values / 2 - centre / 2), None)


def _find_covariance(scaled: np.ndarray) -> np.ndarray:
    """Return the covariance of scaled numbers. They are small and whole, so their products add up exactly."""
    means = scaled.sum(axis=0) / len(scaled)
    return (scaled.T @ scaled / len(scaled) - np.outer(means, means)) / SCALED_STEPS**2


def _add_up(terms: np.ndarray) -> np.ndarray:
    """Return the sums over the last axis. Unlike `sum`, this adds the terms strictly in order."""
    return np.add.accumulate(terms, axis=-1)[..., -1]


def _orthonormalise(vectors: np.ndarray) -> np.ndarray:
    """Make each row orthogonal to those before it, and of length 1. A row that they already span becomes 0."""
    lengths = np.sqrt(_add_up(vectors * vectors))
    for place, vector in enumerate(vectors):
        length = np.sqrt(_add_up(vector * vector))
        vector *= 1 / length if length > 1e-6 * lengths[place] else 0
        vectors[place + 1 :] -= np.outer(_add_up(vectors[place + 1 :] * vector), vector)
    return vectors
