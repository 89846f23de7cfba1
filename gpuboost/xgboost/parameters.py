"""Reading XGBoost's parameters, and translating them into those of gpuboost's boosters."""

import ast
import copy
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NoReturn

import numpy as np

from gpuboost.parameters.peers import explain_unknown
from gpuboost.xgboost.losses import find_step_limit

_ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "seed": "random_state",
    "nthread": "n_jobs",
}
# Where both names of a parameter are given, XGBoost obeys the later in the alphabet, whatever the script's order.
_OVERRULED_BY = {min(pair): max(pair) for pair in _ALIASES.items()}
_DEFAULTS = {"learning_rate": 0.3, "max_depth": 6, "min_child_weight": 1.0, "reg_lambda": 1.0, "subsample": 1.0}
_DEFAULTS |= {"colsample_bynode": 1.0, "reg_alpha": 0.0, "gamma": 0.0}
_LINEAR_DEFAULTS = {"learning_rate": 0.5, "reg_lambda": 0.0, "reg_alpha": 0.0}
# These turn off what gpuboost does by default and XGBoost never does.
_PLAIN = {"min_samples_leaf": 1, "target_statistics": False, "calendar_parts": False, "text_scores": False}
# These shape only the next tree, so a fit in progress can change them and keep its bins.
TREE_SETTINGS = {*_DEFAULTS, "max_leaves", "grow_policy", "colsample_bytree", "colsample_bylevel"}
_SAME_NAMES = (
    *TREE_SETTINGS,
    *("max_bin", "max_delta_step", "booster", "monotone_constraints", "interaction_constraints", "multi_strategy"),
    "random_state",
)
_DROPOUT = ("rate_drop", "skip_drop", "one_drop", "normalize_type", "sample_type")
# Each of these parameters has an effect only under one objective.
_OPTIONS = {
    "tweedie_variance_power": "reg:tweedie",
    "quantile_alpha": "reg:quantileerror",
    "expectile_alpha": "reg:expectileerror",
    "huber_slope": "reg:pseudohubererror",
}
# These parameters are supported only with the listed values.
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
_READ_ELSEWHERE = (
    *("objective", "base_score", "scale_pos_weight", "num_class", "device", "n_jobs"),
    *("eval_metric", "disable_default_eval_metric"),
)
_WITHOUT_EFFECT = ("verbosity", "silent", "validate_parameters", "use_label_encoder", "predictor", "seed_per_iteration")
_KNOWN = {*_SAME_NAMES, *_DROPOUT, *_OPTIONS, *_FIXED, *_READ_ELSEWHERE, *_WITHOUT_EFFECT}


def refuse(what: str, advice: str = "") -> NoReturn:
    raise ValueError(f"gpuboost.xgboost does not support {what}. {advice}".rstrip())


def read_params(params: Any) -> dict[str, Any]:
    """Check a mapping or a list of pairs, and return a dict with one name for each, and `eval_metric` as a list."""
    pairs = [pair for pair in (params.items() if isinstance(params, Mapping) else params or ()) if pair[1] is not None]
    spellings = {spelling for spelling, _ in pairs}
    read: dict[str, Any] = {}
    for spelling, value in pairs:
        name = _ALIASES.get(spelling) or spelling
        if name in _UNSUPPORTED:
            refuse(name)
        if name not in _KNOWN:
            raise ValueError(explain_unknown("gpuboost.xgboost", name, _KNOWN, knows_peers=False))
        if name == "eval_metric":
            read[name] = read.get(name, []) + (list(value) if isinstance(value, list | tuple) else [value])
        elif _OVERRULED_BY.get(spelling) not in spellings:
            read[name] = _parse(name, value)
        if name == "device" and isinstance(read[name], list | tuple):
            refuse("a list as device", "XGBoost takes one device. gpuboost's own estimators and cv take several GPUs.")
        if name in _FIXED and read[name] not in _FIXED[name]:
            refuse(f"{name}={value!r}", f"It has {name}={_FIXED[name][-2:][0]!r}.")
    return read


def _parse(name: str, value: Any) -> Any:
    """Return a copy of the value. As in XGBoost, a number, a flag or a list may be given as text."""
    if not isinstance(value, str):
        return copy.deepcopy(value)
    text = value.strip()
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not text.startswith(tuple("([+-.0123456789")):
        return text
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        raise ValueError(f"{name} is {value!r}, which is neither a number nor a list of numbers.") from None


def read_device(params: dict[str, Any]) -> Any:
    """Return gpuboost's `device` for XGBoost's parameters."""
    device = params.get("device", "auto")
    return "cuda" if device == "gpu" or params.get("tree_method") == "gpu_hist" else device


def read_n_jobs(params: dict[str, Any]) -> int | None:
    """Return gpuboost's `n_jobs` for XGBoost's parameters, in which 0 or less means all cores."""
    return n_jobs if (n_jobs := params.get("n_jobs", 0)) > 0 else None


def translate(params: dict[str, Any], total_weight: float) -> dict[str, Any]:
    """Return a gpuboost estimator's parameters, except for the objective, its start, the metrics and the rounds."""
    objective, is_linear = params["objective"], params.get("booster") == "gblinear"
    defaults = _LINEAR_DEFAULTS if is_linear else _DEFAULTS | _PLAIN
    ours: dict[str, Any] = defaults | {name: params[name] for name in (*_SAME_NAMES, *_DROPOUT) if name in params}
    ours["huber_slope"] = None  # which is 1, as in XGBoost
    ours |= {name: params[name] for name, owner in _OPTIONS.items() if name in params and owner == objective}
    if np.shape(ours.get("expectile_alpha", 0)) == (1,):
        [ours["expectile_alpha"]] = ours["expectile_alpha"]
    if ours.get("booster") == "dart" or params.keys() & _DROPOUT:
        ours = {"rate_drop": 0.0} | ours | {"booster": "dart"}
        ours["one_drop"] = bool(ours.get("one_drop"))
    if is_linear:  # XGBoost's linear booster limits no step, and its penalties are for each unit of weight
        ours |= {name: ours[name] * total_weight for name in ("reg_lambda", "reg_alpha")} | {"max_delta_step": 0.0}
    else:
        ours.setdefault("multi_strategy", "one_output_per_tree")
    if objective != "survival:cox":  # Cox's formulas are gpuboost's own, and need gpuboost's default limit
        ours.setdefault("max_delta_step", find_step_limit(objective, params))
    if isinstance(seed := ours.get("random_state"), Integral):  # XGBoost takes a negative seed too
        ours["random_state"] = int(seed) % 2**63
    return ours | {"balance_total": False, "device": read_device(params), "n_jobs": read_n_jobs(params)}
