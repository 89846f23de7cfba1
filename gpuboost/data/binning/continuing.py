"""The bins of a warm start, which tell its own rows apart and still serve the earlier trees.

The rows are first cut as a new fit would cut them. A column whose earlier bins do about as well keeps those, so on the
same rows nothing changes.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuboost.backends.protocol import FeatureCuts
from gpuboost.data.binning.category_counts import Counts, warn_if_one_sided
from gpuboost.data.binning.cutting import AddCategories
from gpuboost.data.binning.recalling import list_blank_columns
from gpuboost.data.schema import Schema
from gpuboost.formulas.layouts.records import MAX_CATEGORY_BINS
from gpuboost.limits import MAX_BIN
from gpuboost.warning import warn


class EarlierBins(NamedTuple):
    """What a warm start needs to know of the earlier fit, to bin its own rows."""

    schema: Schema
    cuts: list[FeatureCuts]
    # A booster sends rows down its earlier trees by their bins, so each threshold of these nodes must stay an edge.
    nodes: np.ndarray | None = None
    max_categories: int = MAX_CATEGORY_BINS - 1  # a column that has this many bins gets none for further categories
    has_buckets: bool = True  # whether those further categories are learned by target statistics
    # For each column that a tree splits, the categories that it tells apart. A table with almost none draws a warning.
    used_categories: dict[int, np.ndarray] = {}  # noqa: RUF012, as it is never changed in place


def drop_stale_codes(schema: Schema, earlier: Schema) -> Schema:
    """Return a warm start's schema, in which no derived column refers to the codes of names that are lost.

    A column that had forgotten all its names takes those of the new table, and these may be fewer or more.
    """
    recoded = {
        position
        for position, (own, old) in enumerate(zip(schema.columns, earlier.columns, strict=True))
        if old.categories and not old.code_of_category and len(own.categories or ()) != len(old.categories)
    }
    derived = (each.without_categories() if recoded.intersection(each.sources) else each for each in schema.derived)
    return replace(schema, derived=tuple(derived))


def plan_categories(earlier: EarlierBins) -> dict[int, AddCategories]:
    """Return, for each column whose categories the model knows, the function that adds the new ones."""
    columns = set(np.flatnonzero(earlier.schema.is_categorical).tolist())
    blank = list_blank_columns(earlier.schema, earlier.cuts)
    return {column: partial(_add_categories, earlier, column) for column in columns.difference(blank)}


def continue_cuts(earlier: EarlierBins, own_cuts: list[FeatureCuts]) -> list[FeatureCuts]:
    """Return the cuts of a warm start, given those that a new fit would choose for its numeric columns."""
    cuts, blank, nodes = own_cuts[:], set(list_blank_columns(earlier.schema, earlier.cuts)), earlier.nodes
    for feature, (old, own) in enumerate(zip(earlier.cuts, own_cuts, strict=False)):  # a calendar part may be new
        if feature in blank or earlier.schema.is_categorical[feature] or are_same_cuts(old, own):
            continue
        if _is_too_coarse(old, own) and not earlier.schema.is_text_score(feature):
            cuts[feature] = own if nodes is None else _add_thresholds(own, _list_thresholds(nodes, feature), old)
        else:
            cuts[feature] = old
    return cuts


def cut_at_thresholds(schema: Schema, cuts: list[FeatureCuts], nodes: np.ndarray) -> list[FeatureCuts]:
    """Return the cuts with an edge at each threshold of these nodes too."""
    cuts = cuts[:]
    for feature in np.flatnonzero(~schema.is_categorical).tolist():
        if not np.isin(thresholds := _list_thresholds(nodes, feature), cuts[feature].upper_edges).all():
            cuts[feature] = _add_thresholds(cuts[feature], thresholds, cuts[feature])
    return cuts


def _list_thresholds(nodes: np.ndarray, feature: int) -> np.ndarray:
    thresholds = nodes["threshold"][nodes["feature"] == feature]
    return np.unique(thresholds[thresholds < np.inf])


def are_same_cuts(cuts: FeatureCuts, other: FeatureCuts) -> bool:
    return cuts is other or (cuts[2:] == other[2:] and all(map(np.array_equal, cuts[:2], other[:2])))


def _add_categories(earlier: EarlierBins, column: int, own: FeatureCuts, counts: Counts) -> FeatureCuts:
    """Give the heaviest new categories a bin each while there is room. The others are left to the buckets."""
    if column in earlier.used_categories:
        warn_if_one_sided(earlier.schema.title(column), earlier.used_categories[column], counts)
    old = earlier.cuts[column]
    places = np.searchsorted(counts.values, np.setdiff1d(own.top_values, old.top_values))
    places = places[np.argsort(-counts.weights[places], kind="stable")]
    added, left_out = np.split(places, [max(earlier.max_categories - len(old.top_values), 0)])
    if len(left_out) and not earlier.has_buckets:
        warn(
            f"{earlier.schema.title(column)} has no bins left for {len(left_out):,} of its new categories, so "
            f"{counts.n_rows[left_out].sum():,} rows count as missing. To learn them, use target statistics, or fit a "
            "new model."
        )
    has_rare = old.has_rare_categories or own.has_rare_categories or len(left_out) > 0
    if not len(added):
        return old._replace(has_rare_categories=has_rare)
    categories = np.union1d(old.top_values, counts.values[added])
    return FeatureCuts(categories, categories, True, has_rare)


def _is_too_coarse(old: FeatureCuts, own: FeatureCuts) -> bool:
    """Whether one of the old bins would merge rows that their own bins tell apart."""
    n_merged = np.bincount(np.searchsorted(old.upper_edges, own.top_values)).max(initial=0)
    # The quantiles of two samples of one distribution interleave, so two may share an old bin by mere chance.
    return bool(n_merged > (1 if own.is_exact or len(own.top_values) <= 2 else 2))


def _add_thresholds(own: FeatureCuts, thresholds: np.ndarray, old: FeatureCuts) -> FeatureCuts:
    """Return `own` with an edge at each of these ascending thresholds. `old` knows further values."""
    if not len(thresholds):
        return own
    edges = own.upper_edges[:-1]
    if own.is_exact:  # two neighbouring values need no second edge between them
        edges = edges[np.diff(np.searchsorted(thresholds, own.top_values)) == 0]
    if len(edges) > (room := MAX_BIN - 2 - len(thresholds)):
        edges = edges[np.arange(room) * len(edges) // max(room, 1)]
    edges = np.append(np.union1d(edges, thresholds), np.inf)
    # A bin's top is the greatest value that is known to lie in it. If none is known, its edge stands in.
    values, tops = np.union1d(old.top_values, own.top_values), edges.copy()
    bins = np.searchsorted(edges, values)
    is_top = np.diff(bins, append=len(edges)) > 0
    tops[bins[is_top]] = values[is_top]
    return FeatureCuts(edges, tops, False)
