"""Reading a survival target as the two bounds between which each row's time lies, and any time of entry."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuboost.data.labels import Labels
from gpuboost.data.tables.placement import on_host
from gpuboost.data.tables.sources import open_frame, unwrap
from gpuboost.data.targets import read_named_numbers

_FORMS = (
    'y must be a table with the columns "event" and "time", or "lower" and "upper"; or a structured array of a boolean '
    "event and a time, as scikit-survival makes it"
)


def read_lifetimes(y: Any, n_rows: int, kept_rows: np.ndarray | None, known: list[np.ndarray] | None) -> Labels:
    """Return the bounds as [row][lower, upper]. They are equal for an event; a censored row's upper is infinite.

    If any row came under observation later than time 0, a third column holds the times of entry.
    """
    columns = _name_columns(y)
    has_times, has_bounds = {"event", "time"} <= columns.keys(), {"lower", "upper"} <= columns.keys()
    if has_times == has_bounds:
        found = f"its columns are {list(columns)}" if columns else f"it is a {type(y).__name__} with no named columns"
        raise ValueError(f"{_FORMS}. But {found}.")
    names = ("event", "time") if has_times else ("lower", "upper")
    if others := [name for name in columns if name not in (*names, "entry")]:
        raise ValueError(
            f'y has the column {others[0]!r}, which a survival model cannot use. Beside "{names[0]}" and "{names[1]}", '
            'y may have only "entry", the time at which a row came under observation. Drop or rename the column.'
        )
    lower, upper = _read_times(columns, n_rows) if has_times else _read_bounds(columns, n_rows)
    values = np.column_stack([lower, upper])
    if "entry" in columns and (entries := read_named_numbers(columns["entry"], n_rows, "y's entry")).any():
        _refuse(~np.isfinite(entries), entries, "entry must be a finite number", " Give 0 for no delay.")
        _refuse(entries < 0, entries, "entry must not be negative")
        lower = lower if has_times else np.where(lower == 0, entries, lower)
        hint = " Both are measured from the same origin, so a row's time includes the time before its entry."
        _refuse(entries > lower, entries, f"entry must not be after {'time' if has_times else 'lower'}", hint)
        hint = " A row is at risk only after its entry, so move the entry a little earlier."
        _refuse((entries >= upper) & (entries > 0), entries, "entry must be before the row's event", hint)
        values = np.column_stack([lower, upper, entries + 0.0])
    return Labels(values if kept_rows is None else values[kept_rows])


def get_entries(labels: Labels) -> np.ndarray | None:
    """Return each row's time of entry, or None if y had no delayed entry."""
    return np.ascontiguousarray(labels.values[:, 2]) if labels.values.shape[1] > 2 else None


def order_by_entry(entries: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows from the latest entry to the earliest, and how many of them are not yet at risk at each time.

    A row is at risk only after its entry, except that a row which enters at 0 is at risk at time 0 too.
    """
    rows = np.argsort(-entries, kind="stable")
    return rows, np.searchsorted(-entries[rows[: np.count_nonzero(entries)]], -times, "right")


def _name_columns(y: Any) -> Mapping[Any, Any]:
    y = unwrap(y)
    if isinstance(y, Mapping):
        return {name: on_host(column) for name, column in y.items()}
    if isinstance(y, np.ndarray) and (names := y.dtype.names):
        is_positional = len(names) == 2 and y.dtype[0].kind == "b"
        return {
            name: y[field] for name, field in zip(("event", "time") if is_positional else names, names, strict=True)
        }
    frame = open_frame(y)
    return {} if frame is None else {name: frame.column(place) for place, name in enumerate(frame.labels or ())}


def _refuse(is_wrong: np.ndarray, values: np.ndarray, rule: str, hint: str = "") -> None:
    if is_wrong.any():
        row = int(np.argmax(is_wrong))
        raise ValueError(f"In y, {rule}, but is {values[row]:g} at row {row}.{hint}")


def _read_times(columns: Mapping[Any, Any], n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    events, times = (read_named_numbers(columns[name], n_rows, f"y's {name}") for name in ("event", "time"))
    hint = " For a status with other codes, give status == the event's code."
    _refuse((events != 0) & (events != 1), events, "event must be True or 1, or else False or 0", hint)
    _refuse(~np.isfinite(times), times, "time must be a finite number")
    _refuse(times < 0, times, "time must not be negative")
    return times + 0.0, np.where(events == 1, times + 0.0, np.inf)


def _read_bounds(columns: Mapping[Any, Any], n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and the upper bounds. A missing lower bound is 0, and a missing upper one is infinite."""
    lower, upper = (read_named_numbers(columns[name], n_rows, f"y's {name}") for name in ("lower", "upper"))
    lower, upper = np.where(np.isnan(lower) | np.isneginf(lower), 0.0, lower), np.where(np.isnan(upper), np.inf, upper)
    _refuse(lower < 0, lower, "lower must not be negative")
    _refuse(lower == np.inf, lower, "lower must be finite")
    _refuse(upper < lower, upper, "upper must not be below lower")
    return lower + 0.0, upper + 0.0
