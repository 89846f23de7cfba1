"""The way out through ONNX: the same labels, and values to float32's rounding, for every row that `predict` takes."""

import numpy as np
import onnxruntime
import pandas as pd
from numpy.testing import assert_array_equal

from tests.round_trip.answers import assert_close_in_float32
from tests.round_trip.refusals import may_refuse
from tests.round_trip.tables import as_frame

_UNSEEN_INTEGER = -(2**62)


def check_onnx(fit):
    fit.require(fit.has_trees)
    with may_refuse(fit.case):
        fit.model.export_onnx(path := fit.folder / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    for X, answers in fit.samples:
        feed, rows = _make_feed(session, fit, X)
        served = dict(zip((each.name for each in session.get_outputs()), session.run(None, feed), strict=True))
        if "predict_proba" not in answers:
            assert_close_in_float32(served["prediction"][rows], answers["predict"][rows], fit.model)
            continue
        probabilities = np.hstack([values for name, values in served.items() if name.startswith("probabilities")])
        assert_close_in_float32(probabilities[rows], answers["predict_proba"][rows], fit.model)
        labels = np.column_stack([values for name, values in served.items() if name.startswith("label")])
        assert_array_equal(labels[rows], answers["predict"].reshape(labels.shape)[rows], "The labels differ.")


def _make_feed(session, fit, X):
    """The inputs as docs/saving.md describes them, and which rows they can hold: an int64 has no way to be missing."""
    frame, rows = as_frame(X), np.ones(X.shape[0], bool)
    if fit.case.table.form != "frame":
        return {"X": frame.to_numpy(np.float64)}, rows
    feed, is_categorical = {}, fit.is_categorical
    for each in session.get_inputs():
        column = frame[each.name]
        if each.type == "tensor(string)":
            feed[each.name] = column.astype(object).fillna("").to_numpy(object)
        elif each.type == "tensor(int64)":
            feed[each.name] = column.astype("Int64").fillna(_UNSEEN_INTEGER).to_numpy(np.int64)
            rows &= column.notna().to_numpy() | is_categorical[frame.columns.get_loc(each.name)]
        else:
            feed[each.name] = _as_doubles(column)
    return feed, rows


def _as_doubles(column):
    column = pd.to_datetime(column) if column.dtype == "str" else column
    column = column - pd.Timestamp(0, tz=column.dt.tz).as_unit("s") if column.dtype.kind == "M" else column
    return (column / pd.Timedelta(1, "s") if column.dtype.kind == "m" else column).astype(np.float64).to_numpy()
