"""Reading `monotone_constraints` and `interaction_constraints`."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from gpuboost.data.schema import Schema
from gpuboost.data.tables.names import find_columns, is_list, read_ordered_directions


def read_monotone(monotone: Any, schema: Schema) -> np.ndarray:
    """Return 1, -1 or 0 for each column of the matrix. Derived columns and the exposure get 0."""
    directions = read_ordered_directions(monotone, schema, "monotone_constraints")
    if schema.exposure is not None:
        if directions[schema.exposure] < 0:
            raise ValueError(
                f"{schema.title(schema.exposure)} is the exposure, with which the prediction always rises, so "
                "monotone_constraints cannot give it -1."
            )
        directions[schema.exposure] = 0
    return np.append(directions, np.zeros(len(schema.derived), np.int32))


def read_interaction_sets(interactions: Any, schema: Schema, directions: np.ndarray) -> csr_array | None:
    """Return which interaction sets each column is in, as [column][set], or None if any columns may interact.

    A derived column is in the sets that hold all its sources. If a source is monotone, the derived column is in no set
    and is never split, because a split on it could break that source's constraint.
    """
    may_split = [not directions[list(each.sources)].any() for each in schema.derived]
    if interactions is None and all(may_split):
        return None
    sets = csr_array(np.ones((schema.n_columns, 1), bool)) if interactions is None else _read_sets(interactions, schema)
    if not schema.derived:
        return sets
    sizes = [len(each.sources) for each in schema.derived]
    listed = list(chain(*(each.sources for each in schema.derived)))
    n_held = csr_array((np.ones(len(listed)), listed, np.cumsum([0, *sizes])), (len(sizes), schema.n_columns)) @ sets
    rows = np.repeat(np.arange(len(sizes)), np.diff(n_held.indptr))
    n_held.data = (n_held.data == np.take(sizes, rows)) & np.take(may_split, rows)
    sets = vstack([sets, n_held], "csr")
    sets.eliminate_zeros()
    return sets


def may_derive(monotone: Any, interactions: Any, schema: Schema) -> Callable[[tuple[int, ...]], bool]:
    """Return a function that says whether the constraints let trees split a column derived from some sources."""
    directions = read_monotone(monotone, schema)
    sets = read_interaction_sets(interactions, schema, directions)

    def is_allowed(sources: tuple[int, ...]) -> bool:
        shares_set = sets is None or sets[list(sources)].sum(axis=0).max() == len(sources)
        return bool(shares_set) and not directions[list(sources)].any()

    return is_allowed


def _read_sets(interactions: Any, schema: Schema) -> csr_array:
    """Return the user's sets as [column][set], with a set of its own for each column that is in none of them."""
    if not is_list(interactions) or not all(map(is_list, listed := list(interactions))):
        raise ValueError(f"interaction_constraints must be a list of lists of columns, but is {interactions!r}.")
    listed = list(map(list, listed))
    columns = find_columns(list(chain(*listed)), schema, "interaction_constraints")
    alone = np.setdiff1d(np.arange(schema.n_columns), columns)
    sizes = [*map(len, listed), *[1] * len(alone)]
    places = np.append(columns, alone).astype(np.int64), np.repeat(np.arange(len(sizes)), sizes)
    return csr_array((np.ones(sum(sizes), bool), places), shape=(schema.n_columns, len(sizes)))
