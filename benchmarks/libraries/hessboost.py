"""hessboost's histogram method. It takes XGBoost's parameters, and reads host memory only."""

import hessboost
import numpy as np

from benchmarks.device import to_host
from benchmarks.libraries.adapter import Adapter, Features
from benchmarks.libraries.xgboost_parameters import xgboost_parameters


class Hessboost(Adapter):
    version = hessboost.__version__

    def fit(self, X: Features, y: np.ndarray) -> None:
        # Its GPU refuses a BinnedMatrix, so the binning counts among the rounds.
        matrix = hessboost.DMatrix(to_host(X), y, enable_categorical=True)
        self.end_ingest()
        self.booster = hessboost.train(xgboost_parameters(self.settings), matrix, self.settings.rounds)

    def predict(self, X: Features) -> np.ndarray:
        return self.booster.predict(X, validate_features=False)
