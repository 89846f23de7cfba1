"""rgbm. It reads Arrow tables only, and has no softmax."""

from importlib.metadata import version

import numpy as np
import pyarrow as pa
import rgbm

from benchmarks.libraries.adapter import Adapter, Features

OBJECTIVES = {"regression": "gaussian", "binary": "logistic"}


class Rgbm(Adapter):
    version = version("rgbm")

    @staticmethod
    def as_input(X: Features) -> pa.RecordBatch:
        if isinstance(X, pa.RecordBatch):
            return X
        if isinstance(X, np.ndarray):
            return pa.record_batch({str(place): column for place, column in enumerate(np.ascontiguousarray(X.T))})
        columns = {name: X[name] if X[name].dtype == "category" else X[name].astype(np.float64) for name in X}
        return pa.record_batch({name: pa.array(column) for name, column in columns.items()})

    def fit(self, X: Features, y: np.ndarray) -> None:
        settings = self.settings
        # Its limit of 255 bins includes the bin of missing values.
        dataset = rgbm.Dataset(
            self.as_input(X), y, max_bin=settings.value_bins, min_data_in_bin=1, n_jobs=settings.threads
        )
        self.end_ingest()
        self.booster = rgbm.Booster(
            objective=OBJECTIVES[settings.task],
            num_iterations=settings.rounds,
            learning_rate=settings.learning_rate,
            max_depth=settings.depth or settings.leaves,
            max_leaves=settings.leaves,
            leaf_wise=bool(settings.max_leaves),
            min_sum_hessian_in_leaf=settings.min_child_weight,
            min_gain_to_split=0.0,
            lambda_l1=0.0,
            lambda_l2=settings.reg_lambda,
            n_jobs=settings.threads,
        )
        self.booster.fit(dataset)

    def predict(self, X: Features) -> np.ndarray:
        return self.booster.predict(self.as_input(X))
