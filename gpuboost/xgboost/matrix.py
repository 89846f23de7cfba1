"""A table with its labels. It is binned when it is trained on."""

import os
from collections.abc import Sequence
from typing import Any, Self

import narwhals as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing

from gpuboost.data.tables.placement import on_host
from gpuboost.xgboost.parameters import refuse

_FIELDS = ("label", "weight", "base_margin")


class DMatrix:
    """XGBoost's `DMatrix`, of any table that gpuboost reads. It keeps the table itself, and no copy.

    Parameters
    ----------
    data : array, DataFrame, sparse matrix or GPU array
        An entry that a sparse matrix lacks is zero, where XGBoost takes it as missing.
    label, weight, base_margin, missing, feature_names, feature_types, group, qid, enable_categorical
        As in XGBoost.
    silent, nthread
        They change no result. The fit's own `nthread` bins the table.

    Examples
    --------
    >>> import gpuboost.xgboost as xgb
    >>> xgb.DMatrix([[1], [2], [3]], [0, 0, 1]).num_row()
    3
    """

    max_bin: int | None = None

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
        data = data if hasattr(data, "shape") else np.asarray(data, np.float64)
        frame = nw.from_native(data, eager_only=True, pass_through=True)
        is_frame = isinstance(frame, nw.DataFrame)
        if is_frame and not enable_categorical:
            for name, dtype in frame.schema.items():
                if dtype in (nw.Categorical, nw.Enum, nw.String):
                    raise ValueError(f"Column {name!r} holds categories, which need enable_categorical=True.")
        self.data = data if missing is None or np.isnan(missing) else _mark_missing(frame, missing)
        self.feature_names = list(map(str, frame.columns)) if is_frame else None
        self.feature_types: Sequence[str] | None = None
        self.label: Any = None
        self.weight: Any = None
        self.base_margin: Any = None
        self.qid: Any = None
        names = {"feature_names": feature_names, "feature_types": feature_types}
        self.set_info(label=label, weight=weight, base_margin=base_margin, group=group, qid=qid, **names, **others)

    def set_info(self, **fields: Any) -> None:
        """Set any of the constructor's arrays and names."""
        for name, value in fields.items():
            if value is None:
                continue
            if name in _FIELDS:
                values = np.asarray(on_host(value), np.float64)
                setattr(self, name, values[:, 0] if values.shape[1:] == (1,) else values)
            elif name in ("feature_names", "feature_types"):
                if len(value) != self.num_col():
                    raise ValueError(f"{name} has {len(value)} entries, but the data has {self.num_col()} columns.")
                setattr(self, name, list(value))
            elif name == "group":
                self.qid = np.repeat(np.arange(len(value)), np.asarray(on_host(value), np.int64))
            elif name == "qid":
                self.qid = np.asarray(on_host(value))
            else:
                refuse(name)

    def set_label(self, label: Any) -> None:
        self.set_info(label=label)

    def set_weight(self, weight: Any) -> None:
        self.set_info(weight=weight)

    def set_base_margin(self, margin: Any) -> None:
        self.set_info(base_margin=margin)

    def set_group(self, group: Any) -> None:
        self.set_info(group=group)

    def get_float_info(self, field: str) -> np.ndarray:
        """Empty if it was not set."""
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
        """These rows. A query keeps those of its own that are among them."""
        rows = np.asarray(rindex)
        part = object.__new__(type(self))
        vars(part).update(vars(self), weight=self.weigh_rows())
        part.data = _safe_indexing(self.data.tocsr() if issparse(self.data) else self.data, rows)
        for name in (*_FIELDS, "qid"):
            setattr(part, name, None if getattr(part, name) is None else getattr(part, name)[rows])
        return part

    def weigh_rows(self) -> np.ndarray | None:
        """A ranker's weights may be given by query."""
        if self.qid is None or self.weight is None or len(self.weight) == len(self.qid):
            return self.weight
        queries = np.cumsum(np.append(0, self.qid[1:] != self.qid[:-1]))
        if len(self.weight) != queries[-1] + 1:
            raise ValueError(f"There are {len(self.weight)} weights for {queries[-1] + 1} queries.")
        return self.weight[queries]


class QuantileDMatrix(DMatrix):
    """A `DMatrix`: every table is binned by the training table's cuts, so `ref` has nothing to add."""

    def __init__(self, data: Any, label: Any = None, *, ref: Any = None, max_bin: Any = None, **fields: Any) -> None:
        super().__init__(data, label, **fields)
        self.max_bin = max_bin


def _mark_missing(table: Any, missing: float) -> Any:
    if isinstance(table, nw.DataFrame):
        names = [name for name, dtype in table.schema.items() if dtype.is_numeric() and (table[name] == missing).any()]
        marked = [nw.when(nw.col(name) != missing).then(nw.col(name)).name.keep() for name in names]
        return table.with_columns(marked).to_native()
    if not issparse(table):
        table = on_host(table)
        return np.where(table == missing, np.nan, table)
    if missing == 0:
        return _mark_missing(table.toarray(), missing)
    marked = table.tocsr().astype(np.float64)
    marked.data[table.tocsr().data == missing] = np.nan
    return marked
