"""Writing XGBoost's JSON, which Treelite and the ONNX converters read too."""

import json
from collections import Counter
from typing import Any

import numpy as np

from gpuboost.explain.ensemble import Ensemble
from gpuboost.formulas.layouts.records import NONE
from gpuboost.io.files import FilePath, replace_file
from gpuboost.warning import warn

_LARGEST = float(np.finfo(np.float32).max)
_MOST_CATEGORY = 2**24 - 1
_MOST_NAMED_CODES = 2**20
_INT64_TYPE = 15  # in XGBoost's list of array types
_NO_PARENT = 2**31 - 1
# Each with the base_score whose raw score is zero. Ours goes into the first trees, which every version reads alike.
_OBJECTIVES: dict[str, tuple[dict[str, Any], float]] = {
    "identity": ({"name": "reg:squarederror", "reg_loss_param": {"scale_pos_weight": "1"}}, 0.0),
    "logistic": ({"name": "binary:logistic", "reg_loss_param": {"scale_pos_weight": "1"}}, 0.5),
    "sigmoid": ({"name": "reg:logistic", "reg_loss_param": {"scale_pos_weight": "1"}}, 0.5),
    "exp": ({"name": "count:poisson", "poisson_regression_param": {"max_delta_step": "0.7"}}, 1.0),
    "softmax": ({"name": "multi:softprob"}, 0.0),
}
_UNWRITABLE_LINKS = {
    "sorted": "the sorting that keeps several quantiles from crossing",
    "expm1": "a prediction of exp(score) - 1. Fit squared error to log1p(y) instead",
    "first": "a mean with its spread",
}


def export(ensemble: Ensemble, path: FilePath, score_scale: float, names_categories: bool) -> None:
    replace_file(path, [write_json(make_document(ensemble, score_scale, names_categories))])


def write_json(document: dict[str, Any]) -> bytes:
    return json.dumps(document, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()


def make_document(ensemble: Ensemble, score_scale: float, names_categories: bool = True) -> dict[str, Any]:
    forest = ensemble.forest
    n_columns = len(ensemble.names)
    if ensemble.link in _UNWRITABLE_LINKS:
        raise ValueError(f"XGBoost's format cannot hold {_UNWRITABLE_LINKS[ensemble.link]}.")
    if len(ensemble.walked.nodes) > len(forest.nodes):
        raise ValueError("XGBoost's format cannot hold surrogate splits.")
    n_outputs = len(forest.base_scores)
    width = forest.values.shape[1]
    conditions = _convert_thresholds(ensemble)
    trees = list[dict[str, Any]]()
    outputs = list[int]()
    for index, root in enumerate(ensemble.roots.tolist()):
        shape, order = _shape_tree(ensemble, root)
        for component in range(width):
            outputs.append(int(forest.trees["output"][index]) + component)
            values = (
                forest.values[order, component] + forest.base_scores[outputs[-1]] * (len(trees) < n_outputs)
            ) * score_scale
            if not (np.abs(values) <= _LARGEST).all():
                raise ValueError(f"XGBoost's format cannot hold a leaf of {np.abs(values).max():g}: it is float32.")
            numbers = {
                "base_weights": values,
                "split_conditions": np.where(ensemble.is_split[order], conditions[order], values),
            }
            trees.append({**shape, "id": len(trees), **{name: _as_floats(each) for name, each in numbers.items()}})

    (objective, base_score), is_softmax = _OBJECTIVES[ensemble.link], ensemble.link == "softmax"
    if is_softmax and n_outputs < 2:
        raise ValueError("XGBoost's format cannot hold a classifier of a single class.")
    model = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(0, len(trees) + 1, n_outputs)),
        "tree_info": outputs,
        "trees": trees,
        **(_name_categories(ensemble) if names_categories and len(forest.left_categories) else {}),
    }
    learner = {
        "attributes": {},
        "feature_names": _legal_names(ensemble),
        "feature_types": ["c" if is_categorical else "float" for is_categorical in ensemble.schema.is_categorical],
        "gradient_booster": {"name": "gbtree", "model": model},
        "learner_model_param": {
            "base_score": str(base_score),
            "boost_from_average": "0",
            "num_class": str(n_outputs if is_softmax else 0),
            "num_feature": str(n_columns),
            "num_target": str(1 if is_softmax else n_outputs),
        },
        "objective": objective | ({"softmax_multiclass_param": {"num_class": str(n_outputs)}} if is_softmax else {}),
    }
    return {"learner": learner, "version": [2, 1, 0]}


def _name_categories(ensemble: Ensemble) -> dict[str, Any]:
    """By these XGBoost, from 3.1 on, recodes a frame's own categories. A category's position is what `encode` gives."""
    columns = ensemble.schema.matrix_columns
    tables = ensemble.forest.categories.values()
    greatest = {table.column: table.categories.max(initial=0) for table in tables}
    encodings: list[dict[str, Any]] = []
    for position, column in enumerate(columns):
        if not column.is_categorical:
            encodings.append({"offsets": [], "values": []})
        elif column.kind in ("text", "mixed"):
            texts = [str(each).encode() for each in column.categories or ()]
            characters = np.frombuffer(b"".join(texts), np.int8)
            encodings.append({"offsets": np.cumsum([0, *map(len, texts)]).tolist(), "values": characters.tolist()})
        elif column.categories is not None or greatest.get(position, 0) < _MOST_NAMED_CODES:
            numbers = column.categories or range(int(greatest.get(position, 0)) + 1)
            encodings.append({"type": _INT64_TYPE, "values": list(numbers)})
        else:
            message = f"{ensemble.schema.title(position)} has codes too large to list, so no category names are stored."
            warn(f"{message} Give XGBoost what encode gives, and no category dtype.")
            return {}
    counts = [len(each["values"]) if "type" in each else max(len(each["offsets"]) - 1, 0) for each in encodings]
    ascending = [position for count in counts for position in range(count)]
    names = {"enc": encodings, "feature_segments": np.cumsum([0, *counts]).tolist(), "sorted_idx": ascending}
    return {"cats": names} if ascending else {}


def _as_floats(values: np.ndarray) -> list[float]:
    """By their shortest float32 digits, which XGBoost's parser reads exactly."""
    return list(map(float, np.clip(values, -_LARGEST, _LARGEST).astype(np.float32).astype(str)))


def _legal_names(ensemble: Ensemble) -> list[str]:
    names = list(ensemble.names if ensemble.schema.names else ())
    counts = Counter(names)  # a user's column may be named like a derived one
    if illegal := [name for name in names if {*"[]<"} & {*name} or not name.isprintable() or counts[name] > 1]:
        warn(f"XGBoost refuses the name {illegal[0]!r}, so the exported columns go by position.")
    return [] if illegal else names


def _convert_thresholds(ensemble: Ensemble) -> np.ndarray:
    """XGBoost sends a row left if float32(x) is below its threshold, so that is the next float32 above ours."""
    nodes = ensemble.forest.nodes
    is_numeric = ensemble.is_split & (nodes["category_set"] == NONE)
    thresholds = np.clip(nodes["threshold"], -_LARGEST, _LARGEST)
    if (is_huge := is_numeric & np.isfinite(nodes["threshold"]) & (np.abs(thresholds) == _LARGEST)).any():
        title = ensemble.schema.title(int(ensemble.columns[is_huge][0]))
        raise ValueError(f"{title} has a threshold that XGBoost's format cannot hold: it is float32.")
    nearest = thresholds.astype(np.float32)
    above = np.where(nearest > thresholds, nearest, np.nextafter(nearest, np.float32(_LARGEST)))
    distinct = np.unique(np.column_stack([ensemble.columns, thresholds, above])[is_numeric], axis=0)
    if (collides := (distinct[1:, ::2] == distinct[:-1, ::2]).all(axis=1)).any():
        title = ensemble.schema.title(int(distinct[1:][collides][0, 0]))
        message = f"{title} has thresholds that collide in float32, so XGBoost will send some rows another way."
        warn(f"{message} Subtract an offset from the column, and refit.")
    return above


def _shape_tree(ensemble: Ensemble, root: int) -> tuple[dict[str, Any], np.ndarray]:
    """All but the values, and our node for each of XGBoost's.

    XGBoost sends listed categories right and any other left. So where ours go right as missing, the sides swap.
    """
    nodes = ensemble.forest.nodes
    levels_in_order = [np.array([root])]
    while len(splits := levels_in_order[-1][ensemble.is_split[levels_in_order[-1]]]):
        swaps = (nodes["category_set"][splits] != NONE) & (nodes["missing_goes_left"][splits] == 0)
        lefts = root + nodes["left_child"][splits]
        levels_in_order.append(np.column_stack([lefts + swaps, lefts + ~swaps]).reshape(-1))
    order = np.concatenate(levels_in_order)
    own, is_split = nodes[order], ensemble.is_split[order]
    has_categories = own["category_set"] != NONE
    lefts = np.where(is_split, 2 * np.cumsum(is_split) - 1, NONE)
    listed = [_list_categories(ensemble, node) for node in order[has_categories]]
    sizes = np.array(list(map(len, listed)), np.int64)
    integers = {
        "left_children": lefts,
        "right_children": lefts + is_split,
        "parents": np.append(_NO_PARENT, np.repeat(np.flatnonzero(is_split), 2)),
        "split_indices": np.maximum(ensemble.columns[order], 0),
        "split_type": has_categories,
        "default_left": own["missing_goes_left"] | has_categories,
        "categories": np.concatenate([sizes[:0], *listed]),
        "categories_nodes": np.flatnonzero(has_categories),
        "categories_segments": np.cumsum(sizes) - sizes,
        "categories_sizes": sizes,
    }
    sizes_in_words = {"num_deleted": "0", "num_feature": str(len(ensemble.names)), "num_nodes": str(len(order))}
    return {
        **{name: values.astype(np.int64).tolist() for name, values in integers.items()},
        "loss_changes": _as_floats(np.nan_to_num(own["gain"])),
        "sum_hessian": _as_floats(own["cover"]),
        "tree_param": sizes_in_words | {"size_leaf_vector": "1"},
    }, order


def _list_categories(ensemble: Ensemble, node: int) -> np.ndarray:
    """Those that do not go with the missing."""
    categories, goes_left = ensemble.left_categories(node)
    if not ((categories >= 0) & (categories <= _MOST_CATEGORY) & (categories == np.floor(categories))).all():
        title = ensemble.schema.title(int(ensemble.columns[node]))
        raise ValueError(
            f"{title} has categories that XGBoost's format cannot hold: it takes whole numbers from 0 to "
            f"{_MOST_CATEGORY:,}. Give them as text."
        )
    listed = categories[goes_left != bool(ensemble.forest.nodes["missing_goes_left"][node])].astype(np.int64)
    return listed if len(listed) else np.array([int(categories.max(initial=0)) + 1])  # XGBoost reads no empty list
