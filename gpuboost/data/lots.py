"""Lots, the units that column sampling draws. A date shares a lot with its parts, as a text does with its scores.

A node that drew a date but not its hour would fit the daily cycle with splits on the date, such as one that cuts off
the last evening. All later rows would get that evening's value. Likewise, a node that drew only the day of the month
would fit a trend with it. Rows held out at random lie among the training dates, so their loss shows neither mistake.

An exposure is in no lot, so no tree can split on it, and the draws are those of a table without it.
"""

from itertools import count

import numpy as np

from gpuboost.data.derivations import CALENDAR_PARTS
from gpuboost.data.schema import Schema
from gpuboost.formulas.layouts.records import NONE


def number_lots(schema: Schema) -> np.ndarray:
    """Return the lot of each column of the matrix, or NONE. Lots are numbered in the order of their first columns."""
    further = count(schema.n_columns)  # a warm start may add calendar parts after the generated columns
    derived = [each.sources[0] if each.kind in (*CALENDAR_PARTS, "text") else next(further) for each in schema.derived]
    lots = np.append(np.arange(schema.n_columns), derived).astype(np.int32)
    if schema.exposure is not None:
        lots -= lots > schema.exposure
        lots[schema.exposure] = NONE
    return lots


def extend_lots(lots: np.ndarray, n_features: int) -> np.ndarray:
    """Return the lots of a longer list of features, in which each further feature is a lot of its own."""
    return np.append(lots, count_lots(lots) + np.arange(n_features - len(lots))).astype(np.int32)


def count_lots(lots: np.ndarray) -> int:
    return int(lots.max(initial=-1)) + 1


def chain_lots(lots: np.ndarray, end: int) -> np.ndarray:
    """Return for each feature the next one in its lot, or `end` if it is the last."""
    order = np.argsort(lots, kind="stable")
    is_followed = np.diff(lots[order]) == 0
    following = np.full(len(lots), end, np.int32)
    following[order[:-1][is_followed]] = order[1:][is_followed]
    return following
