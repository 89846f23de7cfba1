"""Ridge regression on a sparse matrix of ones, with the same bits on every machine.

scipy adds a sparse product's terms in the order of the matrix. Some compilers fuse its multiplications with those
additions, but a multiplication by 1 has no rounding to skip. So all scaling is done apart from the products.
"""

import numpy as np
from scipy.sparse import csr_array

_STEPS = 12


def _sum_rows(values: np.ndarray) -> np.ndarray:
    """Return the sum of a matrix's rows. Unlike `sum`, this adds them strictly in order."""
    return np.add.accumulate(values)[-1]


def solve_ridges(ones: csr_array, weights: np.ndarray, pulls: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Solve several weighted ridge regressions by conjugate gradients, and return [column][regression].

    `weights` and `pulls` are [row][regression], and a pull is a row's weight times its target. `penalties` has one for
    each column.
    """
    transposed, penalties = ones.T, penalties[:, None]
    diagonal = transposed @ weights + penalties
    residuals = transposed @ pulls
    solution, direction = np.zeros_like(residuals), residuals / diagonal
    size = _sum_rows(residuals * direction)
    for _ in range(_STEPS):
        change = transposed @ (ones @ direction * weights) + penalties * direction
        step = _divide(size, _sum_rows(direction * change))
        solution += step * direction
        residuals -= step * change
        scaled = residuals / diagonal
        size, earlier_size = _sum_rows(residuals * scaled), size
        direction = scaled + _divide(size, earlier_size) * direction
    return solution


def _divide(dividends: np.ndarray, divisors: np.ndarray) -> np.ndarray:
    """Return the quotients, or 0 for a regression that is already solved."""
    return np.divide(dividends, divisors, out=np.zeros_like(dividends), where=divisors > 0)
