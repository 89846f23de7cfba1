"""Each kind of fitted state as plain data, and back. Files and pickles both carry this."""

from typing import Any

import numpy as np

from gpuboost.backends.choice import check_device_name
from gpuboost.boosting.boosters import Model, name_booster
from gpuboost.boosting.dart import DartForest
from gpuboost.boosting.linear import LinearModel
from gpuboost.boosting.monitoring import Best
from gpuboost.boosting.training import Fitted
from gpuboost.cart.draws import Draws
from gpuboost.cart.fitted import FittedCarts
from gpuboost.cart.surrogates import SURROGATE
from gpuboost.cart.tree import Cart
from gpuboost.data.design_matrix import Terms
from gpuboost.data.schema import Schema
from gpuboost.data.target_statistics import Levels
from gpuboost.formulas.losses import GIVEN, HUBER, LOGISTIC, QUANTILE, SOFTMAX, SQUARED_ERROR, TWEEDIE
from gpuboost.formulas.records import NONE
from gpuboost.io import parts
from gpuboost.io.parts import State, read_array, read_value, require
from gpuboost.objectives.base import Objective
from gpuboost.trees.forest import Forest

_LOSS_CODES = {"squared_error": SQUARED_ERROR, "absolute_error": QUANTILE, "quantile": QUANTILE, "huber": HUBER}
_LOSS_CODES |= {"poisson": TWEEDIE, "gamma": TWEEDIE, "tweedie": TWEEDIE}
_LOSS_CODES |= {"logistic": LOGISTIC, "softmax": SOFTMAX, "custom": GIVEN}
_CART_ATTRIBUTES = {
    *("max_features_", "ccp_alpha_", "cv_results_", "estimator_weights_", "estimator_errors_", "sample_weight_"),
    *("oob_score_", "oob_errors_", "oob_prediction_", "oob_decision_function_"),
}
_NOTHING = type(None)


def _write_shared(fitted: Fitted | FittedCarts) -> State:
    return {
        "schema": parts.write_schema(fitted.schema),
        "cuts": parts.write_cuts(fitted.cuts),
        **{name: getattr(fitted, name) for name in ("classes", "max_bin", "seed", "device")},
    }


def _read_shared(state: State) -> State:
    check_device_name(state["device"])
    numbers = {name: read_value(state, name, int) for name in ("max_bin", "seed")}
    return {"schema": parts.read_schema(state["schema"]), "device": state["device"], **numbers}


def _check_classes(classes: Any) -> None:
    require(isinstance(classes, np.ndarray) and classes.ndim == 1 and len(classes), "classes")


def write_booster(fitted: Fitted) -> State:
    objective, model, best = fitted.objective, fitted.model, fitted.best
    if isinstance(model, LinearModel):
        learner = {name: getattr(model.terms, name) for name in ("fills", "origins", "scales", "levels")} | {
            "path": model.path
        }
    else:
        learner = {"levels": parts.write_levels(model.levels), **parts.write_trees([model])}
    if isinstance(model, DartForest):
        learner |= {"grid_step": float(model.grid_step), "round_weights": model.round_weights}
    return _write_shared(fitted) | {
        "booster": name_booster(model),
        "objective": objective.name,
        "objective_parameters": np.array(objective.parameters, np.float64),
        "is_multi_output": objective.is_multi_output,
        "base_scores": model.base_scores,
        "learning_rate": fitted.learning_rate,
        "history": fitted.history,
        "search": fitted.search,
        "best": None if best is None else {"iteration": best.iteration, "score": float(best.score)},
        "learner": learner,
    }


def read_booster(state: State, is_classifier: bool) -> Fitted:
    shared, base_scores = _read_shared(state), read_array(state, "base_scores", np.float64, None)
    classes, code, best = state["classes"], _LOSS_CODES[state["objective"]], None
    require(len(base_scores) and (classes is not None) == is_classifier, "the kind of model")
    require(code == GIVEN or (code in (LOGISTIC, SOFTMAX)) == is_classifier, "the objective")
    if is_classifier:
        _check_classes(classes)
        require((len(base_scores), len(classes)) in ((1, 2), (len(classes),) * 2), "the number of scores")
    parameters = read_array(
        state, "objective_parameters", np.float64, len(base_scores) if code in (TWEEDIE, QUANTILE, HUBER) else 0
    )
    objective = Objective(
        state["objective"],
        code,
        base_scores,
        len(classes) if is_classifier else 0,
        parameters=tuple(parameters.tolist()),
        is_multi_output=read_value(state, "is_multi_output", bool),
    )
    if state["best"] is not None:
        best = Best(False, None)
        best.iteration, best.score = (
            read_value(state["best"], "iteration", int),
            read_value(state["best"], "score", float),
        )
    history, search = (read_value(state, name, dict, _NOTHING) for name in ("history", "search"))
    for metrics in [*(history or {}).values(), search or {}]:
        require(
            all(type(each) is list and each and {*map(type, each)} <= {float} for each in metrics.values()), "history"
        )
    return Fitted(
        model=_read_learner(state["booster"], state["learner"], base_scores, shared["schema"]),
        cuts=parts.read_cuts(state["cuts"], shared["schema"], state["booster"] != "gblinear"),
        objective=objective,
        classes=classes,
        learning_rate=read_value(state, "learning_rate", float),
        history=history,
        best=best,
        search=search,
        **shared,
    )


def _read_learner(booster: str, state: State, base_scores: np.ndarray, schema: Schema) -> Model:
    if booster == "gblinear":
        n_numbers = int(np.count_nonzero(~schema.is_categorical))
        require(list(state["levels"]) == np.flatnonzero(schema.is_categorical).tolist(), "levels")
        levels = {column: read_array(state["levels"], column, np.float64, None) for column in state["levels"]}
        for column, values in levels.items():
            require(type(column) is int and parts.is_ascending(values), "levels")
            parts.check_codes(values, schema.columns[column])
        fills, origins, scales = (
            read_array(state, name, np.float64, n_numbers) for name in ("fills", "origins", "scales")
        )
        path = read_array(
            state, "path", np.float64, None, len(base_scores), 1 + n_numbers + sum(map(len, levels.values()))
        )
        require(len(path), "path")
        return LinearModel(base_scores, Terms(schema, fills, origins, scales, levels), path)
    forest = parts.read_trees(state, base_scores, schema, parts.read_levels(state["levels"], schema))
    if booster == "gbtree":
        return forest
    require(booster == "dart", "booster")
    weights = read_array(state, "round_weights", np.float64, forest.n_rounds)
    return DartForest(**vars(forest), grid_step=read_value(state, "grid_step", float), round_weights=weights)


def write_carts(fitted: FittedCarts) -> State:
    carts = fitted.carts
    surrogates = np.concatenate([cart.surrogates for cart in carts])
    return _write_shared(fitted) | {
        "n_outputs": len(fitted.value_starts) - 1,
        "levels": parts.write_levels(fitted.levels),
        **parts.write_trees(carts),
        **{name: np.concatenate([getattr(cart, name) for cart in carts]) for name in ("impurities", "row_counts")},
        "n_surrogates": np.array([len(cart.surrogates) for cart in carts], np.int32),
        "surrogates": {name: surrogates[name].copy() for name in SURROGATE.names or ()},
        **{name: getattr(fitted, name) for name in ("attributes", "votes_hard", "says", "kept_rows")},
        "draws": None if fitted.draws is None else fitted.draws._asdict(),
    }


def read_carts(state: State, is_classifier: bool, is_forest: bool, has_says: bool) -> FittedCarts:
    shared, classes, n_outputs = _read_shared(state), state["classes"], read_value(state, "n_outputs", int)
    schema, n_values = shared["schema"], read_array(state, "values", np.float64, None, None).shape[1]
    require((classes is not None) == is_classifier and (state["says"] is not None) == has_says, "the kind of model")
    require(0 < n_outputs <= n_values and not (has_says and n_outputs > 1), "n_outputs")
    for each in classes or ():
        _check_classes(each)
    value_starts = np.cumsum([0, *map(len, classes)]) if is_classifier else np.arange(n_outputs + 1)
    require(len(value_starts) == n_outputs + 1 and value_starts[-1] == n_values, "the number of values")
    levels = parts.read_levels(state["levels"], schema)
    carts = _split_carts(state, parts.read_trees(state, np.zeros(n_values), schema, levels), schema, levels)
    require(set(read_value(state, "attributes", dict)) <= _CART_ATTRIBUTES, "attributes")
    require(is_forest or has_says or len(carts) == 1, "the number of trees")
    says = read_array(state, "says", np.float64, len(carts)) if has_says else None
    require(says is None or (says > 0).all(), "says")
    return FittedCarts(
        carts=carts,
        levels=levels,
        classes=classes,
        value_starts=value_starts,
        attributes=state["attributes"],
        votes_hard=read_value(state, "votes_hard", bool),
        says=says,
        cuts=parts.read_cuts(state["cuts"], schema, is_forest),
        draws=None if state["draws"] is None else Draws(**state["draws"]),
        kept_rows=None if state["kept_rows"] is None else read_array(state, "kept_rows", np.int64, None),
        **shared,
    )


def _split_carts(state: State, forest: Forest, schema: Schema, levels: Levels) -> list[Cart]:
    counts = read_array(state, "n_surrogates", np.int32, len(forest.trees))
    table = np.empty(len(read_array(state["surrogates"], "node", np.int32, int(counts.sum(dtype=np.int64)))), SURROGATE)
    for name in SURROGATE.names or ():
        table[name] = read_array(state["surrogates"], name, SURROGATE[name].base, len(table), *SURROGATE[name].shape)
    require(
        (counts >= 0).all() and (table["is_categorical"] == np.isin(table["feature"], list(levels))).all(), "surrogates"
    )
    require(((table["feature"] >= 0) & (table["feature"] < parts.count_features(schema, levels))).all(), "a surrogate")
    stops = np.cumsum(forest.trees["n_nodes"])[:-1]
    impurities = np.split(read_array(state, "impurities", np.float64, len(forest.nodes)), stops)
    row_counts = np.split(read_array(state, "row_counts", np.int32, len(forest.nodes)), stops)
    carts = []
    for tree, *figures, own in zip(
        forest.split(1), impurities, row_counts, np.split(table, np.cumsum(counts)[:-1]), strict=True
    ):
        owners = own["node"]
        require(
            ((owners >= 0) & (owners < len(tree.nodes))).all() and (np.diff(owners) >= 0).all(), "a surrogate's node"
        )
        require((tree.nodes["feature"][owners] != NONE).all(), "a surrogate's node")
        carts.append(Cart(tree.trees, tree.nodes, tree.values, tree.left_levels, figures[0], figures[1], own))
    return carts
