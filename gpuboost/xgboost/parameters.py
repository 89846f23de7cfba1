"""From XGBoost's parameters to those of gpuboost's boosters."""

import ast
from collections.abc import Mapping
from typing import Any, NoReturn

from gpuboost.parameters.peers import explain_unknown

_ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "seed": "random_state",
    "nthread": "n_jobs",
}
_DEFAULTS = {"learning_rate": 0.3, "max_depth": 6, "min_child_weight": 1.0, "reg_lambda": 1.0, "subsample": 1.0}
_DEFAULTS |= {"colsample_bynode": 1.0, "reg_alpha": 0.0, "gamma": 0.0}
_LINEAR_DEFAULTS = {"learning_rate": 0.5, "reg_lambda": 0.0, "reg_alpha": 0.0}
# What gpuboost does by default, and XGBoost never.
_PLAIN = {"min_samples_leaf": 1, "target_statistics": False, "balance_total": False, "calendar_parts": False}
_SAME_NAMES = (
    *("max_leaves", "max_bin", "grow_policy", "max_delta_step", "colsample_bytree", "colsample_bylevel", "booster"),
    *("base_score", "monotone_constraints", "interaction_constraints", "multi_strategy", "random_state", "n_jobs"),
    "device",
)
_DROPOUT = ("rate_drop", "skip_drop", "one_drop", "normalize_type", "sample_type")
# Each counts only for some objectives.
_OPTIONS = {
    "tweedie_variance_power": "reg:tweedie",
    "quantile_alpha": "reg:quantileerror",
    "expectile_alpha": "reg:expectileerror",
    "huber_slope": "reg:pseudohubererror",
}
# They are honoured only at these values.
_FIXED = {
    "tree_method": ("auto", "hist", "gpu_hist"),
    "sampling_method": ("uniform",),
    "num_parallel_tree": (1,),
    "process_type": ("default",),
    "ndcg_exp_gain": (True,),
    "lambdarank_unbiased": (False,),
    "lambdarank_pair_method": ("topk",),
}
_UNSUPPORTED = (
    *("max_cat_to_onehot", "max_cat_threshold", "feature_weights", "updater", "refresh_leaf", "feature_selector"),
    *("top_k", "lambdarank_num_pair_per_sample", "lambdarank_normalization", "lambdarank_score_normalization"),
    *("lambdarank_bias_norm", "aft_loss_distribution", "aft_loss_distribution_scale", "gpu_id"),
)
_READ_ELSEWHERE = ("objective", "eval_metric", "scale_pos_weight", "num_class", "disable_default_eval_metric")
_WITHOUT_EFFECT = ("verbosity", "silent", "validate_parameters", "use_label_encoder", "predictor", "seed_per_iteration")
_KNOWN = {*_DEFAULTS, *_SAME_NAMES, *_DROPOUT, *_OPTIONS, *_FIXED, *_READ_ELSEWHERE, *_WITHOUT_EFFECT}


def refuse(what: str, advice: str = "") -> NoReturn:
    raise ValueError(f"gpuboost.xgboost does not support {what}. {advice}".rstrip())


def read_params(params: Any) -> dict[str, Any]:
    """From a mapping or a list of pairs, under one name each, checked, and with `eval_metric` as a list."""
    read: dict[str, Any] = {"eval_metric": []}
    for name, value in params.items() if isinstance(params, Mapping) else params or ():
        name = _ALIASES.get(name) or name
        if value is None:
            continue
        if name in _UNSUPPORTED:
            refuse(name)
        if name not in _KNOWN:
            raise ValueError(explain_unknown("gpuboost.xgboost", name, _KNOWN, knows_peers=False))
        if name in _FIXED and value not in _FIXED[name]:
            refuse(f"{name}={value!r}", f"It has {name}={_FIXED[name][-2:][0]!r}.")
        if name == "eval_metric":
            read[name] += list(value) if isinstance(value, list | tuple) else [value]
        else:
            read[name] = _parse(value)
    return read


def _parse(value: Any) -> Any:
    """XGBoost takes numbers and constraints as text too."""
    is_literal = isinstance(value, str) and value.lstrip(" ([-.")[:1].isdigit()
    return ast.literal_eval(value.strip()) if is_literal else value


def translate(params: dict[str, Any], objective: str, n_rows: int, mean_weight: float) -> dict[str, Any]:
    """From what `read_params` gave. The objective, the metrics and the rounds are left to the caller."""
    is_linear = params.get("booster") == "gblinear"
    defaults = _LINEAR_DEFAULTS if is_linear else _DEFAULTS | _PLAIN
    ours: dict[str, Any] = defaults | {
        name: params[name] for name in (*_DEFAULTS, *_SAME_NAMES, *_DROPOUT) if name in params
    }
    ours |= {name: params[name] for name, owner in _OPTIONS.items() if name in params and owner == objective}
    if ours.get("booster") == "dart" or params.keys() & _DROPOUT:
        ours = {"rate_drop": 0.0} | ours | {"booster": "dart"}
        ours["one_drop"] = bool(ours.get("one_drop"))
    if not is_linear:
        ours.setdefault("multi_strategy", "one_output_per_tree")
    if ours.get("device") == "gpu" or params.get("tree_method") == "gpu_hist":
        ours["device"] = "cuda"
    if ours.get("n_jobs", 1) <= 0:
        ours["n_jobs"] = None
    # gpuboost raises small weights to a mean of 1, so what is measured in weight rises with them.
    factor = max(1 / mean_weight, 1.0) * (n_rows * mean_weight if is_linear else 1.0)
    for name in ours.keys() & {"reg_lambda", "reg_alpha", "gamma", "min_child_weight"}:
        ours[name] = ours[name] * factor
    return ours
