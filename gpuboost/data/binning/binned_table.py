"""A table's bins on some device, and what a fit does with them."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuboost.backends.choice import DeviceChoice, choose_device
from gpuboost.backends.layout import make_cut_table
from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Backend, Bins, CategoryCodes, FeatureCuts
from gpuboost.data.binning.batched_matrix import BatchedMatrix
from gpuboost.data.binning.continuing import (
    EarlierBins,
    are_same_cuts,
    continue_cuts,
    drop_stale_codes,
    plan_categories,
)
from gpuboost.data.binning.cutting import RawTable, bin_matrix
from gpuboost.data.binning.extending import extend_schema, note_values
from gpuboost.data.binning.recalling import can_stand_for, list_blank_columns
from gpuboost.data.binning.whole_matrix import WholeMatrix, may_follow
from gpuboost.data.copies import hash_rows, number_duplicates
from gpuboost.data.labels import Labels, WeightedRows
from gpuboost.data.schema import Schema
from gpuboost.data.tables.batches import Batches
from gpuboost.data.tables.learning import ColumnOptions
from gpuboost.data.tables.placement import is_on_gpu
from gpuboost.data.tables.reading import read_batches, read_table
from gpuboost.data.tables.sources import open_once
from gpuboost.formulas.layouts.records import MISSING_BIN


@dataclass(frozen=True, eq=False)
class BinnedTable:
    """The TrainingTable of trees: a table's bins, with the schema and the cuts that made them."""

    schema: Schema
    cuts: list[FeatureCuts]
    bins: Bins  # of the rows that `rows` keeps
    rows: WeightedRows
    device: str
    came_from_gpu: bool
    is_large: bool  # enough for a GPU to be faster
    home: str | None = None  # the device that made the bins, if they had to be changed on the host
    # `bins` holds linear scores that are out of fold. These are the bins of those that `predict` gives, by feature.
    as_predicted: dict[int, np.ndarray] = field(default_factory=dict)

    def choose_device(self, device: DeviceChoice) -> str:
        """Return a fit's device. "auto", "cuda" and a list that names it prefer the GPU that has the bins."""
        home = self.home or self.device
        data_device = int(home.removeprefix("cuda:")) if home != "cpu" and may_follow(device, home) else None
        return choose_device(device, gpu_is_faster=self.is_large, data_device=data_device)

    def on_host(self, keeps_home: bool = False) -> "BinnedTable":
        home = (self.home or self.device) if keeps_home else None
        with open_backend(self.device, None) as owner:
            return replace(self, bins=owner.export_bins(self.bins), device="cpu", home=home)

    def read_codes(self, column: int, kept_rows: np.ndarray | None) -> CategoryCodes:
        """Return a code for each row of a column on the host: its category's if those are kept, or else its bin."""
        own_bins = CategoryCodes(column, self.cuts[column].top_values, self.bins.columns[column])
        coded = next((each for each in self.bins.category_codes if each.feature == column), own_bins)
        places = self._find_places(kept_rows)
        return coded._replace(codes=(coded.codes if places is None else coded.codes[places]).astype(np.int32))

    def spread_rows(self, cells: np.ndarray, kept_rows: np.ndarray | None) -> np.ndarray:
        """Return a feature's bins for all of the table's rows, given those of `kept_rows`. The others are missing."""
        if (places := self._find_places(kept_rows)) is None:
            return cells
        spread = np.full(self.bins.n_rows, MISSING_BIN, cells.dtype)
        spread[places] = cells
        return spread

    def with_features(self, schema: Schema, cuts: list[FeatureCuts], cells: dict[int, np.ndarray]) -> "BinnedTable":
        """Return a table on the host with these bins for some features, which may be new ones."""
        offsets = make_cut_table(cuts).bin_offsets
        changed = self.bins._replace(bin_offsets=offsets, is_categorical=schema.is_categorical.copy())
        with open_backend("cpu", 1) as host:
            return replace(self, schema=schema, cuts=cuts, bins=host.replace_columns(self.bins, changed, cells))

    def with_scores_of(self, other: "BinnedTable") -> "BinnedTable":
        """Copy the out-of-fold text scores, and the emptied columns of text, from another binning of these rows."""
        if other.home is None:  # a table that was never changed on the host has nothing to copy
            return self
        features = [*other.as_predicted, *list_blank_columns(other.schema, other.cuts)]
        cuts = [other.cuts[feature] if feature in features else own for feature, own in enumerate(self.cuts)]
        table = self.on_host(keeps_home=True)
        self.release()
        table = table.with_features(self.schema, cuts, {feature: other.bins.columns[feature] for feature in features})
        return replace(table, as_predicted=other.as_predicted)

    def score_as_predicted(self, backend: Backend, bins: Bins, rows: np.ndarray) -> Bins:
        """Return the bins of these rows of X with the text scores that `predict` would give them."""
        places = self.find_rows(rows)
        return backend.replace_columns(bins, bins, {feature: own[places] for feature, own in self.as_predicted.items()})

    def place(self, backend: Backend, kept_rows: np.ndarray | None) -> Bins:
        """Return the bins of `kept_rows`, which the table must hold, in the backend's memory."""
        backend.expect_fit()  # the bins may have been made elsewhere
        bins = self.bins if backend.name == self.device else backend.import_bins(self.on_host().bins)
        places = self._find_places(kept_rows)
        return bins if places is None else self.take(backend, bins, places)

    def _find_places(self, kept_rows: np.ndarray | None) -> np.ndarray | None:
        """Return the places of `kept_rows` among the binned rows, or None if they are all of those."""
        return None if kept_rows is None or len(kept_rows) == self.bins.n_rows else self.find_rows(kept_rows)

    def find_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the places of these rows of X among the binned rows."""
        return rows if self.rows.kept is None else np.searchsorted(self.rows.kept, rows)

    def take(self, backend: Backend, bins: Bins, rows: np.ndarray) -> Bins:
        category_codes = tuple(column._replace(codes=column.codes[rows]) for column in bins.category_codes)
        return backend.take_rows(bins, rows)._replace(category_codes=category_codes)

    def place_other(
        self, backend: Backend, X: Any, rows: WeightedRows, n_jobs: int | None, clean_up: ExitStack
    ) -> Bins:
        if isinstance(X, BinnedTable):
            return X.place(backend, None)
        other = bin_on_cuts(X, rows, self.schema, self.cuts, backend.name, n_jobs)
        clean_up.callback(other.release)
        return other.place(backend, None)

    def mark_duplicates(self, labels: Labels, has_free_text: bool = False) -> Labels:
        """Return the labels with holdout keys that keep copies of a row together, unless the user gave groups."""
        if labels.groups is not None:
            return labels
        places = self._find_places(labels.kept_rows)

        def read_bins(rows: np.ndarray) -> Bins:
            with open_backend(self.device, None) as owner:
                taken = owner.export_bins(self.take(owner, self.bins, rows if places is None else places[rows]))
            return self._leave_out_learned(taken if exposure is None else _leave_out(taken, exposure))

        bins, exposure, n_columns = self.bins, self.schema.exposure, self.schema.n_columns
        cells_per_row = len(bins.lists.rows) // bins.n_rows + 1 if bins.is_sparse else bins.n_features
        n_lookups = 0
        # In a table of categories alone, one column may decide the others. A gap is a category.
        if not (self.schema.is_numeric_feature.any() or has_free_text):
            categories = [each.top_values for each in compress(self.cuts[:n_columns], bins.is_categorical)]
            categories += [each.categories for each in bins.category_codes if each.feature < n_columns]
            n_lookups = 1 + max(map(len, categories))
        return labels._replace(holdout_keys=number_duplicates(read_bins, cells_per_row, n_lookups, labels))

    def are_equal(self, backend: Backend, bins: Bins, other: Bins) -> bool:
        """Whether two tables of equal length have the same bins. One may be sparse and the other dense."""
        first, second = (hash_rows(self._leave_out_learned(backend.export_bins(each))) for each in (bins, other))
        return np.array_equal(first, second)

    def _leave_out_learned(self, bins: Bins) -> Bins:
        """Return bins on the host without the features that a fit has learned. They tell no two rows apart."""
        schema = self.schema
        n_absent = schema.width - bins.n_features  # an exposure may have been left out before them
        learned = {*self.as_predicted, *chain(*schema.text_features.values()), *schema.pairs.values()}
        for feature in sorted(learned, reverse=True):
            bins = _leave_out(bins, feature - n_absent)
        return bins

    def has_bins_of(self, schema: Schema, cuts: list[FeatureCuts]) -> bool:
        """Whether a model's trees can be walked over these bins. What the model has forgotten may be anything."""
        columns = tuple(
            replace(known, categories=own.categories)
            if known.has_forgotten and can_stand_for(own.categories or (), known)
            else known
            for own, known in zip(self.schema.columns, schema.columns, strict=False)
        )
        if self.schema.n_columns != schema.n_columns or self.schema != replace(schema, columns=columns):
            return False
        blank = set(list_blank_columns(schema, cuts))
        return all(
            column in blank or all(map(np.array_equal, own[:2], other[:2]))
            for column, (own, other) in enumerate(zip(self.cuts, cuts, strict=True))
        )

    def release(self) -> None:
        """Free the bins on a GPU now, even if something such as a traceback still refers to this table."""
        if self.device != "cpu":
            self.bins.columns.release()


def _leave_out(bins: Bins, feature: int) -> Bins:
    """Return bins on the host without one feature. The later features move down by one."""
    others = (each for each in bins.category_codes if each.feature != feature)
    codes = tuple(each._replace(feature=each.feature - (each.feature > feature)) for each in others)
    offsets = np.append(0, np.cumsum(np.delete(np.diff(bins.bin_offsets), feature)))
    rest = Bins(None, bins.n_rows, offsets, np.delete(bins.is_categorical, feature), category_codes=codes)
    if not bins.is_sparse:
        return rest._replace(columns=np.delete(bins.columns, feature, axis=0))
    lists, listed = bins.lists, slice(*bins.lists.starts[feature : feature + 2])
    lists = lists._replace(
        starts=np.append(0, np.cumsum(np.delete(np.diff(lists.starts), feature))),
        rows=np.delete(lists.rows, listed),
        bins=np.delete(lists.bins, listed),
        zero_bins=np.delete(lists.zero_bins, feature),
    )
    return rest._replace(lists=lists)


def bin_anew(raw: RawTable, rows: WeightedRows, max_bin: int, n_jobs: int | None) -> BinnedTable:
    """Choose the bins of a training table, and bin it."""
    with open_backend("cpu", n_jobs) as host, open_backend(raw.device, n_jobs) as backend:
        backend.expect_fit()
        cuts, bins = bin_matrix(raw, backend, host, max_bin)
    return _hold(raw, _note_values(raw.schema, cuts, bins), cuts, bins, rows)


def _note_values(schema: Schema, cuts: list[FeatureCuts], bins: Bins) -> Schema:
    categories = {column: cuts[column].top_values for column in schema.coded_columns}
    for each in bins.category_codes:
        categories[each.feature] = np.union1d(cuts[each.feature].top_values, each.categories)
    return note_values(schema, categories, np.flatnonzero(bins.has_gaps[: schema.n_columns]).tolist())


def bin_on_cuts(
    X: Any, rows: WeightedRows, schema: Schema, cuts: list[FeatureCuts], device: DeviceChoice, n_jobs: int | None
) -> BinnedTable:
    """Put another table, or its Batches, into a fit's bins, so that the trees send each row where `predict` would."""
    raw = _read_raw(X, rows, schema, device)
    with open_backend(raw.device, n_jobs) as backend:
        return _hold(raw, schema, cuts, _bin_loosely(raw, backend, cuts), rows)


def bin_to_continue(
    X: Any,
    rows: WeightedRows,
    earlier: EarlierBins,
    options: ColumnOptions,
    max_bin: int,
    device: DeviceChoice,
    n_jobs: int | None,
) -> BinnedTable:
    """Bin the table of a warm start, or its Batches, with further bins for whatever is new in it."""
    X, blank = open_once(X), set(list_blank_columns(earlier.schema, earlier.cuts))
    schema = drop_stale_codes(extend_schema(X, rows.kept, earlier.schema, blank, options), earlier.schema)
    raw = _read_raw(X, rows, schema, device)
    with open_backend("cpu", n_jobs) as host, open_backend(raw.device, n_jobs) as backend:
        own_cuts, bins = bin_matrix(raw, backend, host, max_bin, plan_categories(earlier))
        cuts = continue_cuts(earlier, own_cuts)
        if not all(map(are_same_cuts, cuts, own_cuts)):
            del bins
            bins = _bin_loosely(raw, backend, cuts)
    return _hold(raw, _note_values(schema, cuts, bins), cuts, bins, rows)


def _read_raw(X: Any, rows: WeightedRows, schema: Schema, device: DeviceChoice) -> RawTable:
    if isinstance(X, Batches):
        return BatchedMatrix(X, schema, read_batches(X, schema))
    matrix = read_table(X, schema)
    n_rows = matrix.shape[0]
    matrix = matrix if is_on_gpu(matrix) or rows.kept is None else matrix[rows.kept]
    return WholeMatrix(matrix.tocsc() if issparse(matrix) else matrix, schema, n_rows, rows, device)


def _bin_loosely(raw: RawTable, backend: Backend, cuts: list[FeatureCuts]) -> Bins:
    # Only a category has to match exactly. A new number falls between the old ones.
    loose = [each._replace(is_exact=flag) for each, flag in zip(cuts, raw.schema.is_categorical, strict=True)]
    return raw.bin(backend, loose)[0]


def _hold(raw: RawTable, schema: Schema, cuts: list[FeatureCuts], bins: Bins, rows: WeightedRows) -> BinnedTable:
    bins = raw.batches.move_rows(bins) if isinstance(raw, BatchedMatrix) else bins
    return BinnedTable(schema, cuts, bins, rows, raw.device, raw.came_from_gpu, raw.is_large)
