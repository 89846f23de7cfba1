"""gpuboost, through its public estimators."""

import tomllib
from pathlib import Path
from typing import Any

import numpy as np

import gpuboost
from benchmarks.device import to_host
from benchmarks.libraries.adapter import Adapter, Features
from benchmarks.settings import Settings

# The benchmark measures the checkout that it is in, which need not be installed.
PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def make_estimator(settings: Settings) -> Any:
    is_regression = settings.task == "regression"
    estimator = gpuboost.GradientBoostingRegressor if is_regression else gpuboost.GradientBoostingClassifier
    return estimator(
        n_estimators=settings.rounds,
        learning_rate=settings.learning_rate,
        max_depth=settings.depth,
        max_leaves=settings.max_leaves,
        grow_policy="lossguide" if settings.max_leaves else "depthwise",
        max_bin=settings.value_bins + 1,
        min_child_weight=settings.min_child_weight,
        min_samples_leaf=settings.min_rows,
        reg_lambda=settings.reg_lambda,
        reg_alpha=0.0,
        gamma=0.0,
        subsample=1.0,
        colsample_bynode=1.0,
        target_statistics=False,
        max_delta_step=0.0,
        device=settings.device,
        n_jobs=settings.threads,
        random_state=settings.seed,
        verbose=0,
    )


class Gpuboost(Adapter):
    version = PROJECT["version"]

    def fit(self, X: Features, y: np.ndarray) -> None:
        model = make_estimator(self.settings)
        dataset = gpuboost.Dataset(X, max_bin=model.max_bin, device=model.device, n_jobs=model.n_jobs)
        self.end_ingest()
        self.model = model.fit(dataset, y)

    def predict(self, X: Features) -> np.ndarray:
        return self.model.predict(X) if self.settings.task == "regression" else self.model.predict_proba(X)

    def explain(self, X: Features, in_pairs: bool) -> np.ndarray:
        return to_host(self.model.shap_interaction_values(X) if in_pairs else self.model.shap_values(X))

    def fitted_device(self) -> str:
        return self.model.device_
