"""Writing the parts of a fitted model as plain data, and reading them back.

Reading checks everything, because the compiled code checks no index. Child numbers, depths and the numbers of category
sets follow from the order of the nodes, so they are computed and never stored.
"""

from copy import copy
from dataclasses import fields
from itertools import groupby
from typing import Any, get_args

import numpy as np

from gpuboost.backends.protocol import FeatureCuts
from gpuboost.data.derivations import CALENDAR_PARTS, NAME_PATTERNS, PROJECTIONS, Derivation
from gpuboost.data.schema import DATE_ORDERS, INTEGER_TYPES, ColumnSchema, Kind, Notation, Rounding, Schema
from gpuboost.data.target_statistics import MAX_RESPONSES, N_BUCKETS, Categories, CategoryTable
from gpuboost.data.terms import TextScorer
from gpuboost.data.zones import Zone
from gpuboost.formulas.layouts.records import CATEGORY_WORDS, MAX_CATEGORY_BINS, NONE
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.io.container import UnreadableModelError
from gpuboost.limits import MAX_BIN, MAX_COLUMNS
from gpuboost.trees.forest import FITTED_NODE, FITTED_TREE, FittedNodeArray, FittedTreeArray, Forest

State = dict[str, Any]

_NODE_FIELDS = ("feature", "threshold", "missing_goes_left", "gain", "cover", "weight")
_DERIVATION_KEYS = ("kind", "sources", "categories", "means", "word", "combinations", "scalings", "weights")


def require(condition: Any, part: str) -> None:
    if not condition:
        raise UnreadableModelError(f"it is corrupt: {part} cannot be right")


def read_array(state: State, name: str, dtype: Any, *shape: int | None) -> np.ndarray:
    """Return an array of the state, after checking its dtype and shape. None in the shape allows any size."""
    array = state[name]
    require(isinstance(array, np.ndarray) and array.dtype == dtype and array.ndim == len(shape), name)
    require(all(wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True)), f"the size of {name}")
    return np.require(np.asarray(array), requirements=["C", "A", "W"])


def read_value(state: State, name: str, *kinds: type) -> Any:
    require(type(state[name]) in kinds, name)
    return state[name]


def is_ascending(values: np.ndarray) -> bool:
    return bool((values[:-1] < values[1:]).all()) and not np.isnan(values).any()


def write_schema(schema: Schema) -> State:
    """Return a schema as plain data. A run of equal columns is written once, with its length."""
    columns = (
        {
            "kind": column.kind,
            "is_categorical": column.is_categorical,
            "levels": column.categories,
            "origin": column.origin,
            "was_text": column.was_text,
            "rounding": column.rounding,
            "integer_type": column.integer_type,
            "notation": tuple(column.notation),
            "zone": column.zone and tuple(column.zone),
            "joins_twins": column.joins_twins,
        }
        for column in schema.columns
    )
    runs = [column | {"count": len(list(run))} for column, run in groupby(columns)]
    return {
        "names": schema.names,
        "columns": runs,
        "derived": [{key: getattr(each, key) for key in _DERIVATION_KEYS} for each in schema.derived],
        "text_scorers": {
            column: {each.name: copy(getattr(scorer, each.name)) for each in fields(scorer)}
            for column, scorer in schema.text_scorers.items()
        },
        "gaps": schema.gaps,
        "was_sparse": schema.was_sparse,
    }


def read_schema(state: State) -> Schema:
    columns: list[ColumnSchema] = []
    for run in state["columns"]:
        categories = read_value(run, "levels", tuple, type(None))
        is_categorical = read_value(run, "is_categorical", bool)
        require(
            run["kind"] in get_args(Kind) and 0 < read_value(run, "count", int) <= MAX_COLUMNS - len(columns),
            "a column",
        )
        require(
            categories is None or {*map(type, categories)} <= {int if run["kind"] == "number" else str, type(None)},
            "a column's categories",
        )
        require(abs(read_value(run, "origin", int)) < 2**1023, "a column's origin")
        require(is_categorical or categories is None or (categories and None not in categories), "a column's order")
        require(run["rounding"] in (None, *get_args(Rounding)), "a column's rounding")
        require(run["integer_type"] in (None, *INTEGER_TYPES), "a column's type")
        details = read_value(run, "was_text", bool), run["rounding"], run["integer_type"]
        reading = _read_notation(run), _read_zone(run), read_value(run, "joins_twins", bool)
        column = ColumnSchema(run["kind"], is_categorical, categories, run["origin"], *details, *reading)
        columns += [column] * run["count"]
    names = read_value(state, "names", tuple, type(None))
    require(
        columns and (names is None or ({*map(type, names)} == {str} and len({*names}) == len(names) == len(columns))),
        "names",
    )
    derived = tuple(_read_derivation(each, columns) for each in state["derived"])
    derived = _attach_scorers(derived, read_value(state, "text_scorers", dict), columns)
    gaps = read_value(state, "gaps", tuple, type(None))
    require(all(type(each) is int for each in gaps or ()), "gaps")
    return Schema(tuple(columns), names, derived, gaps, read_value(state, "was_sparse", bool))


def _read_notation(run: State) -> Notation:
    mark, unit, order, first_year, counts_minutes, multiplies = read_value(run, "notation", tuple)
    require(mark in ("", ".", ",") and type(unit) is str and order in ("", *DATE_ORDERS), "a column's notation")
    require(type(first_year) is int and (first_year == 0 or 1900 <= first_year < 2000), "a column's century")
    return Notation(mark, unit, order, first_year, counts_minutes is True, multiplies is True)


def _read_zone(run: State) -> Zone | None:
    if read_value(run, "zone", tuple, type(None)) is None:
        return None
    name, offsets, changes = run["zone"]
    require(run["kind"] == "date" and type(name) is str and len(offsets) == len(changes) + 1, "a time zone")
    require(all(type(each) is int and abs(each) < 86_400 for each in offsets), "a time zone's offsets")
    are_times = all(type(each) is int and abs(each) < 2**53 for each in changes)
    require(are_times and is_ascending(np.array(changes)), "a time zone's changes")
    return Zone(name, tuple(offsets), tuple(changes))


def _read_derivation(state: State, columns: list[ColumnSchema]) -> Derivation:
    derivation = Derivation(**{key: state[key] for key in _DERIVATION_KEYS})
    kind, sources, categories, means, word, _, combinations, scalings, weights = derivation
    require(kind in NAME_PATTERNS and type(word) is str, "a derived column")
    require(all(type(source) is int and 0 <= source < len(columns) for source in sources), "a derived column's sources")
    n_named = ("{0}" in NAME_PATTERNS[kind]) + ("{1}" in NAME_PATTERNS[kind])  # a weighted sum names none of them
    require(len(sources) == n_named if n_named else len({*sources}) == len(sources) > 1, "a derived column's sources")
    require(kind not in CALENDAR_PARTS or columns[sources[0]].kind == "date", "a calendar part")
    n_categorical = {"pair": 2, "excess": 1, "value": 1, "ridge": len(sources)}.get(kind, 0)
    require(len(categories) == n_categorical, "a derived column's categories")
    require(all(is_ascending(np.array(each, np.float64)) for each in categories), "a derived column's categories")
    require(np.array(means, np.float64).shape == (len(categories[0]) if kind == "excess" else 0,), "the means")
    n_cells = len(categories[0]) * len(categories[1]) if kind == "pair" else 0
    require(all(type(each) is int and 0 <= each < n_cells for each in combinations), "a pair's combinations")
    require(is_ascending(np.array(combinations)), "a pair's combinations")
    n_scaled = len(sources) * (kind in PROJECTIONS)
    require(len(scalings) == n_scaled and all(abs(at) < np.inf > spread > 0 for at, spread in scalings), "a scaling")
    require(len(weights) == (sum(map(len, categories)) if kind == "ridge" else n_scaled), "a derived column's weights")
    require(all(type(each) is int and abs(each) < 2**31 for each in weights), "a derived column's weights")
    return derivation


def _attach_scorers(
    derived: tuple[Derivation, ...], states: dict[int, State], columns: list[ColumnSchema]
) -> tuple[Derivation, ...]:
    runs = [
        (sources[0], len(list(run)))
        for (kind, sources), run in groupby(derived, lambda each: each[:2])
        if kind == "text"
    ]
    require([column for column, _ in runs] == list(states), "the text scores")
    require(all(columns[column].kind in ("text", "mixed") for column in states), "a text score's column")
    scorers = {column: _read_scorer(states[column], n_scores) for column, n_scores in runs}
    return tuple(each._replace(scorer=scorers[each.sources[0]]) if each.kind == "text" else each for each in derived)


def _read_scorer(state: State, n_scores: int) -> TextScorer:
    terms, responses, correlations = (read_value(state, name, tuple) for name in ("terms", "responses", "correlations"))
    require({*map(type, terms)} == {str} and len({*terms}) == len(terms), "the terms")
    require([*map(type, responses + correlations)] == [int] * n_scores + [float] * n_scores, "a text score")
    require(len(responses) == n_scores and min(responses) >= 0 and max(responses) < MAX_RESPONSES, "a text score")
    n_texts = read_array(state, "n_texts", np.int32, len(terms))
    weights = read_array(state, "weights", np.int32, len(terms), n_scores)
    return TextScorer(read_value(state, "by_character", bool), terms, n_texts, weights, responses, correlations)


def write_cuts(cuts: list[FeatureCuts]) -> State:
    return {
        "n_bins": np.array([len(each.top_values) for each in cuts], np.int64),
        "upper_edges": np.concatenate([np.empty(0), *(each.upper_edges for each in cuts)]),
        "top_values": np.concatenate([np.empty(0), *(each.top_values for each in cuts)]),
        "is_exact": np.array([each.is_exact for each in cuts], bool),
        "has_rare_levels": np.array([each.has_rare_categories for each in cuts], bool),
    }


def read_cuts(state: State, schema: Schema, are_needed: bool) -> list[FeatureCuts]:
    n_bins = read_array(state, "n_bins", np.int64, schema.width if are_needed else 0)
    if not are_needed:
        return []
    require(((n_bins >= 0) & (n_bins < np.where(schema.is_categorical, MAX_CATEGORY_BINS, MAX_BIN))).all(), "n_bins")
    stops = np.cumsum(n_bins)
    values = (
        np.split(read_array(state, name, np.float64, stops[-1]), stops[:-1]) for name in ("upper_edges", "top_values")
    )
    flags = (read_array(state, name, bool, len(n_bins)).tolist() for name in ("is_exact", "has_rare_levels"))
    return list(map(FeatureCuts, *values, *flags))


def write_categories(categories: Categories) -> list[State]:
    return [
        {
            "feature": feature,
            "column": table.column,
            "levels": table.categories,
            "bins": table.bins,
            "is_grouped": table.is_bucketed,
            "holds_counts": table.holds_counts,
            "correlation": table.correlation,
        }
        for feature, table in categories.items()
    ]


def _read_categories(states: list[State], schema: Schema) -> Categories:
    categories: Categories = {}
    for state in states:
        feature, column = read_value(state, "feature", int), read_value(state, "column", int)
        values = read_array(state, "levels", np.float64, None)
        is_bucketed = read_value(state, "is_grouped", bool)
        bins = read_array(state, "bins", np.uint8, len(values))
        require(0 <= column < schema.width and schema.is_categorical[column], "a categorical column")
        require(feature == column or (is_bucketed and feature >= schema.width), "a feature's column")
        require(
            is_ascending(values) and not (is_bucketed and bins.max(initial=0) > N_BUCKETS), "a feature's categories"
        )
        check_codes(values, schema.matrix_columns[column])
        details = read_value(state, "holds_counts", bool), read_value(state, "correlation", float)
        categories[feature] = CategoryTable(column, values, bins, is_bucketed, *details)
    extra = sorted(feature for feature in categories if feature >= schema.width)
    require(sorted(categories) == [*np.flatnonzero(schema.is_categorical), *extra], "the categorical features")
    require(extra == list(range(schema.width, schema.width + len(extra))), "the features")
    return categories


def check_codes(values: np.ndarray, column: ColumnSchema) -> None:
    require(column.categories is None or ((values >= 0) & (values < len(column.categories))).all(), "a category's code")


def count_features(schema: Schema, categories: Categories) -> int:
    return max(schema.width, max(categories, default=0) + 1)


def write_forest(forest: Forest) -> State:
    return {
        "levels": write_categories(forest.categories),
        "n_nodes": forest.trees["n_nodes"].copy(),
        **{name: forest.nodes[name].copy() for name in _NODE_FIELDS},
        "values": forest.values.copy(),
        "left_levels": forest.left_categories.copy(),
    }


def read_forest(state: State, base_scores: np.ndarray, schema: Schema) -> Forest:
    categories = _read_categories(state["levels"], schema)
    n_nodes = read_array(state, "n_nodes", np.int32, None)
    n_outputs = len(base_scores)
    values = read_array(state, "values", np.float64, int(n_nodes.sum(dtype=np.int64)), None)
    width = values.shape[1]
    require(len(n_nodes) and (n_nodes > 0).all() and len(values) < 2**31, "n_nodes")
    require(n_outputs and width in (1, n_outputs) and len(n_nodes) * width % n_outputs == 0, "the number of trees")
    trees = np.zeros(len(n_nodes), FITTED_TREE)
    nodes = np.empty(len(values), FITTED_NODE)
    trees["n_nodes"], trees["output"] = n_nodes, np.arange(len(trees)) * width % n_outputs
    for name in _NODE_FIELDS:
        nodes[name] = read_array(state, name, FITTED_NODE[name], len(nodes))
    require(((nodes["feature"] >= NONE) & (nodes["feature"] < count_features(schema, categories))).all(), "a feature")
    require(((nodes["missing_goes_left"] >> 1) == 0).all() and not np.isnan(nodes["threshold"]).any(), "a split")
    require(_number_children(trees, nodes), "a tree's shape")
    has_categories = np.isin(nodes["feature"], list(categories))
    nodes["category_set"] = np.where(has_categories, np.cumsum(has_categories) - 1, NONE)
    left_categories = read_array(state, "left_levels", np.uint32, int(has_categories.sum()), CATEGORY_WORDS)
    return Forest(base_scores, trees, nodes, values, left_categories, categories)


@entry_point
def _number_children(trees: FittedTreeArray, nodes: FittedNodeArray) -> bool:
    """Fill in each node's left child and each tree's depth. Return False if some tree's nodes form no tree."""
    root = 0
    for tree in range(len(trees)):
        n_reached = level_stop = 1
        for index in range(trees[tree].n_nodes):
            if index == n_reached:
                return False
            if index == level_stop:
                trees[tree].depth = trees[tree].depth + 1
                level_stop = n_reached
            node = nodes[root + index]
            node.left_child = NONE if node.feature == NONE else n_reached
            n_reached += 2 * (node.feature != NONE)
        if n_reached != trees[tree].n_nodes:
            return False
        root += n_reached
    return True
