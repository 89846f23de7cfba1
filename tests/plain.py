"""The boosters with XGBoost's settings in place of the automatic ones, for tests that are not about the defaults."""

from functools import partial

import gpuboost

_SHARED = {"n_estimators": 100, "learning_rate": 0.1, "reg_lambda": 1}
_FOR_TREES = {"max_depth": 6, "min_child_weight": 1, "min_samples_leaf": 1, "subsample": 1, "colsample_bynode": 1}


def _make(kind, **parameters):
    return kind(**_SHARED | ({} if parameters.get("booster") == "gblinear" else _FOR_TREES) | parameters)


plain_classifier = partial(_make, gpuboost.GradientBoostingClassifier)
plain_regressor = partial(_make, gpuboost.GradientBoostingRegressor)
