"""Computing a schema's derived columns. It is done in float64, so the dtype of the input changes no bit."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np

from gpuboost.data.derivations import CALENDAR_PARTS, Derivation, Scaling
from gpuboost.data.schema import Schema
from gpuboost.data.tables.calendar import find_part
from gpuboost.data.tables.column import Column
from gpuboost.data.terms import WEIGHT_UNIT

SCALED_STEPS = 1024  # in the spread of a scaled number
FARTHEST = 2.0**30  # in spreads. Any farther number is scaled to the same value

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
    for (reads_text, sources, _, scalings), run in groupby(
        schema.derived, lambda each: (each.reads_text, each.sources, each.scorer, each.scalings)
    ):
        derivations = list(run)
        positions = range(start, start + len(derivations))
        out = matrix[:, start : positions.stop]
        if reads_text:
            _describe_texts(derivations, read_text(sources[0]), out)
        elif scalings:
            weights = np.column_stack([schema.known_weights[position] for position in positions])
            out[:] = scale_numbers(matrix[:, sources], scalings) @ weights * (WEIGHT_UNIT / SCALED_STEPS)
        else:
            for position in positions:
                matrix[:, position] = _compute(position, matrix, schema)
        start += len(derivations)
    return matrix


def scale_numbers(numbers: np.ndarray, scalings: Sequence[Scaling]) -> np.ndarray:
    """Return each number's distance from its centre, in whole steps, with long tails drawn in. A gap is at the centre.

    The weights of a projection are whole numbers too, so its sum is exact in any order and on any machine.
    """
    centres, spreads = np.array(scalings).reshape(-1, 2).T
    with np.errstate(over="ignore"):
        distances = np.nan_to_num(((numbers - centres) / spreads).clip(-FARTHEST, FARTHEST))
    return np.rint(distances / np.sqrt(distances * distances / 16 + 1) * SCALED_STEPS)


def as_exact_values(numbers: np.ndarray) -> np.ndarray:
    """Return the numbers as a "value" column tells them apart. A float32 matches the decimal that it stands for."""
    with np.errstate(over="ignore"):
        return numbers.astype(np.float32).astype(np.float64)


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
    if kind == "value":
        return number_known(categories[0], as_exact_values(first))
    if kind == "ridge":
        return _add_weights(matrix[:, derivation.sources], categories, schema.known_weights[position])
    with np.errstate(all="ignore"):
        if kind == "excess":
            result = first - np.append(derivation.means, np.nan)[find_places(categories[0], last)]
        else:
            result = _OPERATIONS[kind](first, last)
    return np.where(np.isfinite(result), result, np.nan)


def _add_weights(values: np.ndarray, categories: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Return the sum of the weights of each row's categories. A category that is not known adds nothing."""
    sums, start = np.zeros(len(values)), 0
    for known, own in zip(categories, values.T, strict=True):
        places = number_known(known, own)
        is_known = ~np.isnan(places)
        sums[is_known] += weights[start + places[is_known].astype(np.intp)]
        start += len(known)
    return sums * WEIGHT_UNIT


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
