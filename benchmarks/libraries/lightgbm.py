"""LightGBM, plain and with quantised gradients."""

import statistics
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import lightgbm
import numpy as np

from benchmarks.libraries.adapter import Adapter, Features
from benchmarks.libraries.lightgbm_parameters import lightgbm_parameters

_LAYOUTS = ("force_row_wise", "force_col_wise")
_TRIAL_ROUNDS = 5


class LightGBM(Adapter):
    version = lightgbm.__version__
    quantised = False
    layout: str | None = None  # until `tune`, LightGBM tries both in every fit

    def tune(self, X: Features, y: np.ndarray) -> None:
        dataset = lightgbm.Dataset(X, y, params=self._parameters(None)).construct()
        self.layout = min(_LAYOUTS, key=partial(self._estimate_seconds, dataset))

    def _estimate_seconds(self, dataset: lightgbm.Dataset, layout: str) -> float:
        """Estimate a whole fit but its binning: setting the layout up, then every round."""
        marks = [perf_counter()]
        booster = lightgbm.Booster(self._parameters(layout), dataset)
        marks.append(perf_counter())
        for _ in range(_TRIAL_ROUNDS):
            booster.update()
            marks.append(perf_counter())
        set_up, *rounds = np.diff(marks).tolist()
        return set_up + self.settings.rounds * statistics.median(rounds)

    def _parameters(self, layout: str | None) -> dict[str, Any]:
        forced = {} if layout is None else {layout: True}
        return lightgbm_parameters(self.settings) | {"use_quantized_grad": self.quantised} | forced

    def fit(self, X: Features, y: np.ndarray) -> None:
        parameters = self._parameters(self.layout)
        dataset = lightgbm.Dataset(X, y, params=parameters).construct()
        self.end_ingest()
        self.booster = lightgbm.train(parameters, dataset, self.settings.rounds)

    def predict(self, X: Features) -> np.ndarray:
        return self._predict(X, self.settings.threads)

    def one_row_predictors(self) -> list[Callable[[np.ndarray], np.ndarray]]:
        return [self.predict, partial(self._predict, threads=1)]

    def _predict(self, X: Features, threads: int) -> np.ndarray:
        return np.asarray(self.booster.predict(X, num_threads=threads))


class QuantisedLightGBM(LightGBM):
    quantised = True
