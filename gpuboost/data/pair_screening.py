"""Finding the pairs of categorical columns that are worth a trial.

Each column and each pair is replaced by its out-of-fold mean response. Forward selection then takes the pairs that
add most to a linear regression on the single columns. Trees that were given all pairs would mostly learn noise.
"""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from gpuboost.backends.protocol import CategoryCodes
from gpuboost.data.category_pairs import Pair, number_cells
from gpuboost.data.numbering import number_values
from gpuboost.data.schema import FEW_CATEGORIES
from gpuboost.data.sums import count_by_cell, sum_by_cell
from gpuboost.data.target_statistics import Responses
from gpuboost.data.text_learning import standardise
from gpuboost.formulas.runtime.randomness import Purpose, key_for

_MOST_COLUMNS = 8
_MOST_VALUES = 1 << 17  # of all responses. A larger table is screened on a sample of its rows
_MOST_STATISTICS = 16  # of all pairs. Each has one for each response
_N_FOLDS = 4
_FOLD_KEY = key_for(2, Purpose.CATEGORY_STATISTICS)
_SMOOTHING = 3  # in rows of the overall mean
_STEPS = 256  # in a standard deviation. Sums of products of such whole numbers are exact in any order
# A pair must explain this fraction of the variance that is left, and this many rows' worth of it. Chance gives about 2.
_LEAST_FRACTION, _LEAST_ROWS_WORTH = 0.002, 18


def screen_pairs(
    columns: Sequence[CategoryCodes], responses: Responses, is_allowed: Callable[[Pair], bool]
) -> list[Pair]:
    """Return the pairs whose combinations tell more of the responses than the columns do alone, the best first."""
    step = responses.labels.n_all_rows * len(responses.values) // _MOST_VALUES + 1
    rows = responses.labels.row_partition.list_every(step, len(responses.labels.values))
    labels, columns = responses.labels.take(rows), [each._replace(codes=each.codes[rows]) for each in columns]
    partition, folds = labels.row_partition, (labels.hash_holdout_keys(_FOLD_KEY) % _N_FOLDS).astype(np.int32)
    targets = [standardise(values[rows], labels, np.ones(len(rows), bool)) for values in responses.values]

    def find_means(codes: np.ndarray, n_categories: int) -> np.ndarray:
        """Return each row's mean target among the other folds' rows of its category, target after target."""
        cells, n_cells = codes * np.int32(_N_FOLDS) + folds, (n_categories + 1) * _N_FOLDS

        def leave_folds_out(sums: np.ndarray, exponent: int = 0) -> np.ndarray:
            sums = sums.reshape(-1, _N_FOLDS)
            return np.ldexp(sums.sum(axis=1, keepdims=True) - sums, exponent).reshape(-1)

        sizes = leave_folds_out(count_by_cell(cells, n_cells, partition)) + _SMOOTHING
        means = [leave_folds_out(*sum_by_cell(each, cells, n_cells, partition)) / sizes for each in targets]
        return np.concatenate([np.rint(each * _STEPS)[cells] for each in means])

    def multiply(vectors: list[np.ndarray]) -> np.ndarray:
        matrix = np.array([np.rint(np.concatenate(targets) * _STEPS), *vectors])
        return partition.add_up((matrix @ matrix.T).astype(np.int64)).astype(np.float64)

    def explain_alone(column: CategoryCodes) -> float:
        return _find_fractions(multiply([find_means(column.codes, len(column.categories))]))[1]

    if len(columns) > _MOST_COLUMNS:
        columns = sorted(columns, key=explain_alone, reverse=True)[:_MOST_COLUMNS]
    crossed = {}
    for first, second in combinations(sorted(columns, key=lambda each: each.feature), 2):
        if len(first.categories) * len(second.categories) <= FEW_CATEGORIES:  # two splits find any of so few
            continue
        if is_allowed(pair := (first.feature, second.feature)):
            own, codes = number_values(number_cells(first, second, first.categories, second.categories))
            known = partition.list_distinct(own)
            codes = np.append(0, known.searchsorted(own) + 1).astype(np.int32)[codes]
            crossed[pair] = find_means(codes, len(known))
    if not crossed:
        return []
    singles = [find_means(each.codes, len(each.categories)) for each in columns]
    products = multiply([*crossed.values(), *singles])
    for single in range(1 + len(crossed), len(products)):
        products = _regress_on(products, single)
    chosen, least = list[Pair](), max(_LEAST_FRACTION, _LEAST_ROWS_WORTH / labels.n_all_rows)
    while len(chosen) * len(targets) < _MOST_STATISTICS and (fractions := _find_fractions(products)[1:]).max() >= least:
        chosen.append(list(crossed)[best := int(fractions.argmax())])
        products = _regress_on(products, 1 + best)
    return chosen


def _find_fractions(products: np.ndarray) -> np.ndarray:
    """Return the fraction of the first vector's variance that each vector explains, or 0 if it points the wrong way."""
    sizes = np.diag(products)
    return np.square(products[0].clip(min=0)) * (sizes >= 1) / (sizes.clip(min=1) * max(sizes[0], 1))


def _regress_on(products: np.ndarray, place: int) -> np.ndarray:
    """Given the products of all pairs of vectors, return those of their residuals after a regression on one."""
    own = products[place]
    return products if own[place] < 1 else products - np.outer(own, own / own[place])
