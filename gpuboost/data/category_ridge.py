"""Learning one linear score of all categorical columns, with a weight for each category.

A column's target statistic takes no account of the other columns. So a film that only harsh critics have rated seems
worse than it is. A ridge regression on all columns together tells the effect of the film from that of the critic.
"""

import numpy as np
from scipy.sparse import csr_array

from gpuboost.data.derivations import Derivation, round_weights
from gpuboost.data.labels import Labels
from gpuboost.data.ridge import solve_ridges
from gpuboost.data.sums import mean
from gpuboost.data.tables.deriving import number_known
from gpuboost.data.text_learning import find_size
from gpuboost.formulas.runtime.randomness import Purpose, key_for

_N_FOLDS = 5
_FOLD_KEY = key_for(0, Purpose.CATEGORY_STATISTICS)
_PENALTY = 4.0


class CategoryRidge:
    """The indicators of some rows' categories. A category that only one row has gets none, as it may be an id."""

    def __init__(self, given: np.ndarray, sources: list[int], labels: Labels) -> None:
        self._sources, self._labels = tuple(sorted(sources)), labels
        known = [list_shared_values(given[:, source]) for source in self._sources]
        self._categories = tuple(tuple(each.tolist()) for each in known)
        starts = np.cumsum([0, *map(len, known)])
        places = np.column_stack(list(map(number_known, known, given[:, self._sources].T))) + starts[:-1]
        rows, columns = np.nonzero(~np.isnan(places))
        entries = np.ones(len(rows)), (rows, places[rows, columns].astype(np.intp))
        self._ones = csr_array(entries, (len(given), max(starts[-1], 1)))

    def regress(self, targets: np.ndarray, word: str) -> tuple[Derivation, np.ndarray]:
        """Return the score of a standardised response, and each row's score by the weights of the other folds."""
        labels = self._labels
        folds = labels.hash_holdout_keys(_FOLD_KEY) % _N_FOLDS
        row_weights = labels.small_weights / mean(labels.small_weights, None)
        # There is one regression without each fold, and a last one with the rows of all folds.
        weights = (folds[:, None] != np.arange(_N_FOLDS + 1)) * row_weights[:, None]
        penalties = np.full(self._ones.shape[1], _PENALTY)
        solutions = solve_ridges(self._ones, weights, weights * targets[:, None], penalties)
        scores = (self._ones @ solutions)[np.arange(len(folds)), folds]
        size = find_size(scores, labels) or 1
        whole = round_weights(solutions[: sum(map(len, self._categories)), -1] / size)
        return Derivation("ridge", self._sources, self._categories, word=word, weights=whole), scores / size


def list_shared_values(values: np.ndarray) -> np.ndarray:
    """Return the values that several rows have, in ascending order."""
    distinct, n_rows = np.unique(values[~np.isnan(values)], return_counts=True)
    return distinct[n_rows > 1]
