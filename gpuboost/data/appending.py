"""Appending generated columns to a binned table, and to the rows of its folds."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.layout import make_cut_table
from gpuboost.backends.protocol import Backend, Bins, CategoryCodes, FeatureCuts
from gpuboost.data.binning.binned_table import BinnedTable, bin_anew
from gpuboost.data.binning.whole_matrix import WholeMatrix
from gpuboost.data.derivations import Derivation
from gpuboost.data.schema import ColumnSchema, Schema
from gpuboost.data.tables.column import Column
from gpuboost.data.tables.deriving import add_derived
from gpuboost.data.target_statistics import BUCKETS_ONLY
from gpuboost.data.text_scores import bin_scores, cut_scores
from gpuboost.formulas.layouts.records import MISSING_BIN

_MOST_BINS = 256  # so that the bins need no wider integer than the table's own

# A derived column that depends on the target, with out-of-fold values if its own would flatter the training rows.
Score = tuple[Derivation, np.ndarray | None]


class Generated(NamedTuple):
    derived: Sequence[Derivation] = ()  # all folds share these
    learn_scores: Callable[[np.ndarray], list[Score]] = lambda rows: []  # a fold learns these from its own rows
    most_score_bins: int = _MOST_BINS


class FoldColumns(NamedTuple):
    """The generated columns as one fold has learned them. The bins are by feature, and have all the table's rows."""

    derived: tuple[Derivation, ...]
    as_predicted: dict[int, np.ndarray]
    out_of_fold: dict[int, np.ndarray]  # for the features whose training rows have other bins


class Appendix:
    """Some generated columns of a table. `given` is the matrix of the user's columns, with the table's rows."""

    def __init__(
        self, table: BinnedTable, given: np.ndarray, generated: Generated, max_bin: int, n_jobs: int | None
    ) -> None:
        self._narrow, self._given, self._generated = table, given, generated
        max_bin, first = min(max_bin, _MOST_BINS), table.schema.width
        values = self._compute(generated.derived)
        self._cuts, self._cells = table.cuts + [BUCKETS_ONLY] * values.shape[1], dict[int, np.ndarray]()
        self._codes = []
        for feature, (each, own) in enumerate(zip(generated.derived, values.T, strict=True), first):
            if each.is_categorical:
                codes = np.nan_to_num(own + 1).astype(np.int32)
                self._codes.append(CategoryCodes(feature, np.arange(len(each.categories[0]), dtype=float), codes))
                self._cells[feature] = np.full(len(own), MISSING_BIN, np.uint8)
        if numbers := [place for place, each in enumerate(generated.derived) if not each.is_categorical]:
            cuts, cells = _bin_numbers(values[:, numbers], table, max_bin, n_jobs)
            for place, own_cuts, own_cells in zip(numbers, cuts, cells, strict=True):
                self._cuts[first + place], self._cells[first + place] = own_cuts, own_cells
        scores = generated.learn_scores(all_rows := np.arange(len(given)))
        self._cuts += [cut_scores(min(max_bin, generated.most_score_bins))] * len(scores)
        self.table = self._widen_table(self._bin_scores(scores, all_rows))

    def learn(self, rows: np.ndarray) -> FoldColumns:
        """Return the columns of a fold that trains on these of the table's rows."""
        return self._bin_scores(self._generated.learn_scores(rows), rows)

    def append(self, backend: Backend, bins: Bins, rows: np.ndarray, cells: dict[int, np.ndarray]) -> Bins:
        """Return the bins of these of the table's rows, with the bins of the generated columns after their own."""
        codes = (*bins.category_codes, *(each._replace(codes=each.codes[rows]) for each in self._codes))
        offsets, is_categorical = make_cut_table(self._cuts).bin_offsets, self.table.schema.is_categorical.copy()
        wide = bins._replace(bin_offsets=offsets, is_categorical=is_categorical, category_codes=codes)
        return backend.replace_columns(bins, wide, {feature: own[rows] for feature, own in cells.items()})

    def _bin_scores(self, scores: list[Score], rows: np.ndarray) -> FoldColumns:
        features, derived = range(len(self._cuts) - len(scores), len(self._cuts)), [each for each, _ in scores]
        as_predicted, out_of_fold = self._cells | bin_scores(self._compute(derived), features, self._cuts), {}
        for feature, (_, values) in zip(features, scores, strict=True):
            if values is not None:
                out_of_fold[feature] = as_predicted[feature].copy()
                out_of_fold[feature][rows] = bin_scores(values[:, None], [feature], self._cuts)[feature]
        return FoldColumns((*self._generated.derived, *derived), as_predicted, out_of_fold)

    def _widen_table(self, columns: FoldColumns) -> BinnedTable:
        table = self._narrow.on_host(keeps_home=True)
        schema = replace(table.schema, derived=table.schema.derived + columns.derived)
        table = table.with_features(schema, self._cuts, columns.as_predicted | columns.out_of_fold)
        bins = table.bins._replace(category_codes=(*table.bins.category_codes, *self._codes))
        as_predicted = {feature: columns.as_predicted[feature] for feature in columns.out_of_fold}
        return replace(table, bins=bins, as_predicted=table.as_predicted | as_predicted)

    def _compute(self, derived: Sequence[Derivation]) -> np.ndarray:
        schema = replace(self._narrow.schema, derived=tuple(derived))
        return add_derived(self._given, schema, lambda at: find_texts(self._given, schema, at))[:, schema.n_columns :]


def find_texts(given: np.ndarray, schema: Schema, column: int) -> Column:
    """Return a column's texts from its codes in the matrix of a training table, all of whose texts have one."""
    learned, codes = schema.columns[column], given[:, column]
    if learned.kind not in ("text", "mixed") or not learned.is_categorical:
        return Column.empty(0)
    texts: Any = learned.categories
    return Column("text", np.nan_to_num(codes).astype(np.intp), np.isnan(codes), categories=texts)


def _bin_numbers(
    values: np.ndarray, table: BinnedTable, max_bin: int, n_jobs: int | None
) -> tuple[list[FeatureCuts], np.ndarray]:
    rows = table.rows._replace(kept=None)
    raw = WholeMatrix(values, Schema((ColumnSchema("number"),) * values.shape[1]), len(values), rows, "cpu")
    binned = bin_anew(raw, rows, max_bin, n_jobs)
    return binned.cuts, binned.bins.columns
