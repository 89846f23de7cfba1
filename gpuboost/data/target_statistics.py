"""Target statistics: sorting a column's many categories into a few buckets, by their smoothed mean response.

A training row is bucketed by the rows of the other folds, so that its own target cannot leak into its feature.
"""

import math
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend, Bins, CategoryCodes, FeatureCuts
from gpuboost.collective import RowPartition
from gpuboost.data.binning.category_counts import is_shared
from gpuboost.data.labels import Labels
from gpuboost.data.schema import FEW_CATEGORIES
from gpuboost.data.sums import count_by_cell, mean, normaliser, sum_by_cell
from gpuboost.data.tables.deriving import find_places
from gpuboost.formulas.layouts.columns import Lists
from gpuboost.formulas.layouts.records import MISSING_BIN
from gpuboost.formulas.runtime.randomness import Purpose, key_for

N_BUCKETS = 64
MAX_RESPONSES = 16  # each adds a feature
# These are the cuts of a derived column whose categories have no bins of their own, so that it is always bucketed.
BUCKETS_ONLY = FeatureCuts(np.empty(0), np.empty(0), is_exact=True, has_rare_categories=True)

# A count's bucket follows from its share of the rows, so it means the same for a fold as for the whole table.
_SHARE_EDGES = np.ldexp([1.0, 1.25, 1.6], np.arange(-21, 0)[:, None]).reshape(-1)
_N_FOLDS = 8
# On new rows, buckets may follow the response this many times as well as they did out of fold, as they were learned
# from more rows. Chance may add this many standard errors. Anything beyond that suggests that the rows are not new.
_MOST_HONEST_GAIN, _CHANCE_ERRORS = 1.05, 2.0
_LEAST_SMOOTHING, _MOST_SMOOTHING = 1.0, 1000.0  # in rows of the overall mean


class CategoryTable(NamedTuple):
    """The bin of a feature that each of a column's categories has. Any other value has the missing bin."""

    column: int
    categories: np.ndarray  # ascending, as the schema encodes them
    bins: np.ndarray  # uint8 [category]
    is_bucketed: bool
    holds_counts: bool = False  # whether the buckets go by each category's number of rows, and not by a response
    correlation: float = 1.0  # of the training rows' out-of-fold buckets with the response, or 1 if that is not known


# The keys are features. A column's first statistic takes the column's place, and any others follow the last column.
# Those include the statistics that a warm start adds for the column's new categories.
Categories = dict[int, CategoryTable]

_Learned = tuple[CategoryTable, np.ndarray]  # the table of one statistic, and each row's bucket without its own fold


class Responses(NamedTuple):
    values: list[np.ndarray]  # each has a value for every row
    labels: Labels  # for the rows' weights and holdout keys


class Bucketed(NamedTuple):
    bins: Bins
    cuts: list[FeatureCuts]
    categories: Categories
    flattered: Sequence[int] = ()  # the features whose earlier buckets seem to have seen these rows' targets


def categories_of(cuts: list[FeatureCuts], is_categorical: np.ndarray) -> Categories:
    """Return the tables of the categorical features, in which each category has a bin of its own."""
    tops = {int(feature): cuts[feature].top_values for feature in np.flatnonzero(is_categorical)}
    return {
        key: CategoryTable(key, each, np.arange(1, len(each) + 1).astype(np.uint8), False) for key, each in tops.items()
    }


def columns_of_features(categories: Categories, n_columns: int) -> np.ndarray:
    extra = [categories[feature].column for feature in sorted(categories) if feature >= n_columns]
    return np.array([*range(n_columns), *extra], np.intp)


def list_crowded_columns(cuts: list[FeatureCuts], is_categorical: np.ndarray) -> list[int]:
    """Return the columns with so many categories that a booster buckets them. A linear one has no cuts, so none."""
    return [
        column
        for column in np.flatnonzero(is_categorical[: len(cuts)]).tolist()
        if cuts[column].has_rare_categories or len(cuts[column].top_values) > FEW_CATEGORIES
    ]


def list_bucketed_columns(categories: Categories) -> list[int]:
    return sorted({table.column for table in categories.values() if table.is_bucketed})


def class_responses(codes: np.ndarray, n_classes: int) -> list[np.ndarray]:
    """Return an indicator for each class, or with very many classes one for each bit of the class's number."""
    if n_classes <= 2:
        return [codes]
    if n_classes > MAX_RESPONSES:
        return [(codes.astype(np.int32) >> bit & 1) * 1.0 for bit in range((n_classes - 1).bit_length())]
    return [(codes == label) * 1.0 for label in range(n_classes)]


def learn_buckets(
    backend: Backend,
    table: Bucketed,
    columns: list[int],
    responses: Responses,
    *,
    are_ordered: bool,
    seed: int,
    earlier: Categories | None = None,
    pools_rare: bool = False,
    adds_counts: bool = False,
) -> Bucketed:
    """Learn the buckets of these columns, and return the table with buckets in place of their categories.

    The buckets of `earlier` are kept, except for a column of which it knows no category. If these rows would give
    other buckets, they are taken to be new rows, so they are bucketed with no folds.
    Some of the first fit's rows may be among them, so the result lists any feature that then predicts too well.
    Earlier trees have to go on treating new categories as missing, so those are bucketed in features of their own.
    With `adds_counts`, each column also gets a feature whose buckets go by the categories' numbers of rows.
    """
    categories, earlier = dict(table.categories), earlier or {}
    cells, flattered = {}, []
    labels, n_responses = responses.labels, len(responses.values)
    folds = labels.hash_holdout_keys(key_for(seed, Purpose.CATEGORY_STATISTICS)) // (2**32 // _N_FOLDS)
    extra_features = count(max(len(table.cuts), max(earlier, default=0) + 1))

    def learn(coded: CategoryCodes, is_allowed: np.ndarray, values: np.ndarray | None) -> _Learned:
        """Bucket the categories by their mean of these values, or with None by their counts."""
        if values is None:
            buckets, fold_buckets = _bucket_counts(coded, folds, labels)
        else:
            buckets, fold_buckets = _bucket_categories(coded, folds, values, labels, pools_rare)
        is_seen = (buckets != MISSING_BIN) & is_allowed
        own = fold_buckets.reshape(-1)[_list_cells(coded, folds)]
        learned = CategoryTable(coded.feature, coded.categories[is_seen], buckets[is_seen], True, values is None)
        return learned if values is None else learned._replace(correlation=_correlate(own, values, labels)[0]), own

    def keep_earlier(
        feature: int, coded: CategoryCodes, rest: CategoryCodes, may_be_known: np.ndarray, values: np.ndarray | None
    ) -> bool:
        """Give a feature its earlier buckets, if it had any, and return whether these rows would give the same."""
        known = earlier[feature]
        is_allowed = may_be_known | np.isin(coded.categories, known.categories)
        categories[feature], cells[feature] = learn(rest, is_allowed, values)
        if not len(known.categories) or all(map(np.array_equal, categories[feature][1:3], known[1:3])):
            return True
        categories[feature], cells[feature] = known, _look_up_buckets(coded, known)
        if values is not None and _is_flattered(known, cells[feature], values, labels):
            flattered.append(feature)
        return False

    for column in columns:
        coded = read_codes(backend, table, column)
        may_be_known = np.ones(len(coded.categories), bool)
        # With a bin for each category, those of one row are left out already.
        if table.cuts[column].has_rare_categories:
            n_rows = count_by_cell(coded.codes, len(coded.categories) + 1, labels.row_partition)[1:]
            may_be_known = is_shared(n_rows, adds_to_earlier=column in earlier)
        own = sorted(feature for feature, each in earlier.items() if each.column == column and each.is_bucketed)
        # Each fit that found new categories has left a feature for each response. `rest` has the rows that remain.
        features = [feature for feature in own if not earlier[feature].holds_counts]
        keeps_own_bins = column in earlier and not earlier[column].is_bucketed
        rest, are_rows_known = _leave_out(coded, [categories[column]]) if keeps_own_bins else coded, False
        for start in range(0, len(features), n_responses):
            of_one_fit = features[start : start + n_responses]
            by_response = zip(of_one_fit, responses.values, strict=True)
            matches = [keep_earlier(feature, coded, rest, may_be_known, values) for feature, values in by_response]
            are_rows_known |= all(matches)
            rest = _leave_out(rest, [categories[feature] for feature in of_one_fit])
        added = [] if are_rows_known else [learn(rest, may_be_known, values) for values in responses.values]
        if column not in earlier or any(len(learned.categories) for learned, _ in added):
            for position, pair in enumerate(added):
                feature = next(extra_features) if position or column in earlier else column
                categories[feature], cells[feature] = pair
        if counted := set(own).difference(features):
            keep_earlier(counted.pop(), coded, coded, may_be_known, None)
        elif adds_counts:
            feature = next(extra_features)
            categories[feature], cells[feature] = learn(coded, may_be_known, None)
    bucketed = _replace_columns(backend, table._replace(categories=categories), cells, are_ordered)
    return bucketed._replace(flattered=flattered)


def _correlate(buckets: np.ndarray, values: np.ndarray, labels: Labels) -> tuple[float, int]:
    """Return the correlation of the rows' buckets with a response, and the number of rows that have a bucket."""
    partition, cells = labels.row_partition, buckets.astype(np.int32)
    values = _centre(values, None, partition)
    sizes = count_by_cell(cells, N_BUCKETS + 1, partition)[1:]
    sums = np.ldexp(*sum_by_cell(values, cells, N_BUCKETS + 1, partition))[1:]
    n_rows = int(sizes.sum())
    distances = np.arange(N_BUCKETS) - int(sizes @ np.arange(N_BUCKETS)) / max(n_rows, 1)
    scale = math.sqrt(math.fsum(sizes * distances * distances) * n_rows * mean(values * values, None, partition))
    return math.fsum(sums * distances) / scale if scale else 0.0, n_rows


def _is_flattered(known: CategoryTable, buckets: np.ndarray, values: np.ndarray, labels: Labels) -> bool:
    """Whether earlier buckets follow these rows' response much better than they followed it out of fold."""
    correlation, n_rows = _correlate(buckets, values, labels)
    return correlation > max(known.correlation, 0) * _MOST_HONEST_GAIN + _CHANCE_ERRORS / math.sqrt(n_rows or 1)


def _centre(values: np.ndarray, weights: np.ndarray | None, row_partition: RowPartition) -> np.ndarray:
    """Return a response with a mean of 0, in a unit in which its squares cannot overflow."""
    least, greatest = row_partition.extremes(values)
    values = values - (least / 2 + greatest / 2)
    values *= normaliser(greatest / 2 - least / 2)
    values -= mean(values, weights, row_partition)
    return values


def _leave_out(coded: CategoryCodes, tables: list[CategoryTable]) -> CategoryCodes:
    """Return the column with a missing value in place of each category that one of these tables has."""
    is_kept = ~np.isin(coded.categories, np.concatenate([each.categories for each in tables]))
    return coded._replace(codes=coded.codes * np.append(False, is_kept)[coded.codes])


def list_known_categories(categories: Categories, cuts: list[FeatureCuts]) -> dict[int, np.ndarray]:
    """Return the categories of each column, except of one whose rare categories have neither a bin nor a bucket."""
    known: dict[int, np.ndarray] = {}
    bucketed = list_bucketed_columns(categories)
    for column, own, *_ in categories.values():
        if column in bucketed or not (cuts and cuts[column].has_rare_categories):
            known[column] = np.union1d(known[column], own) if column in known else own
    return known


def apply_buckets(backend: Backend, table: Bucketed, categories: Categories, are_ordered: bool) -> Bucketed:
    """Replace each category by its learned bucket, for rows that took no part in learning the buckets."""
    cells = {
        feature: _look_up_buckets(read_codes(backend, table, known.column), known)
        for feature, known in categories.items()
        if known.is_bucketed
    }
    return _replace_columns(backend, table._replace(categories=categories), cells, are_ordered)


def _look_up_buckets(coded: CategoryCodes, known: CategoryTable) -> np.ndarray:
    buckets = np.append(known.bins, np.uint8(MISSING_BIN))[find_places(known.categories, coded.categories)]
    return np.append(np.uint8(MISSING_BIN), buckets).astype(np.uint8)[coded.codes]


def read_codes(backend: Backend, table: Bucketed, column: int) -> CategoryCodes:
    bins, cuts = table.bins, table.cuts
    for coded in bins.category_codes:
        if coded.feature == column and cuts[column].has_rare_categories:
            return coded
    if not bins.is_sparse:
        return CategoryCodes(column, cuts[column].top_values, backend.read_bins(bins, column).astype(np.int32))
    lists = bins.lists
    codes = np.full(bins.n_rows, lists.zero_bins[column], np.int32)
    listed = slice(*lists.starts[column : column + 2])
    codes[lists.rows[listed]] = lists.bins[listed]
    return CategoryCodes(column, cuts[column].top_values, codes)


def _list_cells(coded: CategoryCodes, folds: np.ndarray) -> np.ndarray:
    """Return each row's place in a flat array of [fold][code]."""
    cells = np.multiply(folds, len(coded.categories) + 1, dtype=np.int32, casting="unsafe")
    cells += coded.codes
    return cells


def _bucket_counts(coded: CategoryCodes, folds: np.ndarray, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Return buckets as `_bucket_categories` does, by each category's share of the rows.

    A row does not count its own fold, as a new row is not counted either. So a category that only one group has is
    missing in training, just as it will be for a new group.
    """
    shape = (_N_FOLDS, len(coded.categories) + 1)
    counts = count_by_cell(_list_cells(coded, folds), math.prod(shape), labels.row_partition).reshape(shape)
    counts = np.vstack([counts.sum(axis=0) - counts, counts.sum(axis=0)])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    buckets = ((np.searchsorted(_SHARE_EDGES, shares) + 1) * (counts > 0)).astype(np.uint8)
    buckets[:, 0] = MISSING_BIN
    return buckets[-1, 1:], buckets[:-1]


def _bucket_categories(
    coded: CategoryCodes, folds: np.ndarray, values: np.ndarray, labels: Labels, pools_rare: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return each category's bucket, and as [fold][code] its bucket without that fold's rows."""
    weights, row_partition = labels.weights, labels.row_partition
    shape = (_N_FOLDS, len(coded.categories) + 1)
    cells = _list_cells(coded, folds)
    values = _centre(values, weights, row_partition)

    def leave_folds_out(sums: np.ndarray, exponent: int) -> np.ndarray:
        """Return each category's sum without each fold in turn, and then over all folds."""
        sums = sums.reshape(shape)
        return np.ldexp(np.vstack([sums.sum(axis=0) - sums, sums.sum(axis=0)])[:, 1:], exponent)

    def sum_by_category(amounts: np.ndarray) -> np.ndarray:
        return leave_folds_out(*sum_by_cell(amounts, cells, math.prod(shape), row_partition))

    sizes = counts = leave_folds_out(count_by_cell(cells, math.prod(shape), row_partition), 0)
    row_squares = values * values
    row_squares *= coded.codes > 0
    if weights is not None:
        weights = weights / mean(weights, None, row_partition)
        sizes = sum_by_category(weights)
        values *= weights
        row_squares *= weights
    totals = sum_by_category(values)
    squares = mean(row_squares, None, row_partition) * row_partition.count(len(values))
    smoothing = _choose_smoothing(sizes[-1], totals[-1], squares)
    statistics = totals / (sizes + smoothing)

    # A category with no rows to go by is missing. With `pools_rare`, so is one whose rows weigh no more than the
    # smoothing, since its mean is then mostly noise.
    known = (counts > 0) & (sizes[-1] > smoothing if pools_rare else True)
    # The edges give each bucket about the same number of training rows.
    order = np.argsort(statistics[:-1][known[:-1]])
    ascending = statistics[:-1][known[:-1]][order]
    through = np.cumsum((counts[-1] - counts[:-1])[known[:-1]][order])
    fractions = np.arange(1, N_BUCKETS) / N_BUCKETS
    edges = np.unique(ascending[np.searchsorted(through, fractions * through[-1])]) if len(order) else np.empty(0)
    buckets = np.pad((np.searchsorted(edges, statistics) + 1) * known, [(0, 0), (1, 0)]).astype(np.uint8)
    return buckets[-1, 1:], buckets[:-1]


def _choose_smoothing(sizes: np.ndarray, totals: np.ndarray, squares: float) -> float:
    """Estimate the variance within categories over that between them, which makes each statistic a posterior mean."""

    def add_up(terms: np.ndarray) -> float:
        return mean(terms, None) * len(terms)

    sizes, totals = sizes[sizes > 0], totals[sizes > 0]
    if len(sizes) < 2 or (size := add_up(sizes)) <= len(sizes) + 1:
        return _MOST_SMOOTHING
    explained = add_up(totals * totals / sizes)
    within = (squares - explained) / (size - len(sizes))
    excess, spread = explained - (len(sizes) - 1) * within, size - add_up(sizes * sizes) / size
    return min(max(within * spread / excess, _LEAST_SMOOTHING), _MOST_SMOOTHING) if excess > 0 else _MOST_SMOOTHING


def _replace_columns(backend: Backend, table: Bucketed, cells: dict[int, np.ndarray], are_ordered: bool) -> Bucketed:
    if not cells:
        return table
    old = table.bins
    n_features = max(old.n_features, max(cells) + 1)
    numbers = np.arange(1.0, N_BUCKETS + 1)
    bucket_cuts = FeatureCuts(np.append(numbers[:-1] + 0.5, np.inf), numbers, True)
    cuts = [bucket_cuts if feature in cells else table.cuts[feature] for feature in range(n_features)]
    n_bins = np.resize(np.diff(old.bin_offsets), n_features)
    is_categorical = np.resize(old.is_categorical, n_features)
    n_bins[list(cells)] = N_BUCKETS + 1
    is_categorical[list(cells)] = not are_ordered
    bins = Bins(old.columns, old.n_rows, np.append(0, np.cumsum(n_bins)), is_categorical)
    if old.is_sparse:
        return Bucketed(bins._replace(lists=_replace_lists(old.lists, cells, n_features)), cuts, table.categories)
    return Bucketed(backend.replace_columns(old, bins, cells), cuts, table.categories)


def _replace_lists(lists: Lists, cells: dict[int, np.ndarray], n_features: int) -> Lists:
    rows, bins = (dict(enumerate(np.split(each, lists.starts[1:-1]))) for each in (lists.rows, lists.bins))
    zero_bins = np.resize(lists.zero_bins, n_features)
    for feature, column in sorted(cells.items()):
        zero_bins[feature] = 1 + np.bincount(column, minlength=2)[1:].argmax()
        rows[feature] = np.flatnonzero(column != zero_bins[feature]).astype(np.int32)
        bins[feature] = column[rows[feature]].astype(np.uint16)
    starts = np.cumsum([0, *map(len, rows.values())], dtype=np.int64)
    return Lists(True, starts, np.concatenate(list(rows.values())), np.concatenate(list(bins.values())), zero_bins)
