"""Dask arrays and DataFrames as lists of delayed partitions that belong together."""

from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.dataframe.dispatch import concat

from gpuboost.dask.plans import check_share_a_plan, follow_rows, is_frame, may_reorder, split_as_computed
from gpuboost.data.labels import Inputs
from gpuboost.data.tables.placement import on_host

ROW_ARGUMENTS = ("y", "sample_weight", "base_margin", "groups", "qid")  # the fields of Inputs after X


def split_rows(data: Any, argument: str, like: Any = None) -> list[Any]:
    """Return the delayed partitions of the unoptimised plan. `like` is the X with which they must line up."""
    if not hasattr(data, "to_delayed"):
        raise TypeError(f"{argument} must be a Dask array or DataFrame, not a {type(data).__name__}.")
    if isinstance(data, da.Array):
        chunks: dict[int, Any] = dict.fromkeys(range(1, data.ndim), -1)
        if isinstance(like, da.Array) and not np.isnan([like.shape[0], data.shape[0]]).any():
            if like.shape[0] != data.shape[0]:
                raise ValueError(f"X has {like.shape[0]} rows, but {argument} has {data.shape[0]}.")
            chunks[0] = like.chunks[0]
        data = data.rechunk(chunks) if any(data.numblocks[axis] > 1 or axis == 0 for axis in chunks) else data
    # Optimised apart, X and y would each compute the frame that they are both taken from, in different orders.
    delayed = data.to_delayed(optimize_graph=False)
    parts = list(delayed.ravel() if isinstance(data, da.Array) else delayed)
    if like is not None and len(parts) != (n_parts := len(like.__dask_keys__())):
        raise ValueError(f"X has {n_parts} partitions, but {argument} has {len(parts)}. Partition them alike.")
    return parts


def list_parts(inputs: Inputs) -> list[Any]:
    """Return each partition's delayed Inputs, in which `queries` is just the partition's `qid`."""
    qid, sizes = inputs.queries or (None, None)
    if inputs.queries is not None and (qid is None or sizes is not None):
        raise ValueError("On Dask, each table of a ranker needs its qid, partitioned as X is.")
    columns = [split_rows(inputs.X, "X"), split_rows(inputs.y, "y", inputs.X)]
    for argument, data in zip(ROW_ARGUMENTS[1:], (*inputs[2:5], qid), strict=True):
        columns.append([None] * len(columns[0]) if data is None else split_rows(data, argument, inputs.X))
    check_share_a_plan(dict(zip(("X", *ROW_ARGUMENTS), (*inputs[:5], qid), strict=True)))
    return [dask.delayed(Inputs)(*fields) for fields in zip(*columns, strict=True)]


def map_rows(model: Any, method: str, X: Any, base_margin: Any, empty: np.ndarray, *, as_written: bool) -> da.Array:
    """Return a lazy array of the method's results, in the order of `split_rows` if `as_written`, else of `compute`.

    `empty` is the method's result for no rows.
    """
    check_share_a_plan({"X": X, "base_margin": base_margin})
    parts = split_rows(X, "X")
    is_by_row = base_margin is not None and not np.isscalar(base_margin)
    margins = split_rows(base_margin, "base_margin", X) if is_by_row else []
    if not as_written and may_reorder(X):
        written, parts = parts, split_as_computed(X)
        margins = follow_rows(margins, written, parts) if is_by_row else []
    shared = dask.delayed(model, traverse=False)
    sizes = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(parts)
    blocks = [
        da.from_delayed(dask.delayed(_call)(shared, method, part, margin, empty), (size, *empty.shape[1:]), meta=empty)
        for part, margin, size in zip(parts, margins or [base_margin] * len(parts), sizes, strict=True)
    ]
    return da.concatenate(blocks)


def _call(model: Any, method: str, X: Any, base_margin: Any, empty: np.ndarray) -> np.ndarray:
    options = {} if base_margin is None else {"base_margin": base_margin}
    return empty if X.shape[0] == 0 else on_host(getattr(model, method)(X, **options))


def compute_together(*arguments: Any) -> tuple[Any, ...]:
    """Compute all arguments in one run, with each frame's rows in the order of `split_rows`."""
    joined = [dask.delayed(concat)(data.to_delayed(False)) if is_frame(data) else data for data in arguments]
    # Optimising would give each argument its own run of a shuffle, and two runs may differ in order.
    return dask.compute(*joined, optimize_graph=False)
