"""The batches that a user's function yields as (X, y) pairs, for `Dataset.from_batches`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gpuboost.data.row_order import warn_if_reordered
from gpuboost.data.tables.batches import Batches, Result, bring_batch_to_host
from gpuboost.data.tables.names import read_header
from gpuboost.data.tables.placement import on_host
from gpuboost.data.tables.reading import count_rows
from gpuboost.data.targets import has_category_dtype, join_labels
from gpuboost.limits import check_sizes


class Pairs(Batches):
    """Batches whose y is kept from the first pass. Each later pass must give the same rows in the same order."""

    def __init__(self, make_iterator: Callable[[], Iterable[tuple[Any, Any]]]) -> None:
        if not callable(make_iterator):
            raise TypeError("make_iterator must be a function that returns an iterator, as the batches are read again.")
        self._make_iterator = make_iterator
        self.y: np.ndarray | None = None
        self.y_had_categories = False

    def map(self, read: Callable[[Any, np.ndarray | None], Result], skips_weightless: bool = True) -> Iterator[Result]:
        for X in self._read_and_keep_y() if self.y is None else self._read_and_compare(self.y):
            yield read(X, None)

    def _read_pairs(self) -> Iterator[tuple[Any, Any]]:
        for pair in self._make_iterator():
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError(f"make_iterator must yield (X, y) pairs, not a {type(pair).__name__}.")
            if (X := bring_batch_to_host(pair[0])) is not None:
                yield X, pair[1]

    def _read_and_keep_y(self) -> Iterator[Any]:
        targets = []
        for X, y in self._read_pairs():
            check_sizes("y", y)
            warn_if_reordered(X=X, y=y)
            self.header = self.header or read_header(X)
            yield X
            y = on_host(y)
            self.y_had_categories = self.y_had_categories or has_category_dtype(y)
            targets.append(np.array(y))
            if targets[-1].shape[:1] != (n_rows := count_rows(X),):
                raise ValueError(f"A batch has {n_rows} rows of X, but a y of shape {targets[-1].shape}.")
        if not targets:
            raise ValueError("make_iterator gave no rows.")
        self.y = join_labels(targets)
        self.n_rows = len(self.y)

    def _read_and_compare(self, first_y: np.ndarray) -> Iterator[Any]:
        stop = 0
        for X, y in self._read_pairs():
            start, stop = stop, stop + count_rows(X)
            if stop > self.n_rows:
                break
            y = np.asarray(on_host(y), first_y.dtype if first_y.dtype == object else None)
            if not _are_equal(y, first_y[start:stop]):
                raise ValueError(
                    f"make_iterator gave another y for the rows from {start:,} on when it was called again. Each call "
                    "must yield the same rows in the same order: turn shuffling off."
                )
            yield X
        if stop != self.n_rows:
            raise ValueError(
                f"The batches had {self.n_rows:,} rows at first, but not when read again. Each call must start anew."
            )


def _are_equal(values: np.ndarray, others: np.ndarray) -> bool:
    if values.shape != others.shape:
        return False
    if values.dtype == object:  # as text, since a missing value is not equal to itself
        return all(
            value is other or repr(value) == repr(other) for value, other in zip(values.flat, others.flat, strict=True)
        )
    return bool(((values == others) | ((values != values) & (others != others))).all())
