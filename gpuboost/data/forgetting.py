"""Dropping the categories that no prediction can depend on, as they may be people's names or addresses.

A fit ends by emptying the bins of any unused column that has many categories. Names are dropped only as a model leaves
the process. Each leaves None in its place, so the others keep their codes. `binning/recalling.py` undoes both.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.protocol import FeatureCuts
from gpuboost.data.schema import FEW_CATEGORIES, ColumnSchema, Schema
from gpuboost.data.spellings import normalise
from gpuboost.data.target_statistics import Categories

_NOTHING = np.empty(0)


class CategoryUse(NamedTuple):
    """Both are by the categorical columns of X, and hold categories as the intake encodes them."""

    needed: dict[int, np.ndarray]  # for a column that a split reads, those that it tells from a missing value
    idle: dict[int, np.ndarray]  # for any other that has many categories, those that have a bin

    def empty_derivations(self, schema: Schema) -> Schema:
        derived = tuple(
            each._replace(categories=((),) * len(each.categories), means=())
            if self.idle.keys() & each.sources
            else each
            for each in schema.derived
        )
        return replace(schema, derived=derived)

    def empty_cuts(self, cuts: list[FeatureCuts]) -> list[FeatureCuts]:
        return [
            each._replace(upper_edges=_NOTHING, top_values=_NOTHING) if column in self.idle else each
            for column, each in enumerate(cuts)
        ]

    def empty_tables(self, tables: Categories) -> Categories:
        return {
            feature: table._replace(categories=_NOTHING, bins=table.bins[:0]) if table.column in self.idle else table
            for feature, table in tables.items()
        }

    def drop_names(self, schema: Schema, spares_few: bool = False) -> Schema:
        """`spares_few` leaves an unused column its names if they are few. XGBoost cannot read a frame without them."""
        columns, kept = list(schema.columns), self.idle | self.needed
        for position in np.flatnonzero(schema.is_categorical[: schema.n_columns]).tolist():
            if columns[position].categories and (position in kept or not spares_few):
                columns[position] = _keep_names(columns[position], kept.get(position, _NOTHING))
        return replace(schema, columns=tuple(columns))


def find_category_use(schema: Schema, models: Sequence[tuple[Categories, np.ndarray]]) -> CategoryUse:
    """Each model is given as its tables of categories, and the features that it splits on."""
    needed, binned = defaultdict(list), defaultdict(list)
    for tables, features in models:
        used = set(np.unique_values(features).tolist()) if tables else set()
        for feature, table in tables.items():
            names = schema.matrix_columns[table.column].categories or ()
            if feature in used:
                needed[table.column].append(table.categories)
            elif table.is_grouped or max(len(table.categories), len(names)) > FEW_CATEGORIES:
                binned[table.column].append(table.categories)
        for position, each in enumerate(schema.derived, schema.n_columns):
            if position in used or position in needed:
                for source, categories in zip(each.sources[::-1], each.categories[::-1], strict=False):
                    needed[source].append(np.array(categories))  # the categorical sources come last
    own = [column for column in {*needed, *binned} if column < schema.n_columns]
    return CategoryUse(
        {column: np.concatenate(needed[column]) for column in own if column in needed},
        {column: np.concatenate(binned[column]) for column in own if column not in needed},
    )


def _keep_names(column: ColumnSchema, codes: np.ndarray) -> ColumnSchema:
    """Another spelling of a kept name stays too, or `predict` would begin to take it for that name."""
    names: Any = column.categories
    kept = {names[code] for code in np.unique_values(codes).astype(np.intp).tolist()}
    if len(kept) == len(column.code_of_category):
        return column
    if kept and column.kind != "number":
        spellings = {normalise(str(name)) for name in kept}
        kept = {name for name in column.code_of_category if normalise(name) in spellings}
    has_places = kept or len(names) <= FEW_CATEGORIES  # the bins of a few categories stay, and refer to their codes
    return replace(column, categories=tuple(name if name in kept else None for name in names) if has_places else ())
