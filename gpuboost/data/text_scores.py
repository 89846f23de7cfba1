"""Giving a binned table a derived column for each linear score of its free text.

The scores of the whole table serve the final fit. A fold learns its own, so that they have not seen its test rows.
"""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend, Bins, CategoryCodes, FeatureCuts
from gpuboost.data.binning.binned_table import BinnedTable
from gpuboost.data.derivations import Derivation
from gpuboost.data.labels import Labels
from gpuboost.data.schema import FEW_CATEGORIES, ColumnSchema, Schema
from gpuboost.data.sums import count_by_cell
from gpuboost.data.target_statistics import Responses
from gpuboost.data.terms import TextScorer
from gpuboost.data.text_learning import Corpus, Learned, correlate, find_size, standardise
from gpuboost.formulas.layouts.records import MISSING_BIN
from gpuboost.formulas.runtime.randomness import Purpose, key_for

ListResponses = Callable[[Labels], Responses]

_MOST_ROWS_PER_TEXT = 10  # with more, a new row's text is likely to be known, and target statistics serve better
_LEAST_SIGNAL = 3.0  # in standard errors of a score's correlation with its response
_MOST_BINS = 128
_NOISE_KEY = key_for(1, Purpose.CATEGORY_STATISTICS)
_NO_CUTS = FeatureCuts(np.empty(0), np.empty(0), True)


class ScoredFold(NamedTuple):
    schema: Schema  # with the fold's own weights
    kept: Bins  # as `predict` would score them
    kept_out_of_fold: Bins
    held: Bins


class TextLearner(NamedTuple):
    """What is needed to learn a table's scores again from some of its rows."""

    corpora: dict[int, Corpus]  # by column
    labels: Labels  # of the whole table
    list_responses: ListResponses

    def score_fold(
        self, backend: Backend, schema: Schema, cuts: list[FeatureCuts], kept: Bins, held: Bins, kept_rows: np.ndarray
    ) -> ScoredFold:
        """Return a fold's bins with scores that only its training rows, `kept_rows` of X, have taught."""
        given = self.labels.kept_rows
        responses = self.list_responses(self.labels.take(kept_rows if given is None else given.searchsorted(kept_rows)))
        derived = list(schema.derived)
        cells: list[dict[int, np.ndarray]] = [{}, {}, {}]
        for column, corpus in self.corpora.items():
            features = schema.text_features[column]
            positions = schema.text_scorers[column].responses
            kept_codes, held_codes = _get_codes(kept, column).codes, _get_codes(held, column).codes
            scorer, out_of_fold = corpus.learn(kept_codes, responses, positions)
            scores = corpus.score(scorer, kept_codes), out_of_fold, corpus.score(scorer, held_codes)
            for own_cells, own_scores in zip(cells, scores, strict=True):
                own_cells |= bin_scores(own_scores, features, cuts)
            for place in (feature - schema.n_columns for feature in features):
                derived[place] = derived[place]._replace(scorer=scorer)
        scored = (backend.replace_columns(bins, bins, own) for bins, own in zip((kept, kept, held), cells, strict=True))
        return ScoredFold(replace(schema, derived=tuple(derived)), *scored)


def may_hold_text(schema: Schema) -> bool:
    return any(column.tokenizer is not None for column in schema.columns) or bool(schema.text_scorers)


def add_text_scores(
    table: BinnedTable, labels: Labels, list_responses: ListResponses, max_bin: int, used_columns: Container[int] = ()
) -> tuple[BinnedTable, TextLearner | None]:
    """Return the table with the scores of its free text, and their learner if these rows have taught them.

    Trees do not split on a column whose texts are mostly one row's own, as a model would then have to keep some of
    them. `used_columns` are exempt, because a warm start's earlier trees split on them.
    """
    schema, table = table.schema, table.on_host(keeps_home=True)
    responses = list_responses(labels)
    derived, corpora, cuts = list(schema.derived), {}, table.cuts[:]
    cells, as_predicted = dict[int, np.ndarray](), dict[int, np.ndarray]()

    def bin_all_rows(scores: np.ndarray, features: Sequence[int]) -> dict[int, np.ndarray]:
        binned = bin_scores(scores, features, cuts)
        return {feature: table.spread_rows(own, labels.kept_rows) for feature, own in binned.items()}

    for column, learned in enumerate(schema.columns):
        if learned.tokenizer is None and column not in schema.text_scorers:
            continue
        coded = table.read_codes(column, labels.kept_rows)
        n_rows = count_by_cell(coded.codes, len(coded.categories) + 1, labels.row_partition)[1:]
        if 2 * np.count_nonzero(n_rows == 1) > n_rows.sum() and column not in used_columns:
            cuts[column], cells[column] = _NO_CUTS, np.full(table.bins.n_rows, MISSING_BIN, np.uint8)
        corpus = _make_corpus(learned, coded, n_rows)
        if (earlier := schema.text_scorers.get(column)) is not None:
            features = schema.text_features[column]
            as_predicted |= {feature: table.bins.columns[feature].copy() for feature in features}
            fresh = None if corpus is None else corpus.learn(coded.codes, responses, earlier.responses)
            if corpus is not None and fresh is not None and fresh.scorer == earlier:  # these are the first fit's rows
                corpora[column] = corpus
            scores = np.column_stack([_read_scores(table, feature, labels) for feature in features])
            cells |= bin_all_rows(_remove_flattery(scores, fresh, responses, earlier), features)
        elif corpus is not None and (found := _learn_useful_scores(corpus, coded.codes, responses)) is not None:
            features = list(range(len(cuts), len(cuts) + len(found.scorer.responses)))
            cuts += [cut_scores(max_bin)] * len(features)
            derived += _derive(column, found.scorer, len(responses.values), labels)
            corpora[column] = corpus
            as_predicted |= bin_all_rows(corpus.score(found.scorer, coded.codes), features)
            cells |= bin_all_rows(found.scores, features)
    table = table.with_features(replace(schema, derived=tuple(derived)), cuts, cells)
    return replace(table, as_predicted=as_predicted), TextLearner(corpora, labels, list_responses) if corpora else None


def _make_corpus(column: ColumnSchema, coded: CategoryCodes, n_rows: np.ndarray) -> Corpus | None:
    """Return the corpus of a column, or None if its texts are too few, repeat too often or share no term."""
    n_texts = np.count_nonzero(n_rows)
    if column.tokenizer is None or n_texts <= FEW_CATEGORIES or n_rows.sum() > _MOST_ROWS_PER_TEXT * n_texts:
        return None
    names: Any = column.categories
    corpus = Corpus([names[code] for code in coded.categories.astype(np.intp).tolist()], column.tokenizer)
    return corpus if corpus.terms else None


def _learn_useful_scores(corpus: Corpus, codes: np.ndarray, responses: Responses) -> Learned | None:
    """Return the scores that clearly follow their responses, or None if none does."""
    scorer, scores = corpus.learn(codes, responses, range(len(responses.values)))
    n_scored = sum(responses.labels.row_partition.gather(np.count_nonzero(~np.isnan(scores[:, 0]))))
    is_useful = np.array(scorer.correlations) * math.sqrt(n_scored) >= _LEAST_SIGNAL
    useful = replace(
        scorer,
        weights=np.ascontiguousarray(scorer.weights[:, is_useful]),
        responses=tuple(compress(scorer.responses, is_useful)),
        correlations=tuple(compress(scorer.correlations, is_useful)),
    )
    return Learned(useful, scores[:, is_useful]) if is_useful.any() else None


def _read_scores(table: BinnedTable, feature: int, labels: Labels) -> np.ndarray:
    """Return the scores that a table was binned with, each as the top of its bin."""
    return np.append(np.nan, table.cuts[feature].top_values)[table.read_codes(feature, labels.kept_rows).codes]


def _remove_flattery(
    scores: np.ndarray, fresh: Learned | None, responses: Responses, earlier: TextScorer
) -> np.ndarray:
    """Return the scores on which a warm start trains, given those of the earlier weights, which the model keeps.

    Those weights flatter any row that they were fitted to, and new trees would then trust them too much. So scores that
    follow the response better than the first fit's did out of fold are replaced. `fresh` scores, from these rows alone,
    serve if they follow it about as well as those did. Otherwise noise is mixed in until they do.
    """
    labels = responses.labels
    words = labels.hash_holdout_keys(_NOISE_KEY).astype(np.int64)
    noise = (sum(words >> shift & 255 for shift in (0, 8, 16, 24)) - 510) / 148  # about normal, with a variance of 1
    for place, (position, honest) in enumerate(zip(earlier.responses, earlier.correlations, strict=True)):
        own = scores[:, place]
        targets = standardise(responses.values[position], labels, ~np.isnan(own))
        correlation = correlate(own, targets, labels)
        if fresh is not None and abs(fresh.scorer.correlations[place] - honest) <= max(correlation - honest, 0) / 4:
            own[:] = fresh.scores[:, place]
        elif correlation > honest > 0:
            kept = honest / correlation
            own[:] = kept * own / max(find_size(own, labels), 1) + math.sqrt(1 - kept * kept) * noise
    return scores


def name_responses(n_responses: int, labels: Labels) -> list[str]:
    """Return the end of the name of each response's score. It is empty if there is only one."""
    names = labels.classes[0] if labels.classes and labels.n_classes == n_responses else range(n_responses)
    return [f" for {name}" * (n_responses > 1) for name in names]


def _derive(column: int, scorer: TextScorer, n_responses: int, labels: Labels) -> list[Derivation]:
    words = [name_responses(n_responses, labels)[position] for position in scorer.responses]
    return [Derivation("text", (column,), word=word, scorer=scorer) for word in words]


def cut_scores(max_bin: int) -> FeatureCuts:
    """Return bins for scores whose variance is 1. They are narrowest near 0, and reach into long tails."""
    n_bins = min(max_bin, _MOST_BINS)
    steps = np.arange(1, n_bins) * 2 / n_bins - 1
    edges = 1.5 * steps / np.sqrt(1 - steps * steps)
    return FeatureCuts(np.append(edges, np.inf), np.append(edges, edges[-1] + 1), False)


def bin_scores(scores: np.ndarray, features: Sequence[int], cuts: list[FeatureCuts]) -> dict[int, np.ndarray]:
    return {
        feature: np.where(np.isnan(own), MISSING_BIN, cuts[feature].upper_edges.searchsorted(own) + 1).astype(np.uint8)
        for feature, own in zip(features, scores.T, strict=True)
    }


def _get_codes(bins: Bins, column: int) -> CategoryCodes:
    return next(each for each in bins.category_codes if each.feature == column)
