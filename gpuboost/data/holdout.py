"""Setting rows aside, to judge a model by rows that it has not seen."""

import numpy as np

from gpuboost.collective import ALONE, RowPartition
from gpuboost.formulas.randomness import Purpose, key_for, random_for


def hold_out(
    n_rows: int,
    labels: np.ndarray | None,
    fraction: float,
    seed: int,
    argument: str = "validation_fraction",
    row_partition: RowPartition = ALONE,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on and those to watch. Each class gives that fraction, and keeps a row to train on."""
    hashes = random_for(key_for(seed, Purpose.HOLD_OUT), row_partition.number_rows(n_rows)).view(
        np.uint64
    ) << np.uint64(32)
    codes = np.zeros(n_rows, np.intp) if labels is None else labels.astype(np.intp)
    counts = count_classes(codes, row_partition)
    n_held = np.minimum(np.rint(counts * fraction).astype(np.int64), np.maximum(counts - 1, 0))
    if not n_held.any():
        raise ValueError(f"{argument}={fraction} holds out none of the {row_partition.count(n_rows)} rows. Raise it.")
    is_held = hashes < row_partition.select(hashes, codes, 1, n_held + 1)[codes]  # no two hashes are equal
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def count_classes(codes: np.ndarray, row_partition: RowPartition) -> np.ndarray:
    return row_partition.add_up(np.bincount(codes, minlength=int(row_partition.extremes(codes * 1.0)[1]) + 1))


def deal_folds(
    n_rows: int, labels: np.ndarray | None, n_folds: int, key: int, row_partition: RowPartition = ALONE
) -> np.ndarray:
    """Each row's fold. The shuffled rows are dealt in turn, class after class. It is for small tables."""
    keys = random_for(key, row_partition.number_rows(n_rows)) | (0 if labels is None else labels.astype(np.int64) << 32)
    return np.searchsorted(np.sort(np.concatenate(row_partition.gather(keys))), keys) % n_folds
