"""bonsai-gbt's depth-wise and leaf-wise growers."""

import bonsai
import numpy as np
import pandas as pd

from benchmarks.libraries.adapter import Adapter, Features

OBJECTIVES = {"regression": "mse", "binary": "logloss", "multiclass": "softmax"}
GROWER_PREFIXES = {"cpu": "", "cuda": "cuda_"}
_NO_DEPTH_LIMIT = 255  # it has no value that means no limit


class Bonsai(Adapter):
    version = bonsai.__version__

    def fit(self, X: Features, y: np.ndarray) -> None:
        settings = self.settings.for_softmax_hessian(1)
        grower = "leafwise" if settings.max_leaves else "depthwise"
        parameters = {
            "dispatch.objective_name": OBJECTIVES[settings.task],
            "dispatch.grower_name": GROWER_PREFIXES[settings.device] + grower,
            "dispatch.sampler_name": "all_rows",
            "booster.n_iters": settings.rounds,
            "booster.learning_rate": settings.learning_rate,
            "booster.early_stopping_rounds": 0,
            "booster.random_seed": settings.seed,
            "tree.max_depth": settings.depth or _NO_DEPTH_LIMIT,
            "tree.max_leaves": settings.leaves,
            "tree.min_child_hess": settings.min_child_weight,
            "tree.min_data_in_leaf": settings.min_rows,
            "tree.lambda_l2": settings.reg_lambda,
            "tree.lambda_l1": 0.0,
            "tree.min_gain_to_split": 0.0,
            "tree.feature_fraction": 1.0,
            "parallel.n_threads": settings.threads,
        }
        if settings.task == "multiclass":
            parameters["objective.n_classes"] = settings.classes
        dataset = bonsai.Dataset(
            _as_matrix(X),
            y.astype(np.float32),
            max_bin=settings.value_bins,
            device=settings.device,
            n_threads=settings.threads,
        )
        self.end_ingest()
        self.model = bonsai.train(parameters, dataset)

    def predict(self, X: Features) -> np.ndarray:
        predict = self.model.predict_proba if self.settings.task == "multiclass" else self.model.predict
        return predict(_as_matrix(X))


def _as_matrix(X: Features) -> Features:
    """Replace categories by their codes, as bonsai-gbt has no categorical splits."""
    if not isinstance(X, pd.DataFrame):
        return X
    codes = {name: X[name].cat.codes for name in X.select_dtypes("category")}
    return np.ascontiguousarray(X.assign(**codes), dtype=np.float32)
