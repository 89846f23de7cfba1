"""`Dataset`, a table binned once for many fits, and reading an X that may be one."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.choice import DeviceChoice, list_remaining, run_or_restart
from gpuboost.data.binning.batched_matrix import BatchedMatrix
from gpuboost.data.binning.binned_table import BinnedTable, bin_anew, bin_to_continue
from gpuboost.data.binning.continuing import EarlierBins
from gpuboost.data.binning.whole_matrix import WholeMatrix
from gpuboost.data.exposures import mark_exposure
from gpuboost.data.labels import Inputs, Labels, TargetReader, WeightedRows, read_labels, read_weighted_rows
from gpuboost.data.pairs import Pairs
from gpuboost.data.row_order import warn_if_reordered
from gpuboost.data.schema import Schema
from gpuboost.data.tables.batches import Batches
from gpuboost.data.tables.learning import ColumnOptions, learn_batches, learn_table
from gpuboost.data.tables.names import categorical_mask
from gpuboost.data.tables.reading import count_rows
from gpuboost.data.targets import CategoryLabels
from gpuboost.limits import check_sizes
from gpuboost.parameters.ranges import check_parameters
from gpuboost.parameters.shared import SHARED_PARAMETERS
from gpuboost.warning import diverting_warnings

# A pickle holds each of these fields of BinnedTable, under its name with an underscore in front.
_PICKLED_FIELDS = ("schema", "cuts", "bins", "rows", "came_from_gpu", "is_large")
_BINS_TO_COMPARE = 256  # as in a default fit of boosting, so that the same rows count as duplicates


class Dataset:
    """A table, binned once, that `fit` takes in place of X.

    It holds one byte a cell (two if a column has over 256 bins) on its device, and not the table itself. It
    learns nothing from a target, so it serves any y: `model.fit(Dataset(X), y)` equals `model.fit(X, y)` if both
    have the same `max_bin`.

    Parameters
    ----------
    X : array, DataFrame, sparse matrix or CuPy array of shape (n_rows, n_columns)
    sample_weight : array of shape (n_rows,), optional
        Bins hold about equal weight, and rows of weight zero are dropped. A fit that is given no weights of its
        own uses these.
    max_bin : int, default=256
        The most bins for a column's values. An estimator must have the same `max_bin`, or None.
    categorical_features : names, positions or a mask, optional
        Columns that are categorical although they hold numbers.
    device : {"auto", "cpu", "cuda", "cuda:N"} or a list of numbered GPUs, default="auto"
        Where to bin and keep the bins: of a list, on the first GPU that has room. A fit on another device copies
        them. A sparse matrix is binned and kept on the host.
    n_jobs : int, optional
        CPU threads. By default, all the cores that this process may use.

    Attributes
    ----------
    shape : (n_rows, n_columns) of X.
    device : "cpu" or "cuda:N".
    max_bin : as given.
    y : the targets that `from_batches` was given, which `fit` takes if it is given none. Otherwise None.

    Examples
    --------
    >>> import gpuboost
    >>> dataset = gpuboost.Dataset([[1.0, 5.0], [2.0, 4.0], [3.0, 3.0]], device="cpu")
    >>> dataset
    <gpuboost.Dataset: 3 rows x 2 columns on cpu>
    >>> model = gpuboost.GradientBoostingRegressor(n_estimators=5).fit(dataset, [10, 20, 30])
    """

    y: np.ndarray | None = None
    _y_had_categories = False

    def __init__(
        self,
        X: Any,
        *,
        sample_weight: Any = None,
        max_bin: int = 256,
        categorical_features: Any = None,
        device: DeviceChoice = "auto",
        n_jobs: int | None = None,
    ) -> None:
        check_parameters(locals(), SHARED_PARAMETERS)
        check_sizes("sample_weight", sample_weight)
        n_rows = count_rows(X)
        warn_if_reordered(X=X, sample_weight=sample_weight)
        rows = read_weighted_rows(sample_weight, n_rows)
        table = _learn_and_bin(X, rows, Binning(max_bin, categorical_features, device, n_jobs))
        self._hold(table, n_rows, max_bin)

    def _hold(self, table: BinnedTable, n_rows: int, max_bin: int) -> "Dataset":
        self._table = table
        self.shape = (n_rows, table.schema.n_columns)
        self.max_bin = int(max_bin)
        self.device = table.device
        return self

    @classmethod
    def from_batches(
        cls,
        make_iterator: Callable[[], Iterable[tuple[Any, Any]]],
        *,
        max_bin: int = 256,
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> "Dataset":
        """Bin a table that does not fit in memory, into the bins that the whole table would give.

        `make_iterator()` is called three to seven times, and each time must yield the same (X, y) pairs in the same
        order. Only the bins and y are kept, on the host: `model.fit(dataset)` trains on them, on any device. The
        other parameters are those of `Dataset`.
        """
        check_parameters(locals(), SHARED_PARAMETERS)
        pairs = Pairs(make_iterator)
        table = _learn_and_bin(pairs, WeightedRows(None, None), Binning(max_bin, categorical_features, "cpu", n_jobs))
        dataset = as_dataset(table, pairs.n_rows, max_bin)
        dataset.y, dataset._y_had_categories = pairs.y, pairs.y_had_categories
        return dataset

    def __getstate__(self) -> dict[str, Any]:
        table = self._table.on_host()
        own = {name: value for name, value in vars(self).items() if name != "_table"}
        return own | {f"_{field}": getattr(table, field) for field in _PICKLED_FIELDS} | {"device": table.device}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = {field: state.pop(f"_{field}") for field in _PICKLED_FIELDS}
        self.__dict__.update(state, _table=BinnedTable(**fields, device=state["device"]))

    def __repr__(self) -> str:
        return f"<gpuboost.Dataset: {self.shape[0]:,} rows x {self.shape[1]:,} columns on {self.device}>"


def as_dataset(table: BinnedTable, n_rows: int, max_bin: int) -> Dataset:
    """Wrap a table that is binned already, so that another fit can take it as X."""
    return Dataset.__new__(Dataset)._hold(table, n_rows, max_bin)


class Binning(NamedTuple):
    """The parameters of an estimator that decide how its table is read and binned."""

    max_bin: int
    categorical_features: Any
    device: DeviceChoice
    n_jobs: int | None
    monotone_constraints: Any = None
    calendar_parts: bool = True
    exposure: str | int | None = None
    monotone_argument: str = "monotone_constraints"

    @property
    def column_options(self) -> ColumnOptions:
        return ColumnOptions(*(getattr(self, name) for name in ColumnOptions._fields))


def read_training_labels(inputs: Inputs, read_target: TargetReader, classes: list[np.ndarray] | None) -> Labels:
    """Return the labels of a training table. A Dataset's own y and weights are used unless others are given."""
    if not isinstance(dataset := inputs.X, Dataset):
        return read_labels(inputs, count_rows(inputs.X), read_target, classes)
    rows = dataset._table.rows
    if inputs.y is None and dataset.y is not None:
        inputs = inputs._replace(y=dataset.y.view(CategoryLabels) if dataset._y_had_categories else dataset.y)
    if inputs.sample_weight is None:
        return read_labels(inputs, dataset.shape[0], read_target, classes, rows)
    labels = read_labels(inputs, dataset.shape[0], read_target, classes)
    if rows.kept is not None and (absent := np.setdiff1d(labels.given_rows, rows.kept)).size:
        raise ValueError(
            f"sample_weight is positive at row {absent[0]}, which the Dataset dropped for its weight of zero. "
            "Make the Dataset without weights."
        )
    return labels


def names_numbers(categorical_features: Any, schema: Schema) -> bool:
    """Whether `categorical_features` names a column that the schema holds as numbers."""
    is_named = np.array(categorical_mask(categorical_features, schema))
    return bool((is_named & ~schema.is_categorical[: schema.n_columns]).any())


def bin_for_fit(
    X: Any, rows: WeightedRows, binning: Binning, earlier: EarlierBins | None, clean_up: ExitStack
) -> BinnedTable:
    """Bin a training table or its Batches, in a way that also serves an earlier fit if one is given.

    `clean_up` frees the bins, unless they are a Dataset's.
    """
    if isinstance(X, Dataset):
        if earlier is not None and not X._table.has_bins_of(earlier.schema, earlier.cuts):
            raise ValueError("warm_start needs the bins of the first fit, but this Dataset has others. Pass the table.")
        # A GPU that the fit has left out may have no room even to pick some rows from the bins.
        is_left_out = not isinstance(binning.device, str) and X.device not in list_remaining(binning.device)
        return X._table.on_host() if is_left_out else X._table
    if earlier is None:
        table = _learn_and_bin(X, rows, binning)
    else:
        options, max_bin = binning.column_options, int(binning.max_bin)
        table = bin_to_continue(X, rows, earlier, options, max_bin, binning.device, binning.n_jobs)
    clean_up.callback(table.release)
    return replace(table, schema=mark_exposure(table.schema, binning.exposure))


def find_duplicates(X: Any, labels: Labels, n_jobs: int | None) -> np.ndarray | None:
    """Return holdout keys that are equal for the duplicates of a row, for an ensemble of any estimators.

    Return None if there are too few, or if X is no table that gpuboost can read. It is for the ensemble's members to
    refuse X or to warn of it, as they may read it in another way.
    """
    with suppress(TypeError, ValueError), diverting_warnings(lambda _: None):
        table = _learn_and_bin(X, labels.rows, Binning(_BINS_TO_COMPARE, None, "cpu", n_jobs))
        return table.mark_duplicates(labels._replace(values=np.asarray(labels.values, np.float64))).holdout_keys
    return None


def _learn_and_bin(X: Any, rows: WeightedRows, binning: Binning) -> BinnedTable:
    options = binning.column_options
    bin_raw = partial(bin_anew, rows=rows, max_bin=int(binning.max_bin), n_jobs=binning.n_jobs)
    if isinstance(X, Batches):
        return bin_raw(BatchedMatrix(X, *learn_batches(X, options)))
    schema, matrix = learn_table(X, options, rows.kept)
    n_rows = count_rows(X)
    return run_or_restart(binning.device, lambda: bin_raw(WholeMatrix(matrix, schema, n_rows, rows, binning.device)))
