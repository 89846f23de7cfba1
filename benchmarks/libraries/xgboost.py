"""XGBoost's histogram method, through its native interface."""

import json
from collections.abc import Callable
from functools import partial

import numpy as np
import xgboost

from benchmarks.libraries.adapter import Adapter, Features
from benchmarks.libraries.xgboost_parameters import xgboost_parameters


class XGBoost(Adapter):
    version = xgboost.__version__

    def fit(self, X: Features, y: np.ndarray) -> None:
        settings = self.settings
        matrix = xgboost.QuantileDMatrix(
            X, y, max_bin=settings.value_bins, nthread=settings.threads, enable_categorical=True
        )
        self.end_ingest()
        self.booster = xgboost.train(xgboost_parameters(settings), matrix, settings.rounds)

    def predict(self, X: Features) -> np.ndarray:
        if self.settings.device == "cuda" and isinstance(X, np.ndarray):
            import cupy

            # Given host memory, a booster on a GPU would first build a DMatrix.
            return cupy.asnumpy(self.booster.inplace_predict(cupy.asarray(X), validate_features=False))
        return self.booster.inplace_predict(X, validate_features=False)

    def explain(self, X: Features, in_pairs: bool) -> np.ndarray:
        values = self.booster.predict(xgboost.DMatrix(X), pred_contribs=not in_pairs, pred_interactions=in_pairs)
        return values[:, :-1, :-1] if in_pairs else values[:, :-1]

    def one_row_predictors(self) -> list[Callable[[np.ndarray], np.ndarray]]:
        serial = self.booster.copy()
        serial.set_param({"device": "cpu", "nthread": 1})
        return [self.predict, partial(serial.inplace_predict, validate_features=False)]

    def fitted_device(self) -> str:
        # Without a usable GPU, XGBoost warns and carries on with the CPU.
        return json.loads(self.booster.save_config())["learner"]["generic_param"]["device"]
