"""Choosing the words of a column of free text that each get a column of their own."""

from collections import Counter

import numpy as np

from gpuboost.data.derivations import Derivation
from gpuboost.data.sums import mean, normaliser
from gpuboost.data.tables.column import Column
from gpuboost.data.tables.deriving import list_words
from gpuboost.data.target_statistics import Responses

_FREE_TEXT_VALUES, _FREE_TEXT_WORDS = 32, 3  # free text has more distinct values, and more words in each
_LEAST_WORD_ROWS = 5
_MOST_WORDS = 200
_LEAST_SIGNAL = 3.0  # in standard errors of the mean response of the rows that have a word


def is_free_text(column: Column) -> bool:
    texts = column.categories
    return len(texts) > _FREE_TEXT_VALUES and sum(len(text.split()) for text in texts) > _FREE_TEXT_WORDS * len(texts)


class Vocabulary:
    """The words that several rows of a column have. It knows nothing of the target."""

    def __init__(self, position: int, column: Column) -> None:
        self._position, self._column, self._is_present = position, column, ~column.missing_rows()
        word_sets, codes = list(map(list_words, column.categories)), column.values[self._is_present]
        n_rows: Counter[str] = Counter()
        for words, count in zip(word_sets, np.bincount(codes, minlength=len(word_sets)).tolist(), strict=True):
            n_rows.update(dict.fromkeys(words, count))
        self._words = sorted(word for word, count in n_rows.items() if _LEAST_WORD_ROWS <= count < len(codes))
        place_of = {word: place for place, word in enumerate(self._words)}
        places = [[place_of[word] for word in words if word in place_of] for words in word_sets]
        self._text_of_entry = np.repeat(np.arange(len(places)), list(map(len, places)))
        self._word_of_entry = np.array([place for each in places for place in each], np.intp)

    def count_useful_words(self, responses: Responses) -> int:
        signals = self._find_signals(np.arange(len(self._is_present)), responses)
        return min(int(np.count_nonzero(signals >= _LEAST_SIGNAL)), _MOST_WORDS)

    def choose_words(self, rows: np.ndarray, responses: Responses, n_words: int) -> list[Derivation]:
        """Return the words whose presence tells most of the responses of these rows."""
        strongest = np.argsort(-self._find_signals(rows, responses), kind="stable")[:n_words]
        return [Derivation("word", (self._position,), word=self._words[place]) for place in strongest]

    def _find_signals(self, rows: np.ndarray, responses: Responses) -> np.ndarray:
        signals, is_present = np.zeros(len(self._words)), self._is_present[rows]
        codes, weights = self._column.values[rows][is_present], responses.labels.small_weights[is_present]
        if not len(codes):
            return signals

        def sum_by_word(amounts: np.ndarray) -> np.ndarray:
            by_text = np.bincount(codes, amounts, len(self._column.categories))
            return np.bincount(self._word_of_entry, by_text[self._text_of_entry], len(self._words))

        fractions = sum_by_word(np.ones(len(codes))) / len(codes)
        for values in responses.values:
            values = values[is_present] * normaliser(float(np.abs(values).max()))
            errors = (values - mean(values, weights)) * weights
            noise = np.sqrt(mean(errors * errors, None) * len(codes) * fractions * (1 - fractions))
            signals = np.maximum(signals, np.abs(sum_by_word(errors)) / np.where(noise > 0, noise, np.inf))
        return signals
