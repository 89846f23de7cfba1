"""Converting our float64 tests `x <= t` to XGBoost's `float32(x) < T`, and moving values so that the two agree."""

from itertools import pairwise

import numpy as np

from gpuboost.explain.ensemble import Ensemble
from gpuboost.formulas.layouts.records import NONE

LARGEST = float(np.finfo(np.float32).max)
MOST_CATEGORY = 2**24 - 1

_DECIMAL_ERROR = 1e-12  # the midpoint of two decimals is nearer than this, relatively, to the decimal between them
_MOST_MERGED = 0.01  # the fraction of a column's distinct values that float32 may merge
_LOW_BITS = (1 << 20) - 1  # these bits of a float64 are zero in the midpoint of two float32 of similar size
_LARGEST_RANK = 0x7F7FFFFF


class Float32Thresholds:
    """Each column's distinct finite thresholds, and a distinct float32 that stands for each."""

    def __init__(self, ensemble: Ensemble) -> None:
        nodes = ensemble.forest.nodes
        is_categorical = nodes["category_set"] != NONE
        zero_filled = set(ensemble.schema.zero_filled)
        # A value that is no valid code becomes NaN. Where NaN counts as 0, it becomes -1, which no split lists.
        self._strangers = {
            table.column: -1 if table.column in zero_filled else np.nan
            for feature in np.unique(nodes["feature"][is_categorical]).tolist()
            if are_codes((table := ensemble.forest.categories[feature]).categories).all()
        }
        splits = np.flatnonzero(ensemble.is_split & ~is_categorical & (nodes["threshold"] < np.inf))
        splits = splits[np.argsort(ensemble.columns[splits], kind="stable")]
        columns, starts = np.unique(ensemble.columns[splits], return_index=True)
        self.by_column: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self.of_nodes = np.full(len(nodes), -np.inf, np.float32)
        for column, (start, stop) in zip(columns.tolist(), pairwise([*starts, len(splits)]), strict=True):
            ours, positions = np.unique(nodes["threshold"][splits[start:stop]], return_inverse=True)
            self.by_column[column] = ours, (theirs := _convert(ours))
            self.of_nodes[splits[start:stop]] = theirs[positions]

    def adjust(self, matrix: np.ndarray) -> None:
        """Move each value that rounding would send the wrong way to the nearest float32 on its own side."""
        for column, (ours, theirs) in self.by_column.items():
            values = matrix[:, column]
            interval, narrow = np.searchsorted(ours, values), _as_float32(values)
            least = np.append(np.float32(-LARGEST), theirs)[interval]
            greatest = np.append(np.nextafter(theirs, np.float32(-np.inf)), np.float32(LARGEST))[interval]
            is_astray = (narrow < least) | (narrow > greatest)
            values[is_astray] = np.clip(narrow, least, greatest)[is_astray]
        for column, stranger in self._strangers.items():  # XGBoost would take 1.5 for 1
            matrix[~are_codes(matrix[:, column]), column] = stranger
        np.clip(matrix, -LARGEST, LARGEST, out=matrix)  # a DMatrix refuses infinity


def are_codes(values: np.ndarray) -> np.ndarray:
    """Whether XGBoost can hold each value as a category."""
    return (values >= 0) & (values <= MOST_CATEGORY) & (values == np.floor(values))


def is_too_fine(values: np.ndarray) -> bool:
    """Whether float32 merges a notable fraction of these ascending values, as it does with seconds since 1970."""
    values = values[np.isfinite(values)]
    are_apart = np.diff(values) > _DECIMAL_ERROR * np.abs(values[1:])
    nearest = _as_float32(values)
    ranks_below = _rank(nearest) - (nearest > values)
    return bool((are_apart & (np.diff(ranks_below) == 0)).sum() > _MOST_MERGED * are_apart.sum())


def _as_float32(values: np.ndarray) -> np.ndarray:
    return np.clip(values, -LARGEST, LARGEST).astype(np.float32)


def _convert(thresholds: np.ndarray) -> np.ndarray:
    """Return a float32 for each of a column's ascending thresholds.

    All values that round to the same float32 as a threshold must go one way, so they go the way of the likeliest one.
    That is a decimal of up to six digits, if the threshold is one and the column did not hold float32. Otherwise it is
    the float32 itself.
    """
    nearest = _as_float32(thresholds)
    decimals = nearest.astype(str).astype(np.float64)
    is_decimal = _are_decimals(thresholds, decimals, 6) & (not _lie_between_float32(thresholds, decimals))
    likeliest = np.where(np.isin(nearest, nearest[is_decimal]), decimals, nearest)
    ranks = _move_apart(_rank(nearest) + (thresholds >= likeliest), _rank(_round_to_six_digits(nearest)))
    return np.copysign(np.abs(ranks).astype(np.int32).view(np.float32), ranks).astype(np.float32)


def _are_decimals(thresholds: np.ndarray, decimals: np.ndarray, n_digits: int) -> np.ndarray:
    """Whether each threshold is a decimal of up to `n_digits`. `decimals` has the shortest decimal of its float32."""
    is_decimal = np.abs(decimals - thresholds) <= _DECIMAL_ERROR * np.abs(decimals)
    is_decimal[is_decimal] = [float(f"{each:.{n_digits}g}") == each for each in decimals[is_decimal].tolist()]
    return is_decimal


def _lie_between_float32(thresholds: np.ndarray, decimals: np.ndarray) -> bool:
    """Whether the column seems to have held float32: most of its thresholds have few bits and many digits."""
    # A model does not record its columns' dtypes, and a midpoint of two float32 can be a short decimal by chance.
    has_few_bits = thresholds.view(np.int64) & _LOW_BITS == 0
    return bool((has_few_bits & ~_are_decimals(thresholds, decimals, 7)).mean() > 0.5)


def _move_apart(ranks: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Move thresholds apart until a float32 is left between any two, for `adjust`. Each moves away from its anchor."""
    steps = np.arange(len(ranks))
    raised, lowered = np.maximum.accumulate(ranks - steps), np.minimum.accumulate((ranks - steps)[::-1])[::-1]
    moved = np.maximum.accumulate(np.where(ranks > anchors, raised, lowered))
    return np.clip(moved, 1 - _LARGEST_RANK, _LARGEST_RANK - steps[-1]) + steps


def _round_to_six_digits(values: np.ndarray) -> np.ndarray:
    """Return the nearest decimals of six digits. Thresholds crowd around those, and new rows may well hold them."""
    wide = values.astype(np.float64)
    unit = 10.0 ** (np.floor(np.log10(np.where(wide == 0, 1, np.abs(wide)))) - 5)
    return _as_float32(np.rint(wide / unit) * unit)


def _rank(values: np.ndarray) -> np.ndarray:
    """Number float32 values so that consecutive ones get consecutive integers."""
    return np.abs(values).view(np.int32).astype(np.int64) * np.where(values < 0, -1, 1)
