"""Choosing derived columns that trees would need many splits to make for themselves."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations, islice, product
from typing import Any

import numpy as np

from gpuboost.data.binning.binned_table import BinnedTable, bin_anew
from gpuboost.data.binning.whole_matrix import WholeMatrix
from gpuboost.data.dataset import Binning
from gpuboost.data.derivations import ARITHMETIC, Derivation
from gpuboost.data.schema import Schema
from gpuboost.data.sums import mean, normaliser
from gpuboost.data.tables.column import Column
from gpuboost.data.tables.deriving import add_derived, find_places, list_words
from gpuboost.data.tables.placement import is_on_gpu, to_host_matrix
from gpuboost.data.tables.reading import count_rows, read_table
from gpuboost.data.tables.slicing import take_rows
from gpuboost.data.tables.sources import unwrap
from gpuboost.data.target_statistics import Responses

_TOP_NUMBERS, _TOP_CATEGORIES, _TOP_FOR_MEANS = 6, 4, 3
_MOST_CELLS = 1 << 28  # of the new columns, which are float64 until they are binned
_FREE_TEXT_VALUES, _FREE_TEXT_WORDS = 32, 3  # free text has more distinct values, and more words in each
_LEAST_WORD_ROWS = 5
_MOST_WORDS = 200  # of a column
_LEAST_WORD_SIGNAL = 3.0  # in standard errors of the mean response of the rows that have it


def generate_columns(
    X: Any,
    table: BinnedTable,
    responses: Responses,
    gains: np.ndarray,
    may_cross: Callable[[tuple[int, ...]], bool],
    binning: Binning,
) -> BinnedTable | None:
    """Return the table with further columns, made from those of most gain, or None if there are none to make."""
    schema, rows = table.schema, table.rows
    given = _read_kept_rows(X, table)
    ranked = [column for column in np.argsort(-gains, kind="stable").tolist() if gains[column] > 0]
    numbers = [each for each in ranked if not schema.is_categorical[each] and len(table.cuts[each].top_values) > 2]
    known = {each: tuple(table.cuts[each].top_values.tolist()) for each in ranked if schema.is_categorical[each]}
    weights = responses.labels.small_weights

    def list_all() -> Iterator[Derivation]:
        for column in range(schema.n_columns):
            yield from _choose_words(column, _find_texts(given, schema, column), responses)
        yield from _cross_numbers(numbers[:_TOP_NUMBERS], schema)
        for pair in combinations(islice(known, _TOP_CATEGORIES), 2):
            yield Derivation(
                "pair",
                pair,
                (known[pair[0]], known[pair[1]]),
                combinations=tuple(range(len(known[pair[0]]) * len(known[pair[1]]))),
            )
        for number, column in product(numbers[:_TOP_FOR_MEANS], islice(known, _TOP_FOR_MEANS)):
            means = _find_means(given[:, number], find_places(known[column], given[:, column]), weights)
            yield Derivation("excess", (number, column), (known[column],), means[: len(known[column])])

    allowed = (each for each in list_all() if may_cross(each.sources))
    if not (generated := tuple(islice(allowed, _MOST_CELLS // len(given)))):
        return None
    schema = replace(schema, derived=schema.derived + generated)
    matrix = add_derived(given, schema, lambda column: _find_texts(given, schema, column))
    raw = WholeMatrix(matrix, schema, count_rows(X), rows, binning.device)
    wide = replace(bin_anew(raw, rows, int(binning.max_bin), binning.n_jobs), came_from_gpu=table.came_from_gpu)
    return wide.with_scores_of(table)


def _read_kept_rows(X: Any, table: BinnedTable) -> np.ndarray:
    """Return the matrix of the user's columns. Rows of weight zero may hold anything, and are not read."""
    schema, kept = replace(table.schema, derived=()), table.rows.kept
    if is_on_gpu(X):
        return to_host_matrix(read_table(X, schema), kept)
    if kept is not None:
        X = unwrap(X)
        X = [X[row] for row in kept.tolist()] if isinstance(X, list | tuple) else take_rows(X, kept)
    return to_host_matrix(read_table(X, schema))


def _cross_numbers(numbers: list[int], schema: Schema) -> Iterator[Derivation]:
    """Yield the arithmetic on pairs of columns, those of most gain first. Two times have only a difference."""
    for position, second in enumerate(numbers):
        for first in numbers[:position]:
            kinds = {schema.columns[first].kind, schema.columns[second].kind}
            for kind in ARITHMETIC if kinds == {"number"} else ARITHMETIC[:1] if len(kinds) == 1 else ():
                yield Derivation(kind, (first, second))


def _find_means(values: np.ndarray, places: np.ndarray, weights: np.ndarray) -> tuple[float, ...]:
    """Return the weighted mean of the finite values at each place, or NaN where there are none."""
    is_finite = np.isfinite(values)
    sizes = np.bincount(places, weights * is_finite)
    with np.errstate(all="ignore"):
        return tuple((np.bincount(places, np.where(is_finite, values, 0) * weights) / sizes).tolist())


def _find_texts(given: np.ndarray, schema: Schema, column: int) -> Column:
    learned, codes = schema.columns[column], given[:, column]
    if learned.kind not in ("text", "mixed") or not learned.is_categorical:
        return Column.empty(0)
    texts: Any = learned.categories
    return Column("text", np.nan_to_num(codes).astype(np.intp), np.isnan(codes), categories=texts)


def _choose_words(position: int, column: Column, responses: Responses) -> list[Derivation]:
    """Choose columns for free text: its length, and the words whose rows differ most in their response."""
    texts = column.categories
    if len(texts) <= _FREE_TEXT_VALUES or sum(len(text.split()) for text in texts) <= _FREE_TEXT_WORDS * len(texts):
        return []
    word_sets = list(map(list_words, texts))
    is_present, weights = ~column.missing_rows(), responses.labels.small_weights
    codes = column.values[is_present]
    n_rows: Counter[str] = Counter()
    for words, count in zip(word_sets, np.bincount(codes, minlength=len(texts)).tolist(), strict=True):
        n_rows.update(dict.fromkeys(words, count))
    vocabulary = sorted(word for word, count in n_rows.items() if _LEAST_WORD_ROWS <= count < len(codes))
    place_of = {word: place for place, word in enumerate(vocabulary)}
    places = [[place_of[word] for word in words if word in place_of] for words in word_sets]
    text_of_entry = np.repeat(np.arange(len(texts)), list(map(len, places)))
    word_of_entry = np.array([place for each in places for place in each], np.intp)

    def sum_by_word(amounts: np.ndarray) -> np.ndarray:
        return np.bincount(word_of_entry, np.bincount(codes, amounts, len(texts))[text_of_entry], len(vocabulary))

    weights = weights[is_present]
    fractions = sum_by_word(np.ones(len(codes))) / len(codes)
    signals = np.zeros(len(vocabulary))
    for values in responses.values:
        values = values[is_present] * normaliser(float(np.abs(values).max()))
        errors = (values - mean(values, weights)) * weights
        noise = np.sqrt(mean(errors * errors, None) * len(codes) * fractions * (1 - fractions))
        signals = np.maximum(signals, np.abs(sum_by_word(errors)) / np.where(noise > 0, noise, np.inf))
    strongest = np.argsort(-signals, kind="stable")[:_MOST_WORDS]
    chosen = [vocabulary[place] for place in strongest if signals[place] >= _LEAST_WORD_SIGNAL]
    return [Derivation("length", (position,)), *(Derivation("word", (position,), word=word) for word in chosen)]
