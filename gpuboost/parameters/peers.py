"""Other libraries' names for the boosters' arguments, each with what to give in its place."""

from collections.abc import Iterable
from difflib import get_close_matches

_NAMES_BY_REPLACEMENT = {
    "n_estimators": "num_boost_round num_iterations num_trees num_round iterations max_iter",
    "learning_rate": "eta shrinkage_rate",
    "max_depth": "depth",
    'max_leaves, with grow_policy="lossguide"': "num_leaves max_leaf_nodes",
    "min_samples_leaf": "min_child_samples min_data_in_leaf",
    "min_child_weight": "min_sum_hessian_in_leaf",
    "max_bin": "max_bins border_count",
    "reg_lambda": "lambda lambda_l2 l2_regularization l2_leaf_reg",
    "reg_alpha": "lambda_l1",
    "reg_alpha for the penalty, or quantile_alpha": "alpha",
    'quantile_alpha, with objective="quantile"': "quantile",
    "gamma": "min_split_gain min_split_loss min_gain_to_split",
    "subsample": "bagging_fraction",
    "subsample alone, which draws for every tree": "subsample_freq bagging_freq",
    "colsample_bytree": "feature_fraction",
    "colsample_bylevel": "rsm",
    "colsample_bynode": "feature_fraction_bynode max_features",
    'sampling_method="goss"': "data_sample_strategy",
    "class_weight={0: 1, 1: weight} in a classifier, or else sample_weight": "scale_pos_weight",
    'class_weight="balanced"': "is_unbalance auto_class_weights",
    "class_weight": "class_weights",
    "objective": "loss loss_function",
    "eval_metric": "metric scoring",
    "booster": "boosting_type boosting",
    "monotone_constraints": "monotonic_cst",
    "interaction_constraints": "interaction_cst",
    "early_stopping_rounds": "n_iter_no_change early_stopping_round early_stopping od_wait",
    "categorical_features": "categorical_feature cat_features feature_types",
    "random_state": "seed random_seed",
    "n_jobs": "nthread num_threads thread_count",
    "verbose": "verbosity silent",
    "device": "tree_method device_type task_type gpu_id predictor",
    "base_margin": "init_score",
    "sample_weight_eval_set": "eval_sample_weight",
    "warm_start=True and a larger n_estimators": "xgb_model init_model",
    "get_importance(kind) after the fit": "importance_type",
    "NaN for a missing value": "missing",
    "nothing: columns of names or of a category dtype are always categories": "enable_categorical",
    "nothing: columns of free text are found and scored by default": "text_features",
    "nothing: the classes are read from y": "num_class use_label_encoder",
}
REPLACEMENTS = {name: words for words, names in _NAMES_BY_REPLACEMENT.items() for name in names.split()}


def explain_unknown(owner: str, name: str, known: Iterable[str], knows_peers: bool = True) -> str:
    """Return the message for an argument that `owner` does not have, with the name to use instead if there is one."""
    likest = next(iter(get_close_matches(name, sorted(known), 1)), None)
    replacement = REPLACEMENTS.get(name, likest) if knows_peers else likest
    return f"{owner} got an unexpected keyword argument {name!r}." + (f" Use {replacement}." if replacement else "")
