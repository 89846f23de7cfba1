"""Reading which query each row belongs to, from a label for each row or from the queries' sizes."""

from typing import Any

import numpy as np

from gpuboost.data.tables.placement import on_host


def read_query_labels(qid: Any, group: Any, n_rows: int) -> Any:
    """Return a query label for each row, from `qid` or from the sizes in `group`."""
    if (qid is None) == (group is None):
        raise ValueError(
            "A ranker needs either qid, a query's label for each row, or group, the number of rows of each query "
            f"in turn. {'Neither is' if qid is None else 'Both are'} given."
        )
    if group is None:
        return on_host(qid)
    sizes = np.asarray(on_host(group))
    if sizes.ndim != 1 or sizes.dtype.kind not in "iuf" or not ((sizes >= 0) & (sizes == np.floor(sizes))).all():
        raise ValueError("group must be a list of the queries' numbers of rows. For a label on each row, use qid.")
    if sizes.sum(dtype=np.float64) != n_rows:
        hint = " For a label on each row, use qid." if len(sizes) == n_rows else ""
        raise ValueError(f"group adds up to {sizes.sum(dtype=np.float64):.0f} rows, but X has {n_rows}.{hint}")
    return np.repeat(np.arange(len(sizes)), sizes.astype(np.intp))


def spread_weights(sample_weight: Any, queries: np.ndarray) -> Any:
    """Turn a weight for each query, as XGBoost takes them, into one for each row. Return other weights unchanged."""
    weights = on_host(sample_weight)
    n_queries = queries.max(initial=-1) + 1
    if n_queries == len(queries) or np.shape(weights) != (n_queries,):
        return weights
    if (np.diff(queries) < 0).any():
        raise ValueError(
            "sample_weight has an entry for each query, but the queries' rows are mixed, so their order is unclear. "
            "Give a weight for each row."
        )
    return np.asarray(weights)[queries]


def check_whole_queries(queries: np.ndarray, parts: np.ndarray, complaint: str) -> None:
    """Raise the complaint unless all rows of each query are in the same part."""
    part_of_query = np.empty(queries.max(initial=0) + 1, parts.dtype)
    part_of_query[queries] = parts
    if (part_of_query[queries] != parts).any():
        raise ValueError(complaint)


def check_groups_keep_queries(queries: np.ndarray, groups: np.ndarray) -> None:
    check_whole_queries(queries, groups, "groups must keep each query whole, but one has rows in two groups.")
