"""Opening a saved model."""

import os
from typing import Any

from gpuboost.estimators.base import SAVEABLE_KINDS, naming_the_source
from gpuboost.io import container
from gpuboost.io.files import FilePath
from gpuboost.io.migrations import migrate


def load(path: FilePath) -> Any:
    """Open a file that a model's `save` wrote, in this or any earlier release. No code in it is run.

    Parameters
    ----------
    path : str or path
        A file that is cut short, corrupt, or of a newer format raises a `ValueError`.

    Examples
    --------
    >>> import gpuboost
    >>> gpuboost.DecisionTreeRegressor().fit([[1], [2]], [10, 20]).save("tree.gpuboost")
    >>> gpuboost.load("tree.gpuboost").predict([[2]])
    array([20.])
    """
    with naming_the_source(repr(os.fspath(path))):
        return restore_model(*container.read(path))


def restore_model(version: int, state: dict[str, Any]) -> Any:
    migrate(version, state["parameters"], state["fitted"])
    return _build(state)._restore(state["fitted"])


def _build(state: dict[str, Any]) -> Any:
    parameters = dict(state["parameters"])
    if parameters.get("estimator") is not None:
        parameters["estimator"] = _build(parameters["estimator"])
    return SAVEABLE_KINDS[state["kind"]](**parameters)
