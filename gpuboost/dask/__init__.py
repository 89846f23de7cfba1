"""The boosting estimators over Dask collections, with the model that one process would fit."""

from gpuboost.dask.estimators import GradientBoostingClassifier, GradientBoostingRanker, GradientBoostingRegressor

__all__ = ["GradientBoostingClassifier", "GradientBoostingRanker", "GradientBoostingRegressor"]
