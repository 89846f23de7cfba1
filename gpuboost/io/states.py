"""Writing each kind of fitted model as plain data, and reading it back. Both files and pickles hold this data.

Every key is spelled out, so that renaming a field cannot change the format.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.backends.choice import check_device_name
from gpuboost.boosting.boosters.base import Best, Fitted, Intervals, Member
from gpuboost.boosting.boosters.dart import DartForest
from gpuboost.boosting.boosters.linear import LinearModel
from gpuboost.cart.draws import Draws
from gpuboost.cart.fitted import FittedCarts
from gpuboost.cart.packing import PackedCarts, list_packed, pack, sum_from_leaves
from gpuboost.cart.surrogates import SURROGATE
from gpuboost.cart.tree import Cart
from gpuboost.data.design_matrix import DesignColumns
from gpuboost.data.schema import Schema
from gpuboost.data.seen_rows import SeenRows
from gpuboost.formulas.layouts.records import NONE
from gpuboost.io import parts
from gpuboost.io.parts import State, read_array, read_value, require
from gpuboost.objectives.base import OBJECTIVES, JointObjective, Objective, Task
from gpuboost.objectives.normal import Normal
from gpuboost.trees.forest import Forest

_DRAW_KEYS = ("n_rows", "n_draws", "replaces", "seed", "chances")  # in the order of the fields of Draws
_BOUND_KEYS = ("low", "high", "floor")  # in the order of those fields of Intervals
# The next has the order of the fields of SeenRows.
_SEEN_KEYS = ("n_rows", "n_last_rows", "checksum", "sketch", "last_sketch", "optimism", "dispersion", "at_risk")
# The keys of a Member in the order of its fields, each with the type of its value.
_MEMBER_TYPES = {"weight": float, "n_rounds": int, "columns": str, "settings": dict}
# The next two map a key of the file to the field that holds its value.
_SURROGATE_FIELDS = {
    "threshold": "threshold",
    "agreement": "agreement",
    "node": "node",
    "feature": "feature",
    "is_categorical": "is_categorical",
    "is_swapped": "is_swapped",
    "left_levels": "left_categories",
    "seen_levels": "seen_categories",
}
_PACKED_FIELDS = {
    "feature": "features",
    "threshold": "thresholds",
    "missing_goes_left": "missing_goes_left",
    "leaf_weights": "leaf_weights",
    "leaf_row_counts": "leaf_row_counts",
    "values": "values",
    "left_levels": "left_categories",
    "impurities": "impurities",
}
_NARROW_TYPES = {
    "feature": ("i1", "i2", "i4"),
    "leaf_weights": ("u1", "u2", "u4", "f8"),
    "leaf_row_counts": ("u1", "u2", "u4", "i4"),
}
_CART_ATTRIBUTES = {
    *("max_features_", "ccp_alpha_", "cv_results_", "estimator_weights_", "estimator_errors_", "sample_weight_"),
    *("oob_score_", "oob_errors_", "oob_prediction_", "oob_decision_function_", "ensemble_errors_"),
}
_NOTHING = type(None)


def _write_shared(fitted: Fitted | FittedCarts) -> State:
    return {
        "schema": parts.write_schema(fitted.schema),
        "cuts": parts.write_cuts(fitted.cuts),
        "classes": fitted.classes,
        "max_bin": fitted.max_bin,
        "seed": fitted.seed,
        "device": fitted.device,
    }


def _read_shared(state: State) -> State:
    check_device_name(state["device"])
    numbers = {name: read_value(state, name, int) for name in ("max_bin", "seed")}
    return {"schema": parts.read_schema(state["schema"]), "device": state["device"], **numbers}


def _check_classes(classes: Any) -> None:
    require(isinstance(classes, np.ndarray) and classes.ndim == 1 and len(classes), "classes")


def write_booster(fitted: Fitted) -> State:
    objective, best = fitted.objective, fitted.best
    return _write_shared(fitted) | {
        "booster": fitted.booster,
        "objective": objective.name,
        "objective_parameters": np.array(objective.parameters, np.float64),
        "is_multi_output": objective.is_multi_output,
        "base_scores": fitted.model.base_scores,
        "start_scores": objective.base_scores,
        "calibration": objective.calibration,
        "intervals": None if fitted.intervals is None else _write_intervals(fitted.intervals),
        "members": [dict(zip(_MEMBER_TYPES, member, strict=True)) for member in fitted.members],
        "held_out": dict(fitted.held_out),
        "seen": _write_seen(fitted.seen),
        "has_margins": fitted.has_margins,
        "exposure": fitted.schema.exposure,
        "learning_rate": fitted.learning_rate,
        "history": fitted.history,
        "search": fitted.search,
        "best": None if best is None else {"iteration": best.iteration, "score": float(best.value)},
        "learner": _MODEL_FORMS[fitted.booster][0](fitted.model),
    }


def read_booster(state: State, task: Task) -> Fitted:
    shared = _read_shared(state)
    objective = _read_objective(state, task)
    shared["schema"] = _read_exposure(state, shared["schema"], objective)
    base_scores = read_array(state, "base_scores", np.float64, objective.n_scores)
    best = state["best"]
    history, search = (read_value(state, name, dict, _NOTHING) for name in ("history", "search"))
    for metrics in [*(history or {}).values(), search or {}]:
        for values in metrics.values():
            require(type(values) is list and {*map(type, values)} == {float}, "history")
    model = _MODEL_FORMS[state["booster"]][1](state["learner"], base_scores, shared["schema"])
    return Fitted(
        booster=state["booster"],
        model=model,
        cuts=parts.read_cuts(state["cuts"], shared["schema"], isinstance(model, Forest)),
        objective=objective,
        classes=state["classes"],
        learning_rate=read_value(state, "learning_rate", float),
        history=history,
        best=None if best is None else Best(read_value(best, "iteration", int), read_value(best, "score", float)),
        search=search,
        has_margins=read_value(state, "has_margins", bool),
        intervals=None if state["intervals"] is None else _read_intervals(state["intervals"], shared["schema"]),
        members=tuple(map(_read_member, state["members"])),
        seen=None if state["seen"] is None else _read_seen(state["seen"]),
        held_out=_read_held_out(state, shared["schema"]),
        **shared,
    )


def _read_held_out(state: State, schema: Schema) -> dict[str, str | int]:
    held_out = read_value(state, "held_out", dict)
    require(held_out.keys() <= {"rounds", "calibration", "intervals"}, "held_out")
    for method in held_out.values():
        is_column = type(method) is int and 0 <= method < schema.n_columns
        require(is_column or (type(method) is str and method in ("random", "last", "splitter")), "held_out")
    return dict(held_out)


def _write_seen(seen: SeenRows | None) -> State | None:
    return None if seen is None else dict(zip(_SEEN_KEYS, seen, strict=True))


def _read_seen(state: State) -> SeenRows:
    seen = SeenRows(
        read_value(state, "n_rows", int),
        read_value(state, "n_last_rows", int),
        read_value(state, "checksum", int, _NOTHING),
        read_array(state, "sketch", np.int64, None),
        read_array(state, "last_sketch", np.int64, None),
        read_value(state, "optimism", float),
        read_value(state, "dispersion", float),
        read_array(state, "at_risk", np.float64, 2, None),
    )
    require((seen.at_risk >= 0).all() and parts.is_ascending(seen.at_risk[0]), "the rows at risk")
    counts = seen.n_rows, seen.n_last_rows, len(seen.sketch), len(seen.last_sketch)
    require(all(0 < count < 2**63 for count in counts) and seen.optimism >= 1 and seen.dispersion >= 0, "seen")
    return seen


def _read_exposure(state: State, schema: Schema, objective: Objective) -> Schema:
    """Return the schema, with the position of the exposure if the model has one."""
    if (position := read_value(state, "exposure", int, _NOTHING)) is None:
        return schema
    require(0 <= position < schema.n_columns and objective.link == "exp" and not state["has_margins"], "the exposure")
    column = schema.columns[position]
    require(column.kind in ("number", "duration") and not column.is_categorical, "the exposure")
    return replace(schema, exposure=position)


def _read_member(state: State) -> Member:
    return Member(*(read_value(state, key, kind) for key, kind in _MEMBER_TYPES.items()))


def _write_intervals(intervals: Intervals) -> State:
    return {
        "learner": parts.write_forest(intervals.model),
        "base_scores": intervals.model.base_scores,
        "unit": float(intervals.objective.parameters[0]),
        "calibration": intervals.objective.calibration,
        **{name: float(getattr(intervals, name)) for name in _BOUND_KEYS},
        "coverage": intervals.coverage,
        "seen": _write_seen(intervals.seen),
    }


def _read_intervals(state: State, schema: Schema) -> Intervals:
    base_scores = read_array(state, "base_scores", np.float64, 2)
    unit = read_value(state, "unit", float)
    objective = Normal(base_scores, (unit, unit), calibration=_read_calibration(state, Normal))
    low, high, floor = (read_value(state, name, float) for name in _BOUND_KEYS)
    coverage = read_value(state, "coverage", float, _NOTHING)
    require(coverage is None or 0 < coverage < 1, "coverage")
    seen = None if state["seen"] is None else _read_seen(state["seen"])
    model = parts.read_forest(state["learner"], base_scores, schema)
    return Intervals(model, objective, low, high, floor, coverage, seen)


def _read_calibration(state: State, kind: type[Objective]) -> np.ndarray:
    calibration = read_array(state, "calibration", np.float64, *kind.calibration_shape)
    require((calibration >= 0).all(), "calibration")
    return calibration


def _read_objective(state: State, task: Task) -> Objective:
    base_scores = read_array(state, "start_scores", np.float64, None)
    classes = state["classes"]
    require(len(base_scores) and (classes is not None) == task.has_classes, "the kind of model")
    require((task, state["objective"]) in OBJECTIVES, "the objective")
    if classes is not None:
        _check_classes(classes)
        require((len(base_scores), len(classes)) in ((1, 2), (len(classes),) * 2), "the number of scores")
    kind = OBJECTIVES[task, state["objective"]]
    parameters = read_array(state, "objective_parameters", np.float64, len(base_scores) if kind.has_parameters else 0)
    n_classes = 0 if classes is None else len(classes)
    n_scores = len(kind.score_names) or (1 if issubclass(kind, JointObjective) else len(base_scores))
    require(len(base_scores) == n_scores, "the number of scores")
    is_multi_output = read_value(state, "is_multi_output", bool)
    calibration = _read_calibration(state, kind)
    return kind(base_scores, tuple(parameters.tolist()), n_classes, is_multi_output, calibration=calibration)


def _write_dart(forest: DartForest) -> State:
    return parts.write_forest(forest) | {"grid_step": float(forest.grid_step), "round_weights": forest.round_weights}


def _read_dart(state: State, base_scores: np.ndarray, schema: Schema) -> DartForest:
    forest = parts.read_forest(state, base_scores, schema)
    weights = read_array(state, "round_weights", np.float64, forest.n_rounds)
    return DartForest(**vars(forest), grid_step=read_value(state, "grid_step", float), round_weights=weights)


def _write_linear(model: LinearModel) -> State:
    terms = model.terms
    return {
        "fills": terms.fills,
        "origins": terms.origins,
        "scales": terms.scales,
        "levels": terms.categories,
        "path": model.path,
    }


def _read_linear(state: State, base_scores: np.ndarray, schema: Schema) -> LinearModel:
    n_numbers = int(np.count_nonzero(schema.is_numeric_feature))
    require(list(state["levels"]) == np.flatnonzero(schema.is_categorical).tolist(), "levels")
    categories = {column: read_array(state["levels"], column, np.float64, None) for column in state["levels"]}
    for column, values in categories.items():
        require(type(column) is int and parts.is_ascending(values), "levels")
        parts.check_codes(values, schema.columns[column])
    fills, origins, scales = (read_array(state, name, np.float64, n_numbers) for name in ("fills", "origins", "scales"))
    n_terms = n_numbers + sum(map(len, categories.values()))
    path = read_array(state, "path", np.float64, None, len(base_scores), 1 + n_terms)
    require(len(path), "path")
    return LinearModel(base_scores, DesignColumns(schema, fills, origins, scales, categories), path)


_MODEL_FORMS: dict[str, tuple[Any, Any]] = {
    "gbtree": (parts.write_forest, parts.read_forest),
    "dart": (_write_dart, _read_dart),
    "gblinear": (_write_linear, _read_linear),
}


def write_carts(fitted: FittedCarts) -> State:
    carts = list_packed(fitted.carts)

    def join(field: str) -> np.ndarray:
        return np.concatenate([getattr(cart, field) for cart in carts])

    surrogates = join("surrogates")
    return _write_shared(fitted) | {
        "n_outputs": len(fitted.value_starts) - 1,
        "levels": parts.write_categories(fitted.categories),
        "n_nodes": join("trees")["n_nodes"].copy(),
        **{key: join(field) for key, field in _PACKED_FIELDS.items()},
        "n_surrogates": np.array([len(cart.surrogates) for cart in carts], np.int32),
        "surrogates": {key: surrogates[field].copy() for key, field in _SURROGATE_FIELDS.items()},
        "attributes": fitted.attributes,
        "votes_hard": fitted.votes_hard,
        "says": fitted.estimator_weights,
        "kept_rows": fitted.kept_rows,
        "draws": None if fitted.draws is None else dict(zip(_DRAW_KEYS, fitted.draws, strict=True)),
    }


def read_carts(state: State, is_classifier: bool, is_forest: bool, has_estimator_weights: bool) -> FittedCarts:
    shared = _read_shared(state)
    classes = state["classes"]
    n_outputs = read_value(state, "n_outputs", int)
    schema, n_values = shared["schema"], read_array(state, "values", np.float64, None, None).shape[1]
    require((classes is not None) == is_classifier, "the kind of model")
    require((state["says"] is not None) == has_estimator_weights, "the kind of model")
    require(0 < n_outputs <= n_values and not (has_estimator_weights and n_outputs > 1), "n_outputs")
    for each in classes or ():
        _check_classes(each)
    value_starts = np.cumsum([0, *map(len, classes)]) if is_classifier else np.arange(n_outputs + 1)
    require(len(value_starts) == n_outputs + 1 and value_starts[-1] == n_values, "the number of values")
    state = state | _spread_over_nodes(state)
    forest = parts.read_forest(state, np.zeros(n_values), schema)
    carts = _split_carts(state, forest, schema)
    require(set(read_value(state, "attributes", dict)) <= _CART_ATTRIBUTES, "attributes")
    require(is_forest or has_estimator_weights or len(carts) == 1, "the number of trees")
    estimator_weights = read_array(state, "says", np.float64, len(carts)) if has_estimator_weights else None
    require(estimator_weights is None or (estimator_weights > 0).all(), "says")
    return FittedCarts(
        carts=PackedCarts(map(pack, carts)) if is_forest else carts,
        categories=forest.categories,
        classes=classes,
        value_starts=value_starts,
        attributes=state["attributes"],
        votes_hard=read_value(state, "votes_hard", bool),
        estimator_weights=estimator_weights,
        cuts=parts.read_cuts(state["cuts"], schema, is_forest),
        draws=None if state["draws"] is None else Draws(*(state["draws"][key] for key in _DRAW_KEYS)),
        kept_rows=None if state["kept_rows"] is None else read_array(state, "kept_rows", np.int64, None),
        **shared,
    )


def _spread_over_nodes(state: State) -> State:
    """Expand the arrays that are saved only for splits or only for leaves to one entry for each node.

    The values that follow from the leaves, such as gains and the weights of splits, are left at zero.
    """

    def read_sizes(name: str, count: int | None) -> np.ndarray:
        require(isinstance(state[name], np.ndarray) and state[name].dtype in _NARROW_TYPES[name], name)
        return read_array(state, name, state[name].dtype, count)

    features = read_sizes("feature", None).astype(np.int32)
    is_split = features != NONE
    n_splits, n_leaves = int(is_split.sum()), int((~is_split).sum())
    spread = {name: np.zeros(len(features)) for name in ("threshold", "gain", "cover", "weight")}
    spread |= {name: np.zeros(len(features), np.int32) for name in ("missing_goes_left", "row_counts")}
    spread["threshold"][is_split] = read_array(state, "threshold", np.float64, n_splits)
    spread["missing_goes_left"][is_split] = read_array(state, "missing_goes_left", bool, n_splits)
    spread["weight"][~is_split] = read_sizes("leaf_weights", n_leaves)
    spread["row_counts"][~is_split] = read_sizes("leaf_row_counts", n_leaves)
    return spread | {"feature": features}


def _split_carts(state: State, forest: Forest, schema: Schema) -> list[Cart]:
    """Cut the forest into single trees, each with its impurities, row counts and surrogates."""
    counts = read_array(state, "n_surrogates", np.int32, len(forest.trees))
    table = np.empty(len(read_array(state["surrogates"], "node", np.int32, int(counts.sum(dtype=np.int64)))), SURROGATE)
    for key, field in _SURROGATE_FIELDS.items():
        table[field] = read_array(state["surrogates"], key, SURROGATE[field].base, len(table), *SURROGATE[field].shape)
    features, n_features = table["feature"], parts.count_features(schema, forest.categories)
    require((counts >= 0).all(), "surrogates")
    require((table["is_categorical"] == np.isin(features, list(forest.categories))).all(), "surrogates")
    require(((features >= 0) & (features < n_features)).all(), "a surrogate")
    stops = np.cumsum(forest.trees["n_nodes"])[:-1]
    impurities = np.split(read_array(state, "impurities", np.float64, len(forest.nodes)), stops)
    row_counts = np.split(read_array(state, "row_counts", np.int32, len(forest.nodes)), stops)
    surrogates = np.split(table, np.cumsum(counts)[:-1])
    carts = []
    for tree, *figures, own in zip(forest.split(1), impurities, row_counts, surrogates, strict=True):
        splits = np.flatnonzero(tree.nodes["feature"] != NONE)
        require(np.isin(own["node"], splits).all() and (np.diff(own["node"]) >= 0).all(), "a surrogate's node")
        sum_from_leaves(tree.nodes, *figures)
        carts.append(Cart(tree.trees, tree.nodes, tree.values, tree.left_categories, figures[0], figures[1], own))
    return carts
