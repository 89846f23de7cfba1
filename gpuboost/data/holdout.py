"""Setting rows aside, to judge a model by rows that it has not seen."""

import math

import numpy as np

from gpuboost.collective import ALONE, RowPartition
from gpuboost.data.labels import Labels
from gpuboost.formulas.runtime.randomness import Purpose, key_for, random_for

_N_SEARCH_FOLDS = 5
_ENOUGH_HELD_ROWS = 2000

Split = tuple[np.ndarray, np.ndarray]  # the rows to train on, and those to judge by


def hold_out(labels: Labels, fraction: float, seed: int, argument: str = "validation_fraction") -> Split:
    """Each class gives that fraction of its rows, and keeps one to train on."""
    n_rows = len(labels.values)
    row_partition = labels.row_partition
    hashes = random_for(key_for(seed, Purpose.HOLD_OUT), row_partition.number_rows(n_rows))
    hashes = hashes.view(np.uint64) << np.uint64(32)
    codes = np.zeros(n_rows, np.intp) if labels.strata is None else labels.strata.astype(np.intp)
    counts = _count_classes(codes, row_partition)
    n_held = np.minimum(np.rint(counts * fraction).astype(np.int64), np.maximum(counts - 1, 0))
    if not n_held.any():
        raise ValueError(f"{argument}={fraction} holds out none of the {labels.n_all_rows} rows. Raise it.")
    is_held = hashes < row_partition.select(hashes, codes, 1, n_held + 1)[codes]  # no two hashes are equal
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def split_for_search(labels: Labels, fraction: float, seed: int) -> list[Split]:
    """One split if that holds out enough rows, or else some of five folds."""
    n_all_rows, row_partition = labels.n_all_rows, labels.row_partition
    if n_all_rows * fraction >= _ENOUGH_HELD_ROWS:
        return [hold_out(labels, fraction, seed)]
    folds = deal_folds(len(labels.values), labels.strata, _N_SEARCH_FOLDS, key_for(seed, Purpose.FOLDS), row_partition)
    if labels.strata is not None:  # a model that had never seen a class would be judged by that alone
        codes = labels.strata.astype(np.intp)
        folds[_count_classes(codes, row_partition)[codes] == 1] = _N_SEARCH_FOLDS
    n_wanted = min(math.ceil(2 * _ENOUGH_HELD_ROWS * _N_SEARCH_FOLDS / n_all_rows), _N_SEARCH_FOLDS)
    sizes = row_partition.add_up(np.bincount(folds, minlength=_N_SEARCH_FOLDS + 1))
    usable = [fold for fold in range(n_wanted) if 0 < sizes[fold] < n_all_rows]
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in usable]


def _count_classes(codes: np.ndarray, row_partition: RowPartition) -> np.ndarray:
    return row_partition.add_up(np.bincount(codes, minlength=int(row_partition.extremes(codes * 1.0)[1]) + 1))


def deal_folds(
    n_rows: int, strata: np.ndarray | None, n_folds: int, key: int, row_partition: RowPartition = ALONE
) -> np.ndarray:
    """Each row's fold. The shuffled rows are dealt in turn, class after class. It is for small tables."""
    keys = random_for(key, row_partition.number_rows(n_rows)) | (0 if strata is None else strata.astype(np.int64) << 32)
    return np.searchsorted(np.sort(np.concatenate(row_partition.gather(keys))), keys) % n_folds
