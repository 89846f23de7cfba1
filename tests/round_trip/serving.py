"""The ways out that stay within gpuboost: files, pickles, other forms of the same rows, and SHAP values."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
from numpy.testing import assert_allclose

import gpuboost
from gpuboost.data.schema import FEW_CATEGORIES
from tests.round_trip.answers import (
    assert_answers_alike,
    assert_same_answers,
    bound_sums,
    find_raw_scores,
    list_answers,
)
from tests.round_trip.columns import KINDS
from tests.round_trip.tables import take_rows

_N_SINGLE_ROWS = 3
_N_MANY_ROWS = 1100  # from 1,024 rows, the CPU walks the trees in another way


def check_file(fit):
    fit.require(fit.is_saveable)
    fit.model.save(path := fit.folder / "model.gpuboost")
    loaded = gpuboost.load(path)
    assert type(loaded) is type(fit.model)
    assert_answers_alike(loaded, fit.samples)
    loaded.save(again := fit.folder / "again.gpuboost")
    assert again.read_bytes() == path.read_bytes(), "A loaded model saves as another file."


def check_pickle(fit):
    assert_answers_alike(pickle.loads(pickle.dumps(fit.model)), fit.samples)


def check_ids_stay_behind(fit):
    table = fit.case.table
    columns = [table.training[name] for name, kind in zip(table.names, table.kinds, strict=True) if KINDS[kind].is_id]
    is_kept = np.asarray(fit.case.arguments.get("sample_weight", np.ones(table.n_rows))) > 0
    columns = [column for column in columns if column[is_kept].nunique() > FEW_CATEGORIES]  # as docs/saving.md says
    fit.require(columns)
    contents = {"pickle": pickle.dumps(fit.model)}
    if fit.is_saveable:
        fit.model.save(path := fit.folder / "model.gpuboost")
        contents["file"] = path.read_bytes()
    ids = [value for column in columns for value in column.dropna().drop_duplicates(keep=False)]
    for name, content in contents.items():
        held = [each for each in ids if each.encode() in content or each.encode("utf-32-le") in content]
        assert not held, f"The {name} holds {len(held)} of the {len(ids)} ids that only one row had, such as {held[0]}."


def _check_forms(fit, purpose, list_forms):
    """`list_forms` is given a table and a row, and yields slices of rows with those rows in another form."""
    # scikit-learn's own estimators multiply matrices, whose last bits depend on the number of rows.
    inner = getattr(fit.model, "final_estimator_", getattr(fit.model, "scikit_learn_", fit.model))
    tolerance = 1e-9 if type(inner).__module__.startswith("sklearn") else 0
    for X, expected in fit.samples:
        for rows, form in list_forms(X, fit.case.draws(purpose).integers(X.shape[0], size=_N_SINGLE_ROWS).tolist()):
            assert_same_answers(list_answers(fit.model, form), expected, rows, tolerance)


def check_one_row(fit):
    def list_forms(X, chosen):
        yield from (([row], take_rows(X, [row])) for row in chosen)
        many = np.resize(np.arange(X.shape[0]), _N_MANY_ROWS)
        yield many, take_rows(X, many)
        if isinstance(X, pd.DataFrame) and fit.is_saveable:
            # pandas gives a row of numbers one dtype, which would round the large integers.
            yield chosen[:1], (X.astype(object) if "large integers" in fit.case.table.kinds else X).iloc[chosen[0]]

    _check_forms(fit, "one row", list_forms)


def check_dicts(fit):
    def list_forms(X, chosen):
        records = [dict(zip(X, row, strict=True)) for row in zip(*(_as_python(X[name]) for name in X), strict=True)]
        yield slice(None), records
        yield from (([row], records[row]) for row in chosen)
        yield chosen, X.iloc[chosen].to_dict("records")

    fit.require(fit.case.table.form == "frame" and fit.is_saveable)
    _check_forms(fit, "dicts", list_forms)


def _as_python(column):
    """As a request would hold them: None for a gap, and a float32 category by its shortest digits."""
    has_short_digits = column.dtype == "category" and column.cat.categories.dtype == np.float32
    values = [float(str(np.float32(each))) for each in column] if has_short_digits else column.tolist()
    return [None if pd.isna(each) else each for each in values]


def check_polars(fit):
    def list_forms(X, chosen):
        frame = pl.from_pandas(X)
        yield slice(None), frame
        yield chosen, frame[chosen]
        yield chosen[:1], frame[chosen[:1]].select(frame.columns[::-1])

    fit.require(fit.case.table.form == "frame")
    _check_forms(fit, "Polars", list_forms)


def check_shap_sums(fit):
    fit.require(fit.has_trees)
    model, tolerance = fit.model, 1e-10 * bound_sums(fit.model)
    for X, answers in fit.samples:
        expected = find_raw_scores(answers)
        sums = model.shap_values(X).sum(axis=1) + model.expected_value_
        assert_allclose(sums.reshape(expected.shape), expected, rtol=0, atol=tolerance, equal_nan=False)
        few = take_rows(X, slice(4))
        pairs = model.shap_interaction_values(few)
        assert_allclose(pairs.sum(axis=2), model.shap_values(few), rtol=0, atol=tolerance, equal_nan=False)
