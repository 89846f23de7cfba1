"""The warning for pandas objects that hold the same rows in different orders, as rows are matched by position."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas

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
                f"The pandas indexes of {first_name} and {name} hold the same labels in different orders. Rows are "
                f"matched by position, and not by label. To match them by label, pass {name}.loc[{first_name}.index]. "
                f"If the positions are right, pass {name}.set_axis({first_name}.index)."
            )
            return


def _list_indexes(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the name and index of each pandas argument, and of each pandas column of a y that is a dict."""
    if (pandas := get_pandas()) is None:
        return
    for name, given in arguments.items():
        if name == "y" and isinstance(given, Mapping):
            yield from _list_indexes({f"y[{key!r}]": column for key, column in given.items()})
        elif given is not None and isinstance(native := unwrap(given), pandas.DataFrame | pandas.Series):
            yield name, native.index


def _is_reordered(index: Any, other: Any) -> bool:
    if len(index) != len(other) or index.nlevels != other.nlevels or index.equals(other):
        return False
    try:
        codes, other_codes = index.append(other).factorize()[0].reshape(2, -1)
    except TypeError:  # the labels cannot be hashed
        return False
    # Equal labels of different dtypes may get here in the same order.
    return not np.array_equal(codes, other_codes) and np.array_equal(np.sort(codes), np.sort(other_codes))
