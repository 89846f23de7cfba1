"""Falcata, with its near-lossless fixed-point gradients and the single precision of its own quick start."""

import falcata
import numpy as np

from benchmarks.libraries.adapter import Adapter, Features
from benchmarks.libraries.lightgbm_parameters import lightgbm_parameters

MODES = {"cpu": {}, "cuda": {"quant_mode": "fixedpoint", "cuda_precision": "fp32"}}


class Falcata(Adapter):
    version = falcata.__version__

    def fit(self, X: Features, y: np.ndarray) -> None:
        parameters = lightgbm_parameters(self.settings) | MODES[self.settings.device]
        dataset = falcata.Dataset(X, y, params=parameters).construct()
        self.end_ingest()
        self.booster = falcata.train(parameters, dataset, self.settings.rounds)

    def predict(self, X: Features) -> np.ndarray:
        return self.booster.predict(X, num_threads=self.settings.threads)
