"""Choosing derived columns that trees would need many splits to make for themselves."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice, product, starmap
from typing import Any, NamedTuple

import numpy as np

from gpuboost.data.appending import Appendix, Generated, Score, find_texts
from gpuboost.data.binning.binned_table import BinnedTable
from gpuboost.data.category_pairs import Pair
from gpuboost.data.category_ridge import CategoryRidge, list_shared_values
from gpuboost.data.derivations import ARITHMETIC, Derivation
from gpuboost.data.labels import Labels
from gpuboost.data.projections import ScaledNumbers
from gpuboost.data.schema import FEW_CATEGORIES, Schema
from gpuboost.data.tables.deriving import as_exact_values, find_places
from gpuboost.data.tables.reading import read_rows
from gpuboost.data.text_learning import standardise
from gpuboost.data.text_scores import ListResponses, name_responses
from gpuboost.data.word_columns import Vocabulary, is_free_text

_TOP_NUMBERS, _TOP_CATEGORIES, _TOP_FOR_MEANS, _TOP_FOR_RIDGE = 6, 6, 3, 32
_TOP_FOR_VALUES, _TOP_FOR_ROTATIONS = 12, 64
_MOST_STATISTICS = 32  # of the new categorical columns of one member. Each has one for each response
_MOST_CELLS = 1 << 28  # of one member's new columns, which are float64 until they are binned


class Options(NamedTuple):
    may_cross: Callable[[tuple[int, ...]], bool]  # whether the constraints allow a column with these sources
    uses_target_statistics: bool
    max_bin: int
    n_jobs: int | None


class Generator:
    """Generates columns from those of the highest `gains`."""

    def __init__(
        self,
        X: Any,
        table: BinnedTable,
        labels: Labels,
        list_responses: ListResponses,
        gains: np.ndarray,
        options: Options,
    ) -> None:
        self._given = read_rows(X, replace(table.schema, derived=()), table.rows.kept)
        self._table, self._labels, self._list_responses = table, labels, list_responses
        self._gains, self._options, self._responses = gains, options, list_responses(labels)
        self._may_cross = options.may_cross
        is_categorical, order = table.schema.is_categorical, np.argsort(-gains, kind="stable").tolist()
        ranked = [column for column in order if gains[column] > 0 and self._may_cross((column,))]
        self._numbers = [each for each in ranked if not is_categorical[each] and len(table.cuts[each].top_values) > 2]
        self._categorical = [each for each in ranked if is_categorical[each]]
        self._n_categorical = max(_MOST_STATISTICS // len(self._responses.values), 1)

    def make_appendix(self, kind: str) -> Appendix | None:
        """Return the columns of a kind that `variants.py` names, or None if this table gives none."""
        methods = {
            "rotations": self._rotate,
            "arithmetic": self._calculate,
            "exact values": self._list_values,
            "ridge": self._regress_on_categories,
        }
        generated, options = methods[kind](), self._options
        return generated and Appendix(self._table, self._given, generated, options.max_bin, options.n_jobs)

    def list_pairs(self) -> list[Pair]:
        top = self._categorical[:_TOP_CATEGORIES]
        pairs = ((first, second) for place, second in enumerate(top) for first in top[:place])
        return list(islice(filter(self._may_cross, pairs), self._n_categorical))

    def _rotate(self) -> Generated | None:
        ranked = [each for each in self._numbers if self._table.schema.columns[each].kind != "date"]
        n_most = min(_TOP_FOR_ROTATIONS, _MOST_CELLS // len(self._given))
        numbers = ScaledNumbers(self._given, self._keep_allowed(ranked[:n_most]))
        if len(numbers.sources) < 2:
            return None

        def learn_scores(rows: np.ndarray) -> list[Score]:
            return [(numbers.regress(rows, *each), None) for each in self._list_targets(self._labels.take(rows))]

        return Generated(numbers.rotate(self._gains), learn_scores)

    def _regress_on_categories(self) -> Generated | None:
        sources = self._keep_allowed(self._categorical[:_TOP_FOR_RIDGE])
        if len(sources) < 2:
            return None

        def learn_scores(rows: np.ndarray) -> list[Score]:
            ridge = CategoryRidge(self._given[rows], sources, labels := self._labels.take(rows))
            return [ridge.regress(*each) for each in self._list_targets(labels)]

        return Generated((), learn_scores)

    def _list_targets(self, labels: Labels) -> list[tuple[np.ndarray, str]]:
        """Return each standardised response of some rows, with the end of the name of its score."""
        responses, are_counted = self._list_responses(labels), np.ones(len(labels.values), bool)
        targets = (standardise(each, responses.labels, are_counted) for each in responses.values)
        return list(zip(targets, name_responses(len(responses.values), labels), strict=True))

    def _keep_allowed(self, ranked: list[int]) -> list[int]:
        """Return the best column, with each further one that the constraints allow beside all before it."""
        kept: list[int] = []
        for column in ranked:
            kept += [column] * self._may_cross((*kept, column))
        return kept

    def _list_values(self) -> Generated | None:
        """Treat each number that often recurs as a category, as a price or a code may have a meaning of its own."""
        derived = []
        for column in self._numbers[:_TOP_FOR_VALUES]:
            values = as_exact_values(self._given[:, column])
            shared = list_shared_values(values[np.isfinite(values)])
            if len(shared) > FEW_CATEGORIES and 2 * np.isin(values, shared).sum() > len(values):
                derived.append(Derivation("value", (column,), (tuple(shared.tolist()),)))
        return Generated(derived[: self._n_categorical]) if derived and self._options.uses_target_statistics else None

    def _calculate(self) -> Generated | None:
        given, schema, weights = self._given, self._table.schema, self._responses.labels.small_weights

        texts = {each: find_texts(given, schema, each) for each in range(schema.n_columns)}
        texts = {each: own for each, own in texts.items() if is_free_text(own) and self._may_cross((each,))}

        def list_all() -> Iterator[Derivation]:
            yield from (Derivation("length", (column,)) for column in texts)
            yield from _cross_numbers(self._numbers[:_TOP_NUMBERS], schema)
            for number, column in product(self._numbers[:_TOP_FOR_MEANS], self._categorical[:_TOP_FOR_MEANS]):
                known = tuple(self._table.cuts[column].top_values.tolist())
                means = _find_means(given[:, number], find_places(known, given[:, column]), weights)
                yield Derivation("excess", (number, column), (known,), means[: len(known)])

        n_most, n_words = _MOST_CELLS // len(given), dict[Vocabulary, int]()
        derived = tuple(islice((each for each in list_all() if self._may_cross(each.sources)), n_most))
        for vocabulary in starmap(Vocabulary, texts.items()):
            room = n_most - len(derived) - sum(n_words.values())
            n_words[vocabulary] = min(vocabulary.count_useful_words(self._responses), room)

        def choose_words(rows: np.ndarray) -> list[Score]:
            responses = self._list_responses(self._labels.take(rows))
            return [(word, None) for own, count in n_words.items() for word in own.choose_words(rows, responses, count)]

        return Generated(derived, choose_words, most_score_bins=2) if derived else None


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
