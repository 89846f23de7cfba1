"""Yggdrasil Decision Forests, which is known for the speed of its predictions. Its fits are not compared."""

import numpy as np
import pandas as pd
import ydf

from benchmarks.libraries.adapter import Adapter, Features


def _by_name(X: Features) -> dict[str, np.ndarray]:
    """A matrix goes in whole, as one feature of many dimensions."""
    if not isinstance(X, pd.DataFrame):
        return {"x": X}
    return {name: X[name].to_numpy(str if X[name].dtype == "category" else None) for name in X}


class Ydf(Adapter):
    version = ydf.__version__

    def fit(self, X: Features, y: np.ndarray) -> None:
        settings = self.settings
        learner = ydf.GradientBoostedTreesLearner(
            label="y",
            task=ydf.Task.REGRESSION if settings.task == "regression" else ydf.Task.CLASSIFICATION,
            num_trees=settings.rounds,
            shrinkage=settings.learning_rate,
            max_depth=settings.depth + 1,  # it counts the leaves' level
            min_examples=settings.min_rows,
            l2_regularization=settings.reg_lambda,
            use_hessian_gain=True,
            early_stopping="NONE",
            validation_ratio=0.0,
            num_threads=settings.threads,
            random_seed=settings.seed,
        )
        self.model = learner.train(_by_name(X) | {"y": y}, verbose=0)

    def predict(self, X: Features) -> np.ndarray:
        return self.model.predict(_by_name(X), num_threads=self.settings.threads)
