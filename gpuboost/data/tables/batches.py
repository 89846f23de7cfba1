"""The interface of a table that is read a batch at a time, by one process or by several."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from gpuboost.backends.protocol import Bins
from gpuboost.collective import ALONE, RowPartition
from gpuboost.data.schema import Schema
from gpuboost.data.tables.placement import to_host_matrix, with_shape
from gpuboost.data.tables.sparse import is_any_sparse

Result = TypeVar("Result")


class Batches(ABC):
    """This process's batches of a table. They are read several times, and only one is in memory at a time."""

    n_rows: int  # that take part in the fit. It must be known once the batches have been read for the first time
    weights: np.ndarray | None = None  # of those rows
    row_partition: RowPartition = ALONE
    header: Schema | None = None  # the columns of the table's first batch. It must be known before `read` is called

    @abstractmethod
    def map(self, read: Callable[[Any, np.ndarray | None], Result], skips_weightless: bool = True) -> Iterator[Result]:
        """Yield `read(X, kept_rows)` for each batch. By default, skip a batch of which no row is kept."""

    def move_rows(self, bins: Bins) -> Bins:
        """Return the bins of the rows that this process trains on, given those of the rows that it has read."""
        return bins


class OneBatch(Batches):
    """A table in memory, as its own only batch."""

    def __init__(self, X: Any, kept_rows: np.ndarray | None, weights: np.ndarray | None) -> None:
        self._X = X
        self._kept_rows = kept_rows
        self.weights = weights

    def map(self, read: Callable[[Any, np.ndarray | None], Result], skips_weightless: bool = True) -> Iterator[Result]:
        yield read(self._X, self._kept_rows)


def bring_batch_to_host(X: Any) -> Any:
    """Return a batch in a form that the host reads, or None if it has no rows."""
    if is_any_sparse(X):
        raise TypeError("A batch or partition of X cannot be sparse. Pass one sparse matrix to fit.")
    X = with_shape(X)
    if (X.shape[0] if hasattr(X, "shape") else len(X)) == 0:
        return None
    return to_host_matrix(X)
