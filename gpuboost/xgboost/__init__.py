"""XGBoost's names, meanings and defaults over gpuboost's boosters: `import gpuboost.xgboost as xgb`.

It does not import xgboost. Anything that it does not support raises an error that names it.
"""

from typing import Any

from gpuboost.xgboost import callback
from gpuboost.xgboost.booster import Booster
from gpuboost.xgboost.cross_validation import cv
from gpuboost.xgboost.estimators import XGBClassifier, XGBModel, XGBRanker, XGBRegressor
from gpuboost.xgboost.matrix import DMatrix, QuantileDMatrix
from gpuboost.xgboost.plots import plot_importance, plot_tree
from gpuboost.xgboost.training import train

__all__ = [
    "Booster",
    "DMatrix",
    "QuantileDMatrix",
    "XGBClassifier",
    "XGBModel",
    "XGBRanker",
    "XGBRegressor",
    "callback",
    "cv",
    "plot_importance",
    "plot_tree",
    "train",
]


def __getattr__(name: str) -> Any:
    raise AttributeError(f"gpuboost.xgboost does not support {name}. It has {', '.join(__all__)}.")
