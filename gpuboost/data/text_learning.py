"""Learning the linear scores of one column of free text.

A training row is scored by weights that were fitted to the other folds, so that its own target cannot leak into its
feature. Every process knows all distinct texts. So the processes only add up each text's responses, and then each
solves the same regressions.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.data.elementwise import log_each
from gpuboost.data.labels import Labels
from gpuboost.data.ridge import solve_ridges
from gpuboost.data.sums import mean, normaliser, sum_by_cell
from gpuboost.data.target_statistics import Responses
from gpuboost.data.terms import WEIGHT_UNIT, TextScorer, Tokenizer, find_terms, score_terms
from gpuboost.formulas.runtime.randomness import Purpose, key_for

_MOST_TERMS = 1 << 16
_N_FOLDS = 5
_FOLD_KEY = key_for(0, Purpose.CATEGORY_STATISTICS)
_PENALTY = 4.0
_LEAST_TEXTS = 5  # a term that fewer texts have might identify someone, and its weight would be mostly noise
_LONGEST_TERM = 60
_COUNTED_CHARACTERS = 1 << 24  # beyond these, the terms are chosen from a sample of the texts
_TAIL = 0.01  # this fraction of a response is clipped at each end, as least squares would chase its outliers
_SORTED_ROWS = 1 << 16


class Learned(NamedTuple):
    scorer: TextScorer
    scores: np.ndarray  # [row][score], each from the weights of the other folds


class Corpus:
    """The distinct texts of a column, with the terms that each has. It knows nothing of the target."""

    def __init__(self, texts: Sequence[str], tokenizer: Tokenizer) -> None:
        self.texts, self._tokenizer = texts, tokenizer
        self.terms = _choose_terms(texts, tokenizer)
        self._found = find_terms(texts, tokenizer, {term: place for place, term in enumerate(self.terms)})
        self._n_texts = np.bincount(self._found.indices, minlength=len(self.terms)).astype(np.int32)
        # A term's feature is its inverse document frequency. That is the same as a lower penalty for a rarer term.
        rarities = 1 + log_each((1 + len(texts)) / (1 + self._n_texts))
        squares = rarities * rarities
        self._penalties = _PENALTY * (mean(squares, self._n_texts * 1.0) if self.terms else 1) / squares
        self._lengths = np.maximum(np.diff(self._found.indptr), 1.0)[:, None]

    def learn(self, codes: np.ndarray, responses: Responses, positions: Iterable[int]) -> Learned:
        """Learn a score for each of these responses. A row's code is 1 more than its text's position, or else 0."""
        labels, positions = responses.labels, tuple(positions)
        folds = (labels.hash_holdout_keys(_FOLD_KEY) % _N_FOLDS).astype(np.int32)
        cells = codes * np.int32(_N_FOLDS) + folds
        row_weights = labels.small_weights / mean(labels.small_weights, None, labels.row_partition)

        def leave_folds_out(amounts: np.ndarray) -> np.ndarray:
            """Return each text's sum without each fold in turn, and then over all folds."""
            sums, exponent = sum_by_cell(amounts, cells, (len(self.texts) + 1) * _N_FOLDS, labels.row_partition)
            sums = sums.reshape(-1, _N_FOLDS)[1:]
            totals = sums.sum(axis=1, keepdims=True)
            return np.ldexp(np.hstack([totals - sums, totals]), exponent)

        text_weights = leave_folds_out(row_weights) / self._lengths
        has_terms = np.append(False, np.diff(self._found.indptr) > 0)[codes]
        weights, scores, correlations = [], [], []
        for position in positions:
            targets = standardise(responses.values[position], labels, has_terms)
            pulls = leave_folds_out(targets * row_weights) / np.sqrt(self._lengths)
            solutions = solve_ridges(self._found, text_weights, pulls, self._penalties) / WEIGHT_UNIT
            own = _look_up_scores(score_terms(self._found, solutions), codes, folds)
            # All scores are brought to one size, so that their bins need not depend on the target.
            size = find_size(own, labels)
            weights.append(np.rint(solutions[:, -1] / (size or 1)).clip(1 - 2**31, 2**31 - 1))
            scores.append(own / (size or 1))
            correlations.append(correlate(scores[-1], targets, labels))
        table = np.column_stack(weights).astype(np.int32)
        scorer = TextScorer(self._tokenizer.by_character, self.terms, self._n_texts, table, positions, (*correlations,))
        return Learned(scorer, np.column_stack(scores))

    def score(self, scorer: TextScorer, codes: np.ndarray) -> np.ndarray:
        """Return the scores that `predict` would give these rows, as [row][score]. This corpus taught the scorer."""
        return _look_up_scores(score_terms(self._found, scorer.weights.astype(np.float64)), codes, slice(None))


def _look_up_scores(by_text: np.ndarray, codes: np.ndarray, columns: np.ndarray | slice) -> np.ndarray:
    return np.pad(by_text, [(1, 0), (0, 0)], constant_values=np.nan)[codes, columns]


def _choose_terms(texts: Sequence[str], tokenizer: Tokenizer) -> tuple[str, ...]:
    """Return the terms that the most texts have, in alphabetical order."""
    step = sum(map(len, texts)) * (1 + 3 * tokenizer.by_character) // _COUNTED_CHARACTERS + 1
    counts = Counter[str]()
    for text in texts[::step]:
        counts.update(set(tokenizer.list_terms(text)))
    shared = sorted(term for term, count in counts.items() if count >= _LEAST_TEXTS and len(term) <= _LONGEST_TERM)
    return tuple(sorted(sorted(shared, key=counts.__getitem__, reverse=True)[:_MOST_TERMS]))


def standardise(values: np.ndarray, labels: Labels, is_counted: np.ndarray) -> np.ndarray:
    """Return a response without outliers, with a mean of 0 and a variance of 1 in the counted rows, and else 0."""
    partition = labels.row_partition
    step = labels.n_all_rows // _SORTED_ROWS + 1
    sample = np.sort(np.concatenate(partition.gather(partition.take_every(step, values))))
    n_clipped = int(_TAIL * len(sample))
    least, greatest = sample[n_clipped], sample[-1 - n_clipped]
    least, greatest = (least, greatest) if least < greatest else partition.extremes(values)  # as for a rare class
    values = (values.clip(least, greatest) - (least / 2 + greatest / 2)) * normaliser(greatest / 2 - least / 2)
    fraction = labels.mean_of(is_counted * 1.0) or 1
    values = (values - labels.mean_of(values * is_counted) / fraction) * is_counted
    return values / (math.sqrt(labels.mean_of(values * values) / fraction) or 1)


def find_size(scores: np.ndarray, labels: Labels) -> float:
    """Return the root mean square of the scores that are not missing."""
    return math.sqrt(labels.mean_of(np.square(np.nan_to_num(scores))) / (labels.mean_of(~np.isnan(scores) * 1.0) or 1))


def correlate(scores: np.ndarray, targets: np.ndarray, labels: Labels) -> float:
    """Return the correlation of some scores with a standardised response, in the rows that have a score."""
    has_score, scores = ~np.isnan(scores), np.nan_to_num(scores)
    scores = (scores - labels.mean_of(scores) / (labels.mean_of(has_score * 1.0) or 1)) * has_score
    scale = math.sqrt(labels.mean_of(scores * scores) * labels.mean_of(targets * targets))
    return labels.mean_of(scores * targets) / (scale or 1)
