"""Opening a saved model."""

import os
from typing import Any

from gpuboost.estimators.base import naming_the_source, restore_model
from gpuboost.files import FilePath
from gpuboost.io import container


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
