"""Pairs of categorical columns. Each pair becomes a derived column, with a category for each combination of theirs.

A booster makes these columns from its own rows' codes, and the binned table need not have them. So the folds of a
search can try pairs without being binned again, and each fold knows only the combinations of its training rows.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import takewhile

import numpy as np

from gpuboost.backends.protocol import Backend, CategoryCodes, FeatureCuts
from gpuboost.collective import RowPartition
from gpuboost.data.binning.binned_table import BinnedTable
from gpuboost.data.binning.category_counts import count_values, merge_counts
from gpuboost.data.derivations import Derivation
from gpuboost.data.schema import Schema
from gpuboost.data.tables.deriving import number_known
from gpuboost.data.target_statistics import BUCKETS_ONLY, Bucketed, read_codes
from gpuboost.formulas.layouts.records import MISSING_BIN

Pair = tuple[int, int]  # the positions of two categorical columns


def declare_pairs(schema: Schema, pairs: Iterable[Pair]) -> Schema:
    """Return the schema with a column for each of these pairs. A new one knows no combination yet."""
    known = schema.pairs
    added = tuple(Derivation("pair", pair, ((), ())) for pair in pairs if pair not in known)
    return replace(schema, derived=schema.derived + added) if added else schema


def learn_pairs(
    backend: Backend, table: Bucketed, schema: Schema, pairs: Collection[Pair], row_partition: RowPartition
) -> Schema:
    """Return the schema with these pairs, each with the combinations that several of these rows have.

    A combination that only one row has could identify that row, so it counts as missing.
    """
    if not pairs:
        return schema
    schema = declare_pairs(schema, pairs)
    derived = list(schema.derived)
    for place, pair in enumerate(derived):
        if pair.kind != "pair" or pair.combinations or pair.sources not in pairs:
            continue
        first, second = (read_codes(backend, table, source) for source in pair.sources)
        cells = number_cells(first, second, first.categories, second.categories)
        counts = merge_counts(row_partition.gather(count_values(cells, None)))
        places = np.divmod(counts.values[counts.n_rows > 1].astype(np.int64), len(second.categories) or 1)
        (firsts, major), (seconds, minor) = (np.unique(each, return_inverse=True) for each in places)
        derived[place] = pair._replace(
            categories=(tuple(first.categories[firsts].tolist()), tuple(second.categories[seconds].tolist())),
            combinations=tuple((major * len(seconds) + minor).tolist()),
        )
    return replace(schema, derived=tuple(derived))


def code_pairs(backend: Backend, table: Bucketed, schema: Schema) -> Bucketed:
    """Return the table with the codes of the schema's pairs. It gets bins for them only when they are bucketed."""
    coded = []
    for position in schema.pairs.values():
        *categories, combinations = schema.known_values[position]
        pair = schema.derived[position - schema.n_columns]
        first, second = (read_codes(backend, table, source) for source in pair.sources)
        places = number_known(combinations, number_cells(first, second, *categories))
        codes = np.nan_to_num(places + 1).astype(np.int32)
        coded.append(CategoryCodes(position, np.arange(len(combinations), dtype=np.float64), codes))
    bins = table.bins._replace(category_codes=(*coded, *table.bins.category_codes))
    return table._replace(bins=bins, cuts=table.cuts + [BUCKETS_ONLY] * (schema.width - len(table.cuts)))


def adopt_pairs(table: BinnedTable, schema: Schema, cuts: list[FeatureCuts]) -> BinnedTable:
    """Return the table with the pairs that a fit to it has learned. Their bins are blank, as no booster reads those."""
    own, width = table.schema.derived, table.schema.width
    if not schema.pairs:
        return table
    derived = [learned if each.kind == "pair" else each for each, learned in zip(own, schema.derived, strict=False)]
    added = list(takewhile(lambda each: each.kind == "pair", schema.derived[len(own) :]))
    wide = replace(table.schema, derived=(*derived, *added))
    if not added:
        return replace(table, schema=wide)
    cells = dict.fromkeys(range(width, wide.width), np.full(table.bins.n_rows, MISSING_BIN, np.uint8))
    return table.on_host(keeps_home=True).with_features(wide, table.cuts + cuts[width : wide.width], cells)


def number_cells(first: CategoryCodes, second: CategoryCodes, *known: np.ndarray) -> np.ndarray:
    """Return each row's cell in the grid of the known categories of two columns, or NaN if it lies in none."""
    major, minor = (
        np.append(np.nan, number_known(own, coded.categories))[coded.codes]
        for coded, own in zip((first, second), known, strict=True)
    )
    return major * len(known[1]) + minor
