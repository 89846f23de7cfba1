"""What the benchmark asks of a library."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import device
from benchmarks.settings import Settings

# A numpy array, a CuPy array or a pandas DataFrame.
Features = Any


class Adapter(ABC):
    version: str
    ingest_end: float | None = None  # by `time.perf_counter`, in the last fit

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @staticmethod
    def as_input(X: Features) -> Features:
        """Return a table in the form that the library's users keep it in. This conversion is not timed."""
        return X

    def tune(self, X: Features, y: np.ndarray) -> None:  # noqa: B027
        """Make, untimed, the choices that a user would settle once for this data. `fit` must reuse none of the work."""

    @abstractmethod
    def fit(self, X: Features, y: np.ndarray) -> None:
        """Do all the work from raw features to a model, binning included."""

    def end_ingest(self) -> None:
        """Note, within `fit`, that the library has built its own form of the table and the rounds come next."""
        if self.settings.device == "cuda":
            device.wait()
        self.ingest_end = time.perf_counter()

    @abstractmethod
    def predict(self, X: Features) -> np.ndarray:
        """Return values, or probabilities: of the second class if 1-D, of each class if 2-D."""

    def explain(self, X: Features, in_pairs: bool) -> np.ndarray:
        """Return a regressor's SHAP values, or its interaction values, in host memory and without the bias."""
        raise NotImplementedError(f"The benchmark does not time {type(self).__name__}'s SHAP values.")

    def one_row_predictors(self) -> list[Callable[[np.ndarray], np.ndarray]]:
        """Return the ways to predict a single row. The fastest counts."""
        return [self.predict]

    def fitted_device(self) -> str:
        """Return where the fit ran. Override this for a library that can choose for itself."""
        return self.settings.device
