"""The ways out through XGBoost's file: what `encode` gives, and the tables that XGBoost reads by itself."""

import numpy as np
import pandas as pd
import polars as pl
import xgboost
from scipy.sparse import csr_matrix

from tests.round_trip.answers import assert_close_in_float32, list_answers
from tests.round_trip.columns import KINDS
from tests.round_trip.refusals import Refusal, may_refuse
from tests.round_trip.tables import as_frame, take_rows


def _open_export(fit, is_raw=False, **options):
    """Where XGBoost would misread the raw numbers, a file is still to be had for those that `encode` gives."""
    fit.require(fit.has_trees)
    has_exposure = "exposure" in fit.case.options
    try:
        with may_refuse(fit.case):
            fit.model.export_xgboost(path := fit.folder / "model.json", as_rates=has_exposure, **options)
    except Refusal as refusal:
        if is_raw or "encoded_only=True" not in str(refusal):
            raise
        fit.model.export_xgboost(path, encoded_only=True, as_rates=has_exposure)
    return xgboost.Booster({"nthread": 1}, model_file=path)


def _find_exposures(model, X):
    """The factor from the file's rates to the model's predictions, which is 1 if the model has no exposure."""
    if (position := model._fitted.schema.exposure) is None:
        return 1
    column = X[:, position].to_numpy() if isinstance(X, pl.DataFrame) else as_frame(X).iloc[:, position].to_numpy()
    return column[:, None] if model._fitted.objective.n_scores > 1 else column


def _assert_predicts(booster, X, answers, model, has_matrix=True):
    expected = answers.get("predict_proba", answers["predict"])
    expected = expected[:, 1] if model._ensemble.link == "logistic" else expected
    exposures = _find_exposures(model, X)
    assert_close_in_float32(booster.inplace_predict(X) * exposures, expected, model)
    if has_matrix:
        names = {"feature_names": booster.feature_names, "feature_types": booster.feature_types}
        matrix = xgboost.DMatrix(X, nthread=1, enable_categorical=True, **{} if hasattr(X, "columns") else names)
        assert_close_in_float32(booster.predict(matrix) * exposures, expected, model)


def check_xgboost(fit):
    booster = _open_export(fit)
    for X, answers in fit.samples:
        _assert_predicts(booster, fit.model.encode(X), answers, fit.model)


def check_xgboost_margins_and_rounds(fit):
    fit.require(hasattr(fit.model, "first_rounds"))
    booster, model, draws = _open_export(fit), fit.model, fit.case.draws("margins")
    X, answers = fit.samples[-1]
    margins, n_first = draws.permutation(answers["predict_raw"]) / 2, int(draws.integers(model.n_estimators_)) + 1
    assert booster.num_boosted_rounds() == model.n_estimators_
    if "exposure" in fit.case.options:  # its log is the only margin that such a model takes
        X = take_rows(X, np.flatnonzero(_find_exposures(model, X)))
        given = {"base_margin": np.log(_find_exposures(model, X)) + np.zeros_like(model.predict_raw(X))}
        with_margins = (model.predict_raw(X), given)
    else:
        given, with_margins = {}, (model.predict_raw(X, base_margin=margins), {"base_margin": margins})
    for expected, options in [
        with_margins,
        (model.first_rounds(n_first).predict_raw(X), {"iteration_range": (0, n_first), **given}),
    ]:
        actual = booster.inplace_predict(model.encode(X), predict_type="margin", **options)
        assert_close_in_float32(actual, expected, model)


def check_xgboost_on_numbers(fit):
    """The raw array, sparse matrix or frame of numbers."""
    table = fit.case.table
    fit.require(fit.has_trees and all(KINDS[name].is_number for name in table.kinds))
    fit.require(fit.model.encode(table.training).shape == table.training.shape)  # no column was generated
    # If the file names categories, XGBoost wants a category dtype for them in any frame.
    booster = _open_export(fit, is_raw=True, category_names=table.form != "frame")
    for X, _ in fit.samples:
        if table.form == "sparse":
            X = csr_matrix(X, copy=True)  # XGBoost predicts from no other format
            X.data = _shorten(X.data)
        else:
            X = X.apply(_shorten) if table.form == "frame" else _shorten(X)
        is_finite = not np.isinf(as_frame(X).to_numpy(float)).any()  # a DMatrix refuses infinity, whatever the model
        _assert_predicts(booster, X, list_answers(fit.model, X), fit.model, has_matrix=is_finite)


def check_xgboost_on_categories(fit):
    """A frame whose categorical columns have category dtypes of their own, which XGBoost recodes by name.

    XGBoost raises an error for a name that the file does not list, so it is given a gap, and `predict` the name.
    """
    table = fit.case.table
    fit.require(fit.has_trees and table.form == "frame" and fit.is_categorical.any())
    booster, draws = _open_export(fit), fit.case.draws("categories")
    categories = booster.get_categories(export_to_arrow=True)
    fit.require(not categories.empty())
    listed = {name: names for name, names in categories.to_arrow() if names is not None}
    X = table.training.iloc[draws.permutation(table.n_rows)[: draws.pick(5, table.n_rows)]].copy()
    # XGBoost 3.2 cuts the names of a pandas frame that go beyond ASCII, and Polars has no categories of integers.
    is_polars = all(names.type == "string" for names in listed.values()) and draws.chance(0.6)
    if not is_polars:
        for name in listed:
            X[name] = X[name].where([str(each).isascii() for each in X[name]])
    frame = pd.DataFrame(fit.model.encode(X), X.index, booster.feature_names)
    for name, names in listed.items():
        known = pd.Index(names.to_numpy(zero_copy_only=False)).unique()
        column = X[name].astype("Int8") if X[name].dtype.kind == "b" else X[name]
        if listed[name].type == "string":  # the file has one spelling of those that the fit has joined
            spellings = {each.casefold(): each for each in known}
            is_joined = ~column.isin(known) & frame[name].notna()
            column = column.astype(object).mask(is_joined, column.astype(str).str.casefold().map(spellings))
        known = known[known.isin(column.dropna())]
        fit.require(len(known))  # XGBoost takes no column of no categories
        values = column.astype(object).where(column.isin(known))
        frame[name] = pd.Categorical(values, known[draws.permutation(len(known))])
    if is_polars:
        enums = {name: pl.Enum(frame[name].cat.categories.tolist()) for name in listed}
        frame = pl.from_pandas(frame.astype(dict.fromkeys(listed, "string"))).cast(enums)
    _assert_predicts(booster, frame, list_answers(fit.model, X), fit.model)


def _shorten(values):
    """XGBoost reads float32, so no file can serve every double. Decimals of six digits stay, and others are rounded."""
    if values.dtype != np.float64:
        return values
    decimals = np.reshape([float(f"{each:.6g}") for each in np.ravel(values)], values.shape)
    return np.where(values == decimals, values, values.astype(np.float32))
