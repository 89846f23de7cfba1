"""The warning for pandas or cuDF objects that hold the same rows in different orders. Rows match by position."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from narwhals.dependencies import get_cudf, get_pandas

from gpuboost.data.tables.sources import unwrap
from gpuboost.warning import warn


def warn_if_reordered(**arguments: Any) -> None:
    """Warn if an argument's index holds the labels of the first index among the arguments, but in another order.

    Indexes with other labels give no warning, because nothing says that they are meant to name the same rows.
    """
    indexes = _list_indexes(arguments)
    first_name, first = next(indexes, (None, None))
    for name, index in indexes:
        if _is_reordered(index, first):
            warn(
                f"The indexes of {first_name} and {name} hold the same labels in different orders. Rows are "
                f"matched by position, and not by label. To match them by label, pass {name}.loc[{first_name}.index]. "
                f"If the positions are right, pass {name}.set_axis({first_name}.index)."
            )
            return


def _list_indexes(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the name and index of each argument that has one, and of each such column of a y that is a dict."""
    libraries = filter(None, (get_pandas(), get_cudf()))
    if not (kinds := tuple(kind for each in libraries for kind in (each.DataFrame, each.Series))):
        return
    for name, given in arguments.items():
        if name == "y" and isinstance(given, Mapping):
            yield from _list_indexes({f"y[{key!r}]": column for key, column in given.items()})
        elif given is not None and isinstance(native := unwrap(given), kinds):
            yield name, native.index


def _is_on_gpu(index: Any) -> bool:
    return not isinstance(index, get_pandas().Index)  # cuDF imports pandas


def _is_reordered(index: Any, other: Any) -> bool:
    if len(index) != len(other) or index.nlevels != other.nlevels:
        return False
    if _is_on_gpu(index) and _is_on_gpu(other) and index.equals(other):  # the usual case needs no download
        return False
    index, other = (each.to_pandas() if _is_on_gpu(each) else each for each in (index, other))
    if index.equals(other):
        return False
    try:
        codes, other_codes = index.append(other).factorize()[0].reshape(2, -1)
    except TypeError:  # the labels cannot be hashed
        return False
    # Equal labels of different dtypes may get here in the same order.
    return not np.array_equal(codes, other_codes) and np.array_equal(np.sort(codes), np.sort(other_codes))
