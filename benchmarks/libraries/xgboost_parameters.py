"""The settings in XGBoost's terms, which hessboost shares."""

from typing import Any

from benchmarks.settings import Settings

OBJECTIVES = {"regression": "reg:squarederror", "binary": "binary:logistic", "multiclass": "multi:softprob"}


def xgboost_parameters(settings: Settings) -> dict[str, Any]:
    classes = {"num_class": settings.classes} if settings.classes else {}
    return classes | {
        "objective": OBJECTIVES[settings.task],
        "tree_method": "hist",
        "grow_policy": "lossguide" if settings.max_leaves else "depthwise",
        "max_leaves": settings.max_leaves,
        "learning_rate": settings.learning_rate,
        "max_depth": settings.depth,
        "max_bin": settings.value_bins,
        "min_child_weight": settings.min_child_weight,
        "reg_lambda": settings.reg_lambda,
        "reg_alpha": 0.0,
        "gamma": 0.0,
        "max_delta_step": 0.0,
        "subsample": 1.0,
        "colsample_bytree": 1.0,
        "device": settings.device,
        "nthread": settings.threads,
        "seed": settings.seed,
    }
