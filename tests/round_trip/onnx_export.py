"""The way out through ONNX: the same labels, and values to the last few bits, for every row that `predict` takes."""

import numpy as np
import onnxruntime
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal

from tests.round_trip.answers import list_answers
from tests.round_trip.columns import KINDS
from tests.round_trip.refusals import may_refuse
from tests.round_trip.tables import as_frame

_MISSING_INTEGER = np.iinfo(np.int64).min


def check_onnx(fit):
    fit.require(fit.has_trees)
    with may_refuse(fit.case):
        fit.model.export_onnx(path := fit.folder / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # only errors
    session = onnxruntime.InferenceSession(path, options)
    for X, answers in fit.samples:
        if isinstance(X, pd.DataFrame):
            # The graph takes times as seconds in a double, which cannot hold a date's nanoseconds.
            X = X.apply(lambda column: column.dt.as_unit("us") if column.dtype.kind == "M" else column)
            answers = list_answers(fit.model, X)
        feed = {each.name: _make_input(each, X) for each in session.get_inputs() if each.name != "base_margin"}
        if "base_margin" in fit.case.arguments:
            feed["base_margin"] = fit.case.draws("margins").permutation(answers["predict_raw"]) / 2
            answers = list_answers(fit.model, X, base_margin=feed["base_margin"])
        served = dict(zip((each.name for each in session.get_outputs()), session.run(None, feed), strict=True))
        values = np.hstack([each for name, each in served.items() if not name.startswith("label")])
        expected = answers.get("predict_proba", answers["predict"])
        floor = 1e-15 if fit.model._ensemble.link == "expm1" else 0  # subtracting 1 leaves few digits of a small value
        assert_allclose(values, expected, rtol=1e-13, atol=floor, equal_nan=False, strict=True)
        if "predict_proba" in answers:
            labels = np.column_stack([each for name, each in served.items() if name.startswith("label")])
            assert_array_equal(labels, answers["predict"].reshape(labels.shape), "The labels differ.")


def _make_input(wanted, X):
    """As docs/saving.md describes it."""
    if not isinstance(X, pd.DataFrame):
        return as_frame(X).to_numpy(np.float64)
    column = X[wanted.name]
    if wanted.type == "tensor(string)":
        is_free_text = wanted.name.startswith(("reviews", "sentences"))  # any other text might have known terms
        return column.astype(object).fillna("" if is_free_text else "<missing>").to_numpy(object)
    if wanted.type == "tensor(int64)":
        return np.array([_MISSING_INTEGER if pd.isna(each) else int(each) for each in column], np.int64)
    return _as_doubles(column)


def _as_doubles(column):
    if column.dtype in ("str", object):
        # A column of names may have drawn only "707" and "NA". It is then numbers, among which a name is missing.
        clean = KINDS[column.name.rpartition(" ")[0]].clean
        column = clean(column) if clean else pd.to_numeric(column, errors="coerce")
    column = column - pd.Timestamp(0, tz=column.dt.tz).as_unit("s") if column.dtype.kind == "M" else column
    return (column / pd.Timedelta(1, "s") if column.dtype.kind == "m" else column).astype(np.float64).to_numpy()
