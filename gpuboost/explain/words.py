"""The words of free text that a model's scores depend on."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.data.tables.column import Column
from gpuboost.data.terms import WEIGHT_UNIT, TextScorer

_MOST_DESCRIBED = 8


def _list_scores(schema: Schema) -> Iterator[tuple[int, str, TextScorer, np.ndarray]]:
    """Yield each text score's column, name, scorer and weights."""
    for column, scorer in schema.text_scorers.items():
        for feature, weights in zip(schema.text_features[column], scorer.weights.T, strict=True):
            yield column, schema.matrix_names[feature], scorer, weights * WEIGHT_UNIT


def _show_terms(scorer: TextScorer, places: np.ndarray) -> np.ndarray:
    """Return these terms with their accents and syllables put together again."""
    return np.array([unicodedata.normalize("NFC", scorer.terms[place]) for place in places.tolist()], object)


def _rank_terms(scorer: TextScorer, weights: np.ndarray) -> np.ndarray:
    """Return the terms' positions, from the one that adds most to the variance of the score."""
    return np.argsort(-weights * weights * scorer.n_texts, kind="stable")


def _join(parts: Sequence[tuple[np.ndarray, ...]], dtypes: dict[str, type]) -> dict[str, Any]:
    return {
        name: np.concatenate([np.empty(0, dtype), *(part[place] for part in parts)])
        for place, (name, dtype) in enumerate(dtypes.items())
    }


def tabulate_weights(schema: Schema) -> dict[str, Any]:
    parts = []
    for _, name, scorer, weights in _list_scores(schema):
        order = _rank_terms(scorer, weights)
        names = np.full(len(order), name, object)
        parts.append((names, _show_terms(scorer, order), weights[order], scorer.n_texts[order]))
    return _join(parts, {"feature": object, "word": object, "weight": float, "n_texts": int})


def tabulate_contributions(schema: Schema, read_text: Callable[[int], Column]) -> dict[str, Any]:
    parts = []
    for position, name, scorer, weights in _list_scores(schema):
        if not (column := read_text(position)).categories:
            continue
        rows = np.flatnonzero(~column.missing_rows())
        found = scorer.find_terms(column.categories)[column.values[rows]]
        sizes = np.diff(found.indptr)
        amounts = weights[found.indices] / np.sqrt(sizes).repeat(sizes)
        words = _show_terms(scorer, found.indices)
        parts.append((rows.repeat(sizes), np.full(found.nnz, name, object), words, amounts))
    table = _join(parts, {"row": int, "feature": object, "word": object, "contribution": float})
    order = np.lexsort((-np.abs(table["contribution"]), table["row"]))
    return {name: values[order] for name, values in table.items()}


def describe_words(schema: Schema) -> list[tuple[str, str]]:
    rows = []
    for _, name, scorer, weights in _list_scores(schema):
        order = _rank_terms(scorer, weights)
        for verb, sign in (("Raising", 1), ("Lowering", -1)):
            words = _show_terms(scorer, order[sign * weights[order] > 0][:_MOST_DESCRIBED])
            rows.append((f"{verb} {name}", ", ".join(map(repr, words))))
    return rows
