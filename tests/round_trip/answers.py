"""All that a model can say of some rows, and comparing that."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpuboost import BaggingClassifier
from gpuboost.data.tables.placement import on_host
from tests.models import assert_same_bits

_METHODS = ("predict", "predict_proba", "decision_function", "predict_raw", "predict_time")


def list_answers(model, X, **margins):
    """By name, arrays whose first axis is the rows."""
    names = [name for name in _METHODS if hasattr(model, name)]
    if isinstance(model, BaggingClassifier) and any(len(each.classes_) < model.n_classes_ for each in model):
        names = ["predict", "predict_proba"]  # a member has no score for a class that it never drew
    answers = {name: getattr(model, name)(X, **margins) for name in names}
    if isinstance(answers.get("predict_proba"), list):
        answers["predict_proba"] = np.hstack(list(map(on_host, answers["predict_proba"])))
    if getattr(model, "coverage", None):
        answers["predict_interval"] = model.predict_interval(X)
    if getattr(model, "objective", None) == "normal":
        answers["return_std"] = model.predict(X, return_std=True, **margins)[1]
    if hasattr(model, "predict_survival"):
        answers["predict_survival"] = model.predict_survival(X, [1, 7.5, 30], **margins)
    return {name: on_host(values) for name, values in answers.items()}


def assert_same_answers(actual, expected, rows=slice(None), tolerance=0):
    assert actual.keys() == expected.keys()
    for name, values in actual.items():
        try:
            if values.dtype == object:
                assert_array_equal(values, expected[name][rows], strict=True)
            elif tolerance and values.dtype.kind == "f":
                size = np.abs(expected[name]).max()
                assert_allclose(values, expected[name][rows], rtol=tolerance, atol=tolerance * size, strict=True)
            else:
                assert_same_bits(values, expected[name][rows])
        except AssertionError as error:
            error.add_note(f"In {name}, for the rows {rows}.")
            raise


def assert_answers_alike(model, samples):
    for X, expected in samples:
        assert_same_answers(list_answers(model, X), expected)


def find_raw_scores(answers):
    """What the trees' leaves add up to, as [row][score]."""
    name = next(name for name in ("predict_raw", "decision_function", "predict_proba", "predict") if name in answers)
    return answers[name].reshape(len(answers[name]), -1)


def bound_sums(model):
    """No partial sum of a row's leaves is larger, so rounding is measured against this."""
    ensemble = model._ensemble
    sizes = np.abs(ensemble.forest.values).max(axis=1) * ~ensemble.is_split
    return np.abs(ensemble.forest.base_scores).max() + np.maximum.reduceat(sizes, ensemble.roots).sum()


def assert_close_in_float32(actual, expected, model):
    """To the rounding of a sum of leaves in float32. No link is steeper than 1 or its own value, whichever is more."""
    ensemble = model._ensemble
    steps = (4 + len(ensemble.roots)) * np.finfo(np.float32).eps  # each addition rounds, and all may do so one way
    if ensemble.link in ("identity", "sorted", "first"):
        relative, absolute = 0, steps * bound_sums(model)
    else:
        relative = absolute = steps * (1 + bound_sums(model))
    assert_allclose(np.reshape(actual, expected.shape), expected, rtol=relative, atol=absolute, equal_nan=False)
