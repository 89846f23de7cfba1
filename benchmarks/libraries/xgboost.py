"""XGBoost's histogram method, through its native interface."""

import json
from collections.abc import Callable
from functools import partial

import numpy as np
import xgboost

from benchmarks.libraries.adapter import Adapter, Features

OBJECTIVES = {"regression": "reg:squarederror", "binary": "binary:logistic", "multiclass": "multi:softprob"}


class XGBoost(Adapter):
    version = xgboost.__version__

    def fit(self, X: Features, y: np.ndarray) -> None:
        settings = self.settings
        parameters = {
            "objective": OBJECTIVES[settings.task],
            "num_class": settings.classes,
            "tree_method": "hist",
            "grow_policy": "lossguide" if settings.max_leaves else "depthwise",
            "max_leaves": settings.max_leaves,
            "learning_rate": settings.learning_rate,
            "max_depth": settings.depth,
            "max_bin": settings.value_bins,
            "min_child_weight": settings.min_child_weight,
            "reg_lambda": settings.reg_lambda,
            "reg_alpha": 0.0,
            "gamma": 0.0,
            "max_delta_step": 0.0,
            "subsample": 1.0,
            "colsample_bytree": 1.0,
            "device": settings.device,
            "nthread": settings.threads,
            "seed": settings.seed,
        }
        matrix = xgboost.QuantileDMatrix(
            X, y, max_bin=settings.value_bins, nthread=settings.threads, enable_categorical=True
        )
        self.booster = xgboost.train(parameters, matrix, settings.rounds)

    def predict(self, X: Features) -> np.ndarray:
        if self.settings.device == "cuda" and isinstance(X, np.ndarray):
            import cupy

            # Given host memory, a booster on a GPU would first build a DMatrix.
            return cupy.asnumpy(self.booster.inplace_predict(cupy.asarray(X), validate_features=False))
        return self.booster.inplace_predict(X, validate_features=False)

    def one_row_predictors(self) -> list[Callable[[np.ndarray], np.ndarray]]:
        serial = self.booster.copy()
        serial.set_param({"device": "cpu", "nthread": 1})
        return [self.predict, partial(serial.inplace_predict, validate_features=False)]

    def fitted_device(self) -> str:
        # Without a usable GPU, XGBoost warns and carries on with the CPU.
        return json.loads(self.booster.save_config())["learner"]["generic_param"]["device"]
