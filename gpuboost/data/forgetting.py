"""Dropping the categories that no prediction can depend on, as they may be people's names or addresses.

A fit ends by emptying the bins of any unused column that has many categories. Most names are dropped only as a model
leaves the process. Each leaves None in its place, so the others keep their codes. `binning/recalling.py` undoes both.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.protocol import FeatureCuts
from gpuboost.data.binning.category_counts import is_shared
from gpuboost.data.schema import FEW_CATEGORIES, ColumnSchema, Schema
from gpuboost.data.spellings import normalise
from gpuboost.data.tables.column import Column
from gpuboost.data.target_statistics import Categories

_NOTHING = np.empty(0)


class CategoryUse(NamedTuple):
    """The codes of the categories that a model uses. Both dicts are keyed by categorical columns of the matrix."""

    needed: dict[int, np.ndarray]  # for a column that a split reads, the codes that it tells from a missing value
    unused: dict[int, np.ndarray]  # for any other column that has many categories, the codes that have a bin

    def trim_schema(self, schema: Schema) -> Schema:
        """Return the schema that a fit keeps, in which a derived column has no categories if it is unused."""
        columns = list(schema.columns)
        for position, codes in self.needed.items():
            column = columns[position]
            # An unneeded name that is another spelling of a needed one is dropped, so it is read as the needed one.
            columns[position] = without_names(column, _find_twins(column, _look_up_names(column, codes)))
        derived = tuple(
            each.without_categories() if self.unused.keys() & {position, *each.sources} else each
            for position, each in enumerate(schema.derived, schema.n_columns)
        )
        return replace(schema, columns=tuple(columns), derived=derived)

    def clear_cuts(self, cuts: list[FeatureCuts]) -> list[FeatureCuts]:
        return [
            each._replace(upper_edges=_NOTHING, top_values=_NOTHING) if column in self.unused else each
            for column, each in enumerate(cuts)
        ]

    def clear_tables(self, tables: Categories) -> Categories:
        return {
            feature: table._replace(categories=_NOTHING, bins=table.bins[:0]) if table.column in self.unused else table
            for feature, table in tables.items()
        }

    def drop_names(self, schema: Schema, spares_few: bool = False) -> Schema:
        """Return the schema without the names of categories that the model does not use.

        With `spares_few`, an unused column keeps its names if they are few, as XGBoost needs them to read a frame.
        """
        columns, kept = list(schema.columns), self.unused | self.needed
        for position in np.flatnonzero(schema.is_categorical[: schema.n_columns]).tolist():
            if columns[position].categories and (position in kept or not spares_few):
                columns[position] = _keep_names(columns[position], kept.get(position, _NOTHING))
        return replace(schema, columns=tuple(columns))


def find_category_use(schema: Schema, models: Sequence[tuple[Categories, np.ndarray]]) -> CategoryUse:
    """Find the categories that some models use. Each is given as its tables of categories and its split features."""
    needed, binned = defaultdict(list), defaultdict(list)
    for tables, features in models:
        used = set(np.unique_values(features).tolist()) if tables else set()
        # A warm start gives the codes of forgotten names to new ones, so a column's tables keep theirs together.
        read = {table.column for feature, table in tables.items() if feature in used}
        for table in tables.values():
            names = schema.matrix_columns[table.column].categories or ()
            if table.column in read:
                needed[table.column].append(table.categories)
            elif table.is_bucketed or max(len(table.categories), len(names)) > FEW_CATEGORIES:
                binned[table.column].append(table.categories)
        for position, each in enumerate(schema.derived, schema.n_columns):
            if position in used or position in needed:
                for source, categories in zip(each.sources[::-1], each.categories[::-1], strict=False):
                    needed[source].append(np.array(categories))  # the categorical sources come last
    return CategoryUse(
        {column: np.concatenate(own) for column, own in needed.items() if column < schema.n_columns},
        {column: np.concatenate(own) for column, own in binned.items() if column not in needed},
    )


def list_ids(column: Column) -> set[str]:
    """Return the texts of a whole column that no model may know, because they are likely to identify a row."""
    if not column.categories:
        return set()
    names, positions = np.unique(np.array(column.categories, object), return_inverse=True)
    return set(names[~is_shared(np.bincount(positions[column.present_values()], minlength=len(names)))])


def without_names(column: ColumnSchema, unwanted: set[str]) -> ColumnSchema:
    if not column.is_categorical or unwanted.isdisjoint(column.categories or ()):
        return column
    names: Any = tuple(None if name in unwanted else name for name in column.categories or ())
    return replace(column, categories=names)


def _keep_names(column: ColumnSchema, codes: np.ndarray) -> ColumnSchema:
    names: Any = column.categories
    kept = _look_up_names(column, codes)
    kept |= _find_twins(column, kept)  # a model of format 4 may have some, and would predict otherwise without them
    has_places = kept or len(names) <= FEW_CATEGORIES  # the bins of a few categories stay, and refer to their codes
    return replace(column, categories=tuple(name if name in kept else None for name in names) if has_places else ())


def _look_up_names(column: ColumnSchema, codes: np.ndarray) -> set[Any]:
    names = column.categories
    return {names[code] for code in np.unique_values(codes).astype(np.intp).tolist()} - {None} if names else set()


def _find_twins(column: ColumnSchema, names: set[Any]) -> set[str]:
    """Return the column's other names that are spelled like one of these."""
    if not names or column.kind == "number" or not (others := column.code_of_category.keys() - names):
        return set()
    spellings = set(map(normalise, names))
    return {name for name in others if normalise(name) in spellings}
