"""Finding a category such as 1.2, whether it arrives as a float32 or as a float64. The two differ in the 8th digit."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gpuboost.data.schema import Rounding, Schema


def round_categories(values: np.ndarray, rounding: Rounding | None) -> np.ndarray:
    """Give all values that are the same float32 one float64: that float32, or the shortest decimal for it."""
    if rounding is None:
        return values
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    if rounding == "float32":
        return narrow.astype(np.float64)
    distinct, positions = np.unique(narrow, return_inverse=True)
    return distinct.astype(str).astype(np.float64)[positions]


def note_roundings(schema: Schema, categories: Mapping[int, np.ndarray]) -> Schema:
    """Return the schema with a rounding for each column of numeric categories. `categories` is keyed by column."""
    columns = list(schema.columns)
    for position in schema.coded_columns:
        columns[position] = replace(columns[position], rounding=_choose_rounding(categories[position]))
    return replace(schema, columns=tuple(columns))


def _choose_rounding(categories: np.ndarray) -> Rounding | None:
    """Return a rounding that leaves a column's categories as they are, or None. Whole numbers need none."""
    if (categories == np.floor(categories)).all():
        return None
    roundings: tuple[Rounding, ...] = ("float32", "decimal")
    return next((each for each in roundings if (round_categories(categories, each) == categories).all()), None)
