"""Computing a schema's derived columns. It is done in float64, so the dtype of the input changes no bit."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np

from gpuboost.data.derivations import CALENDAR_PARTS, Derivation
from gpuboost.data.schema import Schema
from gpuboost.data.tables.calendar import find_part
from gpuboost.data.tables.column import Column

_OPERATIONS = {"difference": np.subtract, "sum": np.add, "product": np.multiply, "ratio": np.divide}
_WORD = re.compile(r"\w+|[^\w\s]")  # a mark such as "#" or "?" counts as one


def list_words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def add_derived(given: np.ndarray, schema: Schema, read_text: Callable[[int], Column]) -> np.ndarray:
    """Return the matrix of the user's columns with the derived ones after them.

    `read_text` gives a column's texts, since a new text has no code in the matrix but may have known words.
    """
    matrix = np.empty((len(given), schema.width), order="F")
    matrix[:, : schema.n_columns] = given
    start = schema.n_columns
    for (reads_text, sources, _), run in groupby(
        schema.derived, lambda each: (each.reads_text, each.sources, each.scorer)
    ):
        derivations = list(run)
        out = matrix[:, start : start + len(derivations)]
        if reads_text:
            _describe_texts(derivations, read_text(sources[0]), out)
        else:
            for position in range(start, start + len(derivations)):
                matrix[:, position] = _compute(position, matrix, schema)
        start += len(derivations)
    return matrix


def find_places(categories: Sequence[float] | np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return each value's place among the ascending categories. Any other value is placed after the last."""
    places = np.searchsorted(categories, values)
    return np.where(np.append(categories, np.nan)[places] == values, places, len(categories))


def number_known(categories: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return each value's place among the ascending categories, or NaN for any other value."""
    if not len(categories):
        return np.full(len(values), np.nan)
    places = categories.searchsorted(values)
    return np.where(categories.take(places, mode="clip") == values, places, np.nan)


def _compute(position: int, matrix: np.ndarray, schema: Schema) -> np.ndarray:
    derivation = schema.derived[position - schema.n_columns]
    kind, (*categories, combinations) = derivation.kind, schema.known_values[position]
    first, last = matrix[:, derivation.sources[0]], matrix[:, derivation.sources[-1]]
    if kind in CALENDAR_PARTS:
        is_present = ~np.isnan(first)
        source = schema.columns[derivation.sources[0]]
        seconds = np.floor(np.where(is_present, first, 0)).astype(np.int64) + source.origin
        return np.where(is_present, find_part(kind, source.to_own_zone(seconds)), np.nan)
    if kind == "pair":
        major, minor = map(number_known, categories, (first, last))
        return number_known(combinations, major * len(categories[1]) + minor)
    with np.errstate(all="ignore"):
        if kind == "excess":
            result = first - np.append(derivation.means, np.nan)[find_places(categories[0], last)]
        else:
            result = _OPERATIONS[kind](first, last)
    return np.where(np.isfinite(result), result, np.nan)


def _describe_texts(derivations: list[Derivation], column: Column, out: np.ndarray) -> None:
    if not column.categories:
        out[:] = np.nan
        return
    if (scorer := derivations[0].scorer) is not None:
        out[:] = scorer.score(column.categories)[column.values]
    else:
        _mark_words(derivations, column, out)
    out[column.missing_rows()] = np.nan


def _mark_words(derivations: list[Derivation], column: Column, out: np.ndarray) -> None:
    position_of = {each.word: position for position, each in enumerate(derivations) if each.kind == "word"}
    has_word = np.zeros((len(column.categories), len(derivations)), bool, order="F")
    for code, text in enumerate(column.categories):
        has_word[code, [position_of[word] for word in list_words(text) if word in position_of]] = True
    for position, each in enumerate(derivations):
        by_text = has_word[:, position] if each.kind == "word" else np.array(list(map(len, column.categories)))
        out[:, position] = by_text[column.values]
