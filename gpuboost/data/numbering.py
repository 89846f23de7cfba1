"""Numbering the distinct values of a long column. Small whole numbers, the usual case, need a table and no sort."""

import numpy as np

from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import BoolArray, Float64Array, Int32Array, int64

_WIDEST_LOOKUP = 2**20


def number_whole_numbers(whole_numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values, and each value's position among them as int32."""
    least, greatest = int(whole_numbers.min()), int(whole_numbers.max())
    if greatest - least >= _WIDEST_LOOKUP or max(-least, greatest) >= 2**63:
        distinct = np.sort(np.unique_values(whole_numbers))
        return distinct, np.searchsorted(distinct, whole_numbers).astype(np.int32)
    if least == 0:
        offsets = whole_numbers.astype(np.int32)
    else:
        offsets = np.empty(len(whole_numbers), np.int32)
        np.subtract(whole_numbers, np.int64(least), out=offsets, dtype=np.int64, casting="unsafe")
    span = greatest - least + 1
    distinct = np.arange(span) if span <= 2 else _close_gaps(offsets, span)
    return (distinct + least).astype(whole_numbers.dtype), offsets


def number_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct floats, and each value's position among them counted from 1, with 0 for NaN."""
    codes = np.empty(len(values), np.int32)
    if span := _offset_small_numbers(values, codes):
        return _close_gaps(codes, span, keeps_zero=True)[1:] - 1.0, codes
    is_present = ~np.isnan(values)
    distinct, positions = np.unique(values[is_present] + 0.0, return_inverse=True)
    codes[:] = 0
    codes[is_present] = positions + 1
    return distinct, codes


def _close_gaps(codes: np.ndarray, span: int, keeps_zero: bool = False) -> np.ndarray:
    """Renumber the codes in place so that none is unused, and return the old codes that occur."""
    occurs = np.zeros(span, bool)
    occurs[0] = keeps_zero
    _mark(codes, occurs)
    if not occurs.all():
        _renumber(codes, np.cumsum(occurs, dtype=np.int32) - 1)
    return np.flatnonzero(occurs)


@entry_point
def _offset_small_numbers(values: Float64Array, codes: Int32Array) -> int:
    """Write value + 1, or 0 for NaN. Return the top code plus 1, or 0 if any value is not a small whole number."""
    top = 0
    for row in range(len(values)):
        value = values[row]
        code = int64(value) + 1 if 0.0 <= value < _WIDEST_LOOKUP else 0
        if value == value and (code == 0 or code - 1 != value):
            return 0
        codes[row], top = code, max(top, code)
    return top + 1


@entry_point
def _mark(codes: Int32Array, occurs: BoolArray) -> None:
    for row in range(len(codes)):
        occurs[codes[row]] = True


@entry_point
def _renumber(codes: Int32Array, new_codes: Int32Array) -> None:
    for row in range(len(codes)):
        codes[row] = new_codes[codes[row]]
