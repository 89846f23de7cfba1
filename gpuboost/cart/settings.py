"""From scikit-learn's parameters of a tree to what the grower takes."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from gpuboost.cart.growing import CartSettings
from gpuboost.data.binning import MAX_BIN
from gpuboost.formulas.impurity import ENTROPY, GINI, MISCLASSIFICATION, SQUARED_ERROR
from gpuboost.limits import MAX_ROWS
from gpuboost.parameters.ranges import Range, check_choices, check_parameters, check_ranges
from gpuboost.trees.grower import Shape

CLASS_CRITERIA = {"gini": GINI, "entropy": ENTROPY, "log_loss": ENTROPY, "misclassification": MISCLASSIFICATION}
NUMBER_CRITERIA = {"squared_error": SQUARED_ERROR, "friedman_mse": SQUARED_ERROR}  # they choose the same splits

_DEFAULT_SURROGATES, _DEFAULT_FOLDS = 5, 10
_RANGES = {
    "n_estimators": Range(Integral, 1),
    "learning_rate": Range(Real, 0, excluded=0),
    "max_depth": Range(Integral, 1, MAX_ROWS, allows_none=True),
    "max_bin": Range(Integral, 2, MAX_BIN, allows_none=True),
    "min_samples_split": Range(Integral, 2, MAX_ROWS, allows_share=True),
    "min_samples_leaf": Range(Integral, 1, MAX_ROWS, allows_share=True),
    "min_weight_fraction_leaf": Range(Real, 0, 0.5),
    "max_features": Range(Integral, 1, allows_none=True, words=("sqrt", "log2"), allows_share=True),
    "max_leaf_nodes": Range(Integral, 2, MAX_ROWS, allows_none=True),
    "min_impurity_decrease": Range(Real, 0),
    "max_samples": Range(Integral, 1, MAX_ROWS, allows_none=True, allows_share=True),
    "max_surrogates": Range(Integral, 1, 100, allows_none=True),
    "ccp_folds": Range(Integral, 2, allows_none=True),
}


def check_cart_parameters(parameters: Mapping[str, Any], is_classifier: bool) -> None:
    check_parameters({name: value for name, value in parameters.items() if name not in _RANGES})
    check_ranges(
        parameters, _RANGES | {"ccp_alpha": Range(Real, 0, words=("cv",) if "ccp_folds" in parameters else ())}
    )
    choices: dict[str, tuple[str | None, ...]] = {
        "criterion": tuple(CLASS_CRITERIA if is_classifier else NUMBER_CRITERIA),
        "splitter": ("best",),
        "missing": ("learned", "surrogate"),
        "prune_criterion": ("misclassification", None),
        "voting": ("soft", "hard"),
    }
    check_choices(parameters, choices)
    if parameters.get("monotonic_cst") is not None:
        raise ValueError("monotonic_cst is not supported. The boosters have monotone_constraints.")
    if parameters.get("max_surrogates") is not None and parameters["missing"] != "surrogate":
        raise ValueError('max_surrogates needs missing="surrogate".')
    if parameters.get("ccp_folds") is not None and parameters["ccp_alpha"] != "cv":
        raise ValueError('ccp_folds needs ccp_alpha="cv".')


def read_cart_settings(parameters: Mapping[str, Any], n_rows: int, n_features: int, seed: int) -> CartSettings:
    def count_rows(name: str) -> int:
        given = parameters[name]
        return int(given) if isinstance(given, Integral) else math.ceil(given * n_rows)

    depth, leaves, has_surrogates = (
        parameters["max_depth"],
        parameters["max_leaf_nodes"],
        parameters.get("missing") == "surrogate",
    )
    return CartSettings(
        shape=Shape(depth and int(depth), leaves and int(leaves), by_gain=True),
        min_split_rows=count_rows("min_samples_split"),
        min_leaf_rows=count_rows("min_samples_leaf"),
        min_weight_fraction=float(parameters["min_weight_fraction_leaf"]),
        min_decrease=float(parameters["min_impurity_decrease"]),
        n_drawn_features=count_features(parameters["max_features"], n_features),
        shuffles_features=False,
        n_surrogates=int(parameters["max_surrogates"] or _DEFAULT_SURROGATES) if has_surrogates else 0,
        ccp_alpha=0.0 if parameters["ccp_alpha"] == "cv" else float(parameters["ccp_alpha"]),
        prunes_by_error=parameters.get("prune_criterion") is not None,
        seed=seed,
    )


def count_features(max_features: Any, n_features: int) -> int:
    if isinstance(max_features, Integral):
        if int(max_features) > n_features:
            raise ValueError(f"max_features is {max_features}, but X has only {n_features} feature(s).")
        return int(max_features)
    named = {None: n_features, "sqrt": math.isqrt(n_features), "log2": n_features.bit_length() - 1}
    return max(named[max_features] if max_features in named else int(max_features * n_features), 1)


def count_folds(given: int | None, n_rows: int) -> int:
    if n_rows < (given or 2):
        raise ValueError(
            f'ccp_alpha="cv" needs a row for each of at least {given or 2} folds, but X has {n_rows} sample(s).'
        )
    return min(int(given or _DEFAULT_FOLDS), n_rows)
