"""The order of a Dask DataFrame's rows, which can depend on how Dask optimises its plan.

Dask reads fewer and larger partitions of Parquet files when it needs fewer of their columns. A merge, a shuffle or a
sort then gives its rows in another order. So X and y, though cut from one frame, differ in order once each is
optimised. They agree in the plan as it was written, which fitting and scoring therefore run. Predictions must follow
`X.compute()`, which runs the optimised plan.
"""

from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._expr import DropnaFrame, Elemwise, Filter
from dask.dataframe.dask_expr._repartition import Repartition, RepartitionToFewer
from dask.dataframe.dask_expr.io.io import IO, FusedIO
from dask.dataframe.dask_expr.io.parquet import ReadParquet
from dask.dataframe.dispatch import hash_object_dispatch

from gpuboost.data.tables.placement import on_host

PERSIST_FIRST = "Call persist() on the frame, and then take X and the other arguments from the result."

_STEPS_THAT_KEEP_ORDER = (Elemwise, Filter, DropnaFrame, Repartition)


def is_frame(data: Any) -> bool:
    return isinstance(data, dd.DataFrame | dd.Series)


def may_reorder(data: Any) -> bool:
    """Whether this is a frame whose plan does more than read, filter and compute a row from a row."""
    steps, seen = [data.expr] if is_frame(data) else [], set()
    while steps:
        step = steps.pop()
        if id(step) in seen or isinstance(step, IO) or not step.dependencies() or step.ndim == 0:
            continue
        if not isinstance(step, _STEPS_THAT_KEEP_ORDER):
            return True
        seen.add(id(step))
        steps += step.dependencies()
    return False


def check_share_a_plan(arguments: dict[str, Any]) -> None:
    """Refuse an array beside a frame whose order depends on the columns that are taken. They cannot be lined up."""
    given = {name: data for name, data in arguments.items() if data is not None and not np.isscalar(data)}
    arrays = [name for name, data in given.items() if not is_frame(data)]
    for name, data in given.items():
        if arrays and may_reorder(data) and any(isinstance(step, ReadParquet) for step in data.expr.walk()):
            raise ValueError(
                f"{name} is read from Parquet and then merged, shuffled or otherwise rearranged, so Dask may give its "
                f"rows in another order than those of {arrays[0]}, which is no Dask DataFrame or Series. "
                + PERSIST_FIRST
            )


def split_as_computed(frame: Any) -> list[Any]:
    """Return delayed partitions that have the rows of `frame.compute()`, in its order."""
    # This is the plan of `compute`, whose last step joins the partitions unless Dask has moved that before a sort.
    plan = frame.repartition(npartitions=1).optimize(fuse=False).expr
    plan = plan.frame if isinstance(plan, RepartitionToFewer) else plan
    parts = new_collection(plan).to_delayed()
    if len(parts) == frame.npartitions and any(isinstance(step, FusedIO) for step in plan.walk()):
        # `frame.assign` takes any array with as many partitions, but would run a plan with another order.
        parts.append(parts[-1].head(0))
    return parts


def follow_rows(values: list[Any], written: list[Any], computed: list[Any]) -> list[Any]:
    """Move the delayed `values` of the rows of the partitions `written` to where those rows lie in `computed`."""
    hashes = [[dask.delayed(_hash_rows)(part) for part in parts] for parts in (written, computed)]
    return list(dask.delayed(_match_rows, nout=len(computed))(values, *hashes))


def _hash_rows(part: Any) -> np.ndarray:
    # A merge turns integers into floats, but only in a partition where it leaves a gap.
    table = part.to_frame() if part.ndim == 1 else part
    table = table.astype(dict.fromkeys(table.select_dtypes("number").columns, np.float64))
    return np.asarray(on_host(hash_object_dispatch(table, index=False).values))


def _match_rows(values: list[Any], written: list[np.ndarray], computed: list[np.ndarray]) -> list[np.ndarray]:
    """Reorder the values by matching the rows' hashes. Equal rows take their values in turn."""
    joined = np.concatenate([np.asarray(on_host(each)) for each in values])
    before, after = np.concatenate(written), np.concatenate(computed)
    if len(joined) != len(before):
        raise ValueError(f"X has {len(before):,} rows, but base_margin has {len(joined):,}.")
    sources, targets = np.argsort(before, kind="stable"), np.argsort(after, kind="stable")
    if not np.array_equal(before[sources], after[targets]):
        raise ValueError(f"X has other rows when Dask computes it with base_margin than without. {PERSIST_FIRST}")
    moved = np.empty_like(joined)
    moved[targets] = joined[sources]
    return np.split(moved, np.cumsum([len(each) for each in computed[:-1]], dtype=np.intp))
