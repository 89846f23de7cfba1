"""nvForest, which only predicts. It is given gpuboost's trees, and chooses its fastest layout for them."""

import tempfile
from pathlib import Path

import numpy as np
import nvforest

from benchmarks.device import to_host
from benchmarks.libraries.adapter import Adapter, Features
from benchmarks.libraries.gpuboost import make_estimator

DEVICES = {"cpu": "cpu", "cuda": "gpu"}


class NvForest(Adapter):
    version = nvforest.__version__

    def fit(self, X: Features, y: np.ndarray) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.json"
            make_estimator(self.settings).fit(X, y).export_xgboost(path)
            forest = nvforest.load_model(path, device=DEVICES[self.settings.device], precision="single")
        method = "predict" if self.settings.task == "regression" else "predict_proba"
        self._predict = getattr(forest.optimize(data=X, predict_method=method), method)

    def predict(self, X: Features) -> np.ndarray:
        predictions = self._predict(X)  # on the model's device, with a column for each output
        predictions = predictions[:, 0] if predictions.shape[1] == 1 else predictions
        return to_host(predictions) if isinstance(X, np.ndarray) else predictions
