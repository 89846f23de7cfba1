"""`Dataset`, a table binned once for many fits, and reading an X that may be one."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuboost.backends.choice import DeviceChoice, list_remaining, run_or_restart
from gpuboost.backends.protocol import FeatureCuts
from gpuboost.collective import ALONE
from gpuboost.data.binning.batches import Batches
from gpuboost.data.binning.binned_table import BinnedTable, bin_in_batches, bin_learned, bin_on_cuts
from gpuboost.data.binning.recalling import recall_categories
from gpuboost.data.labels import Inputs, Labels, TargetReader, WeightedRows, read_labels, read_weighted_rows
from gpuboost.data.schema import Schema
from gpuboost.data.tables.batch_schema import merge_surveys, survey_batch
from gpuboost.data.tables.names import categorical_mask
from gpuboost.data.tables.placement import host_matrix, is_on_gpu, on_host, with_shape
from gpuboost.data.tables.reading import count_rows, learn_table
from gpuboost.data.tables.sources import open_once
from gpuboost.data.tables.sparse import is_any_sparse
from gpuboost.limits import check_sizes
from gpuboost.parameters.ranges import check_parameters
from gpuboost.parameters.shared import SHARED_PARAMETERS

# A pickle's keys, by the field of BinnedTable that each holds.
_PICKLED_AS = {
    "schema": "_schema",
    "cuts": "_cuts",
    "bins": "_bins",
    "rows": "_rows",
    "device": "device",
    "came_from_gpu": "_came_from_gpu",
    "is_large": "_is_large",
}


def read_batch(X: Any) -> Any:
    """On the host, or None if it has no rows."""
    if is_any_sparse(X):
        raise TypeError("A batch or partition of X cannot be sparse. Pass one sparse matrix to fit.")
    X = with_shape(X)
    if (X.shape[0] if hasattr(X, "shape") else len(X)) == 0:
        return None
    return host_matrix(X, None) if is_on_gpu(X) else X


def _read_pairs(make_iterator: Callable[[], Iterable[tuple[Any, Any]]]) -> Iterator[tuple[Any, Any]]:
    for pair in make_iterator():
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"make_iterator must yield (X, y) pairs, not a {type(pair).__name__}.")
        if (X := read_batch(pair[0])) is not None:
            yield X, pair[1]


def _read_again(
    make_iterator: Callable[[], Iterable[tuple[Any, Any]]], first_y: np.ndarray
) -> Iterator[tuple[Any, None]]:
    """y is kept from the first pass and the bins from a later one, so the rows must come in the same order."""
    start = 0
    for X, y in _read_pairs(make_iterator):
        y = np.asarray(on_host(y), first_y.dtype if first_y.dtype == object else None)
        expected = first_y[start : start + len(y)]
        if len(expected) == len(y) and not _are_equal(y, expected):
            raise ValueError(
                f"make_iterator gave another y for the rows from {start:,} on when it was called again. Each call "
                "must yield the same rows in the same order: turn shuffling off."
            )
        start += len(y)
        yield X, None


def _are_equal(values: np.ndarray, others: np.ndarray) -> bool:
    if values.shape != others.shape:
        return False
    if values.dtype == object:  # as text, since a missing value is not equal to itself
        return all(
            value is other or repr(value) == repr(other) for value, other in zip(values.flat, others.flat, strict=True)
        )
    return bool(((values == others) | ((values != values) & (others != others))).all())


class Dataset:
    """A table, binned once, that `fit` takes in place of X.

    It holds one byte a cell (two if a column has over 256 bins) on its device, and not the table itself. It
    learns nothing from a target, so it serves any y: `model.fit(Dataset(X), y)` equals `model.fit(X, y)`.

    Parameters
    ----------
    X : array, DataFrame, sparse matrix or CuPy array of shape (n_rows, n_columns)
    sample_weight : array of shape (n_rows,), optional
        Bins hold about equal weight, and rows of weight zero are dropped. A fit that is given no weights of its
        own uses these.
    max_bin : int, default=256
        The most bins for a column's values. An estimator must have the same `max_bin`.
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
        table = _bin_anew(
            X, read_weighted_rows(sample_weight, n_rows), Binning(max_bin, categorical_features, device, n_jobs)
        )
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

        `make_iterator()` is called three to five times, and each time must yield the same (X, y) pairs in the same
        order. Only the bins and y are kept, on the host: `model.fit(dataset)` trains on them, on any device. The
        other parameters are those of `Dataset`.
        """
        check_parameters(locals(), SHARED_PARAMETERS)
        if not callable(make_iterator):
            raise TypeError("make_iterator must be a function that returns an iterator, as the batches are read again.")
        survey = None
        targets = []
        for X, y in _read_pairs(make_iterator):
            check_sizes("y", y)
            survey = survey_batch(X, None, categorical_features, survey)
            targets.append(np.array(on_host(y)))
            if targets[-1].shape[:1] != (n_rows := count_rows(X),):
                raise ValueError(f"A batch has {n_rows} rows of X, but a y of shape {targets[-1].shape}.")
        if survey is None:
            raise ValueError("make_iterator gave no rows.")
        if len({each.dtype.kind in "SU" for each in targets}) > 1:  # numpy would turn numbers into text
            targets = [each.astype(object) for each in targets]
        y = np.concatenate(targets)
        targets = []
        batches = Batches(partial(_read_again, make_iterator, y), len(y), ALONE)
        table = bin_in_batches(batches, merge_surveys([survey]), None, int(max_bin), n_jobs)
        dataset = cls.__new__(cls)._hold(table, len(y), max_bin)
        dataset.y = y
        return dataset

    def __getstate__(self) -> dict[str, Any]:
        table = self._table.on_host()
        own = {name: value for name, value in vars(self).items() if name != "_table"}
        return own | {key: getattr(table, field) for field, key in _PICKLED_AS.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._table = BinnedTable(**{field: state.pop(key) for field, key in _PICKLED_AS.items()})
        self.__dict__.update(state, device=self._table.device)

    def __repr__(self) -> str:
        return f"<gpuboost.Dataset: {self.shape[0]:,} rows x {self.shape[1]:,} columns on {self.device}>"


def as_dataset(table: BinnedTable, n_rows: int, max_bin: int) -> Dataset:
    """For another fit of a table that is binned already."""
    return Dataset.__new__(Dataset)._hold(table, n_rows, max_bin)


class Binning(NamedTuple):
    """An estimator's parameters of these names."""

    max_bin: int
    categorical_features: Any
    device: DeviceChoice
    n_jobs: int | None
    monotone_constraints: Any = None
    calendar_parts: bool = True


class EarlierFit(Protocol):
    @property
    def schema(self) -> Schema: ...

    @property
    def cuts(self) -> list[FeatureCuts]: ...


def read_training_labels(
    inputs: Inputs, read_target: TargetReader, binning: Binning, classes: list[np.ndarray] | None
) -> Labels:
    """X may be a Dataset, whose y and weights serve unless others are given."""
    if not isinstance(dataset := inputs.X, Dataset):
        return read_labels(inputs, count_rows(inputs.X), read_target, classes)
    if dataset.max_bin != binning.max_bin:
        raise ValueError(f"max_bin is {binning.max_bin}, but the Dataset was binned with max_bin={dataset.max_bin}.")
    check_categories(binning.categorical_features, dataset._table.schema, "the Dataset")
    if dataset._table.schema.derived and not binning.calendar_parts:
        raise ValueError("calendar_parts is False, but a Dataset holds those of its dates. Pass the table.")
    n_rows = dataset.shape[0]
    rows = dataset._table.rows
    inputs = inputs._replace(y=dataset.y) if inputs.y is None else inputs
    if inputs.sample_weight is not None:
        labels = read_labels(inputs, n_rows, read_target, classes)
        if rows.kept is not None and (absent := np.setdiff1d(labels.given_rows, rows.kept)).size:
            raise ValueError(
                f"sample_weight is positive at row {absent[0]}, which the Dataset dropped for its weight of zero. "
                "Make the Dataset without weights."
            )
        return labels
    return read_labels(inputs, n_rows, read_target, classes, rows)


def check_categories(categorical_features: Any, schema: Schema, owner: str) -> None:
    is_named = np.array(categorical_mask(categorical_features, schema.names, schema.n_columns))
    if (is_named & ~schema.is_categorical[: schema.n_columns]).any():
        raise ValueError(f"categorical_features names columns that {owner} binned as numbers. Give it to both.")


def bin_for_fit(
    X: Any, rows: WeightedRows, binning: Binning, earlier: EarlierFit | None, clean_up: ExitStack
) -> BinnedTable:
    """On the bins of an earlier fit, if one is given. `clean_up` frees the bins, unless they are a Dataset's."""
    if isinstance(X, Dataset):
        if earlier is not None and not X._table.has_bins_of(earlier.schema, earlier.cuts):
            raise ValueError("warm_start needs the bins of the first fit, but this Dataset has others. Pass the table.")
        # A GPU that the fit has left out may have no room even to pick some rows from the bins.
        is_left_out = not isinstance(binning.device, str) and X.device not in list_remaining(binning.device)
        return X._table.on_host() if is_left_out else X._table
    if earlier is None:
        table = _bin_anew(X, rows, binning)
    else:
        X = open_once(X)
        parts = [(X, rows.kept)]
        schema, cuts = recall_categories(parts, rows.weights, ALONE, earlier.schema, earlier.cuts, int(binning.max_bin))
        table = bin_on_cuts(X, rows, schema, cuts, binning.device, binning.n_jobs, is_continued=True)
    clean_up.callback(table.release)
    return table


def _bin_anew(X: Any, rows: WeightedRows, binning: Binning) -> BinnedTable:
    schema, matrix = learn_table(
        X, binning.categorical_features, rows.kept, binning.monotone_constraints, binning.calendar_parts
    )
    arguments = schema, matrix, count_rows(X), rows, int(binning.max_bin), binning.device, binning.n_jobs
    return run_or_restart(binning.device, partial(bin_learned, *arguments))
