"""CatBoost, with the symmetric trees that it is built for."""

import catboost
import numpy as np
import pandas as pd

from benchmarks.device import to_host
from benchmarks.libraries.adapter import Adapter, Features

LOSSES = {"regression": "RMSE", "binary": "Logloss", "multiclass": "MultiClass"}
TASK_TYPES = {"cpu": "CPU", "cuda": "GPU"}


class CatBoost(Adapter):
    version = catboost.__version__

    def fit(self, X: Features, y: np.ndarray) -> None:
        settings = self.settings
        parameters = {
            "loss_function": LOSSES[settings.task],
            "iterations": settings.rounds,
            "learning_rate": settings.learning_rate,
            "depth": settings.depth,
            "border_count": settings.value_bins - 1,
            "l2_leaf_reg": settings.reg_lambda,
            "boosting_type": "Plain",
            "bootstrap_type": "No",
            "random_strength": 0.0,
            "leaf_estimation_method": "Newton",
            "leaf_estimation_iterations": 1,
            "boost_from_average": settings.task != "multiclass",
            # No other library spends time on combinations of categorical columns.
            "max_ctr_complexity": 1,
            "task_type": TASK_TYPES[settings.device],
            "devices": "0",
            "thread_count": settings.threads,
            "random_seed": settings.seed,
            "logging_level": "Silent",
            "allow_writing_files": False,
        }
        X = to_host(X)  # CatBoost reads host memory only.
        categorical = list(X.select_dtypes("category")) if isinstance(X, pd.DataFrame) else None
        pool = catboost.Pool(X, y, cat_features=categorical, thread_count=settings.threads)
        self.end_ingest()
        self.model = catboost.CatBoost(parameters).fit(pool)

    def predict(self, X: Features) -> np.ndarray:
        kind = "RawFormulaVal" if self.settings.task == "regression" else "Probability"
        return self.model.predict(X, prediction_type=kind, thread_count=self.settings.threads)
