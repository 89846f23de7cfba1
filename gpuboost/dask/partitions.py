"""Dask arrays and DataFrames as lists of delayed partitions that belong together."""

from typing import Any

import dask
import dask.array as da
import numpy as np

from gpuboost.data.labels import Inputs
from gpuboost.data.tables.placement import on_host

ROW_ARGUMENTS = ("y", "sample_weight", "base_margin", "groups", "qid")  # the fields of Inputs after X


def split_rows(data: Any, argument: str, like: Any = None) -> list[Any]:
    """`like` is the X with whose partitions they must line up."""
    if not hasattr(data, "to_delayed"):
        raise TypeError(f"{argument} must be a Dask array or DataFrame, not a {type(data).__name__}.")
    if isinstance(data, da.Array):
        chunks: dict[int, Any] = dict.fromkeys(range(1, data.ndim), -1)
        if isinstance(like, da.Array) and not np.isnan([like.shape[0], data.shape[0]]).any():
            if like.shape[0] != data.shape[0]:
                raise ValueError(f"X has {like.shape[0]} rows, but {argument} has {data.shape[0]}.")
            chunks[0] = like.chunks[0]
        data = data.rechunk(chunks) if any(data.numblocks[axis] > 1 or axis == 0 for axis in chunks) else data
    # Optimised apart, X and y would each compute the frame that they are both taken from.
    parts = list(
        np.ravel(data.to_delayed(optimize_graph=False)) if isinstance(data, da.Array) else data.to_delayed(False)
    )
    if like is not None and len(parts) != (
        n_parts := like.numblocks[0] if isinstance(like, da.Array) else like.npartitions
    ):
        raise ValueError(f"X has {n_parts} partitions, but {argument} has {len(parts)}. Partition them alike.")
    return parts


def list_parts(inputs: Inputs) -> list[Any]:
    """Each partition's Inputs. Their `queries` are its `qid` alone."""
    qid, sizes = inputs.queries or (None, None)
    if inputs.queries is not None and (qid is None or sizes is not None):
        raise ValueError("On Dask a ranker needs qid, partitioned as X is. group is not supported.")
    columns = [split_rows(inputs.X, "X"), split_rows(inputs.y, "y", inputs.X)]
    for argument, data in zip(ROW_ARGUMENTS[1:], (*inputs[2:5], qid), strict=True):
        columns.append([None] * len(columns[0]) if data is None else split_rows(data, argument, inputs.X))
    return [dask.delayed(Inputs)(*fields) for fields in zip(*columns, strict=True)]


def map_rows(model: Any, method: str, X: Any, base_margin: Any, empty: np.ndarray) -> da.Array:
    """A lazy array of the method's results. `empty` is its result for no rows."""
    parts = split_rows(X, "X")
    shared = dask.delayed(model, traverse=False)
    margins = [None] * len(parts) if base_margin is None else split_rows(base_margin, "base_margin", X)
    sizes = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(parts)
    blocks = [
        da.from_delayed(dask.delayed(_call)(shared, method, part, margin, empty), (size, *empty.shape[1:]), meta=empty)
        for part, margin, size in zip(parts, margins, sizes, strict=True)
    ]
    return da.concatenate(blocks)


def _call(model: Any, method: str, X: Any, base_margin: Any, empty: np.ndarray) -> np.ndarray:
    options = {} if base_margin is None else {"base_margin": base_margin}
    return empty if X.shape[0] == 0 else on_host(getattr(model, method)(X, **options))
