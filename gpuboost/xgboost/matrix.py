"""XGBoost's `DMatrix`: a table with its labels. The table is binned only when it is trained on."""

import copy
import os
from collections.abc import Sequence
from typing import Any, Self

import narwhals as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing

from gpuboost.data.queries import read_query_labels
from gpuboost.data.tables.cudf_frames import is_cudf_frame
from gpuboost.data.tables.placement import on_host, with_shape
from gpuboost.data.tables.sources import table_shape, unwrap
from gpuboost.data.tables.sparse import is_gpu_sparse
from gpuboost.limits import check_limit
from gpuboost.xgboost.parameters import refuse
from gpuboost.xgboost.tables import copy_table, mark_missing, rename_columns

_FIELDS = ("label", "weight", "base_margin")


class DMatrix:
    """XGBoost's `DMatrix`, of any table that gpuboost reads. It keeps a copy of the table and of each array.

    Parameters
    ----------
    data : array, DataFrame, sparse matrix or GPU array
        An entry that a sparse matrix lacks is zero, unless `missing=0`. XGBoost always takes it as missing.
    label, weight, base_margin, missing, feature_names, feature_types, group, qid, enable_categorical
        These mean what they do in XGBoost.
    silent, nthread
        These change no result. The table is binned with the `nthread` of the fit.

    Examples
    --------
    >>> import gpuboost.xgboost as xgb
    >>> xgb.DMatrix([[1], [2], [3]], [0, 0, 1]).num_row()
    3
    """

    max_bin: int | None = None
    _copies_table = True

    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        nthread: int | None = None,
        group: Any = None,
        qid: Any = None,
        enable_categorical: bool = True,
        **others: Any,
    ) -> None:
        if isinstance(data, str | os.PathLike):
            refuse("reading a DMatrix from a file", "Load the table, and pass that.")
        data = with_shape(unwrap(data))
        if not hasattr(data, "shape"):
            data = np.asarray(data, np.float64)
        if data.shape[:1] != (0,):  # a table of no rows can still be predicted
            table_shape(data)
        data = on_host(data) if is_gpu_sparse(data) else data
        frame = nw.from_native(data, eager_only=True, pass_through=True)
        is_frame = isinstance(frame, nw.DataFrame)
        if is_frame and not enable_categorical:
            for name, dtype in frame.schema.items():
                if dtype in (nw.Categorical, nw.Enum, nw.String):
                    raise ValueError(f"Column {name!r} holds categories, which need enable_categorical=True.")
        data = data if missing is None or np.isnan(missing) else mark_missing(data, missing)
        self.data = copy_table(data) if self._copies_table else data
        vars(self).update(feature_names=list(map(str, frame.columns)) if is_frame else None, feature_types=None)
        self.label: Any = None
        self.weight: Any = None
        self.base_margin: Any = None
        self.qid: Any = None
        names = {"feature_names": feature_names, "feature_types": feature_types}
        self.set_info(label=label, weight=weight, base_margin=base_margin, group=group, qid=qid, **names, **others)

    @property
    def feature_names(self) -> list[str] | None:
        return copy.copy(vars(self)["feature_names"])

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._keep_by_column("feature_names", names)
        if names is not None:
            self.data = rename_columns(self.data, list(names))

    @property
    def feature_types(self) -> list[str] | None:
        return copy.copy(vars(self)["feature_types"])

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        self._keep_by_column("feature_types", types)

    def _keep_by_column(self, name: str, entries: Sequence[str] | None) -> None:
        if entries is not None and len(entries) != self.num_col():
            raise ValueError(f"{name} has {len(entries)} entries, but the data has {self.num_col()} columns.")
        vars(self)[name] = None if entries is None else list(entries)

    def set_info(self, **fields: Any) -> None:
        """Set any of the constructor's arrays and names. An empty array removes the one that was set."""
        for name, value in fields.items():
            if value is None:
                continue
            if name in ("feature_names", "feature_types"):
                setattr(self, name, value)
            elif name in _FIELDS:
                setattr(self, name, self._read_field(name, np.asarray(on_host(value))))
            elif name in ("group", "qid"):
                self.qid = self._read_queries(name, np.asarray(on_host(value)))
            else:
                refuse(name)

    def _read_field(self, name: str, values: np.ndarray) -> np.ndarray | None:
        """Check an array's size, and return a copy. Several values for each row may be given flat, row after row."""
        n_rows = self.num_row()
        if not values.size or not n_rows:
            return None
        if name == "weight" and values.size <= n_rows:  # a ranker may have one for each query
            return np.array(values, np.float64).ravel()
        if name == "weight" or values.size % n_rows or (values.ndim != 1 and values.shape[:1] != (n_rows,)):
            raise ValueError(f"{name} has shape {values.shape}, but the data has {n_rows} rows.")
        width = values.size // n_rows
        check_limit(f"{name} has", width, "columns", "MAX_OUTPUTS")
        return np.array(values, np.float64).reshape((n_rows, width) if width > 1 else n_rows)

    def _read_queries(self, name: str, values: np.ndarray) -> np.ndarray | None:
        if not values.size:
            return None
        if name == "group":
            return read_query_labels(None, values, self.num_row())
        if values.size != self.num_row():
            raise ValueError(f"qid has shape {values.shape}, but the data has {self.num_row()} rows.")
        return values.flatten()

    def set_label(self, label: Any) -> None:
        self.set_info(label=label)

    def set_weight(self, weight: Any) -> None:
        self.set_info(weight=weight)

    def set_base_margin(self, margin: Any) -> None:
        self.set_info(base_margin=margin)

    def set_group(self, group: Any) -> None:
        self.set_info(group=group)

    def get_float_info(self, field: str) -> np.ndarray:
        """Return the labels, the weights or the margins, or an empty array if they were not set."""
        if field not in _FIELDS:
            refuse(field)
        return np.array([] if getattr(self, field) is None else getattr(self, field), np.float32)

    def get_label(self) -> np.ndarray:
        return self.get_float_info("label")

    def get_weight(self) -> np.ndarray:
        return self.get_float_info("weight")

    def get_base_margin(self) -> np.ndarray:
        return self.get_float_info("base_margin")

    def num_row(self) -> int:
        return int(self.data.shape[0])

    def num_col(self) -> int:
        return int(self.data.shape[1])

    def slice(self, rindex: Any, allow_groups: bool = False) -> Self:
        """Return a matrix of these rows. Each row stays in its query."""
        rows = np.asarray(rindex)
        part = object.__new__(type(self))
        vars(part).update(vars(self), weight=self.weigh_rows())
        table = self.data.tocsr() if issparse(self.data) else self.data
        part.data = table.iloc[rows] if is_cudf_frame(table) else _safe_indexing(table, rows)
        for name in (*_FIELDS, "qid"):
            setattr(part, name, None if getattr(part, name) is None else getattr(part, name)[rows])
        return part

    @property
    def _targets(self) -> Any:
        """The labels, or zeros if there are none, as a custom objective may do without."""
        return np.zeros(self.num_row()) if self.label is None else self.label

    def weigh_rows(self) -> np.ndarray | None:
        """Return a weight for each row, or None. A ranker's weights may have been given for each query."""
        if self.weight is None or len(self.weight) == self.num_row():
            return self.weight
        if self.qid is None:
            raise ValueError(f"There are {len(self.weight)} weights for {self.num_row()} rows.")
        queries = np.cumsum(np.append(0, self.qid[1:] != self.qid[:-1]))
        if len(self.weight) != queries[-1] + 1:
            raise ValueError(f"There are {len(self.weight)} weights for {queries[-1] + 1} queries.")
        return self.weight[queries]

    def _list_parts(self) -> list[Any]:
        """Return the table, its names and its arrays. Each setter replaces one of these, and none changes in place."""
        return list(vars(self).values())


def check_matrix(table: Any) -> None:
    if not isinstance(table, DMatrix):
        raise TypeError(f"Give gpuboost.xgboost's DMatrix, not {type(table).__module__}.{type(table).__name__}.")


def check_labelled(*tables: Any) -> None:
    for table in tables:
        check_matrix(table)
        if table.label is None:
            raise ValueError("A DMatrix that is trained on or measured needs rows, and a label for each.")


class QuantileDMatrix(DMatrix):
    """A `DMatrix` with a `max_bin`. `ref` has no effect, as every table is binned with the training table's cuts."""

    def __init__(self, data: Any, label: Any = None, *, ref: Any = None, max_bin: Any = None, **fields: Any) -> None:
        super().__init__(data, label, **fields)
        self.max_bin = max_bin


class BorrowedMatrix(DMatrix):
    """A `DMatrix` that lasts for one call. Its table cannot change in that time, so it is not copied."""

    _copies_table = False
