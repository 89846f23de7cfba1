"""The losses for ranking the rows of each query, and the table of queries that their formulas read."""

import math
from typing import ClassVar

import numpy as np

from gpuboost.backends.protocol import Joint, Pass
from gpuboost.data.elementwise import exp_each, log_each
from gpuboost.data.labels import Labels
from gpuboost.data.target_statistics import Responses
from gpuboost.formulas.boosting import queries as codes
from gpuboost.formulas.boosting.queries import Queries
from gpuboost.formulas.runtime.floats import log
from gpuboost.formulas.runtime.randomness import Purpose, key_for, random_for
from gpuboost.objectives.base import RANKING, JointObjective, Objective, register
from gpuboost.objectives.regression import SquaredError

_MAX_LABEL = 31
_PAIRED_RANKS = 30  # only these top ranks are paired with all rows below, so a query's cost is linear in its rows
_LARGE_QUERY_ROWS = 512  # a query with this many rows gets a larger team of threads
_USUAL_QUERY_ROWS = 100
_TIE_KEY = key_for(0, Purpose.TIES)


def _list_gains(code: int, labels: Labels) -> np.ndarray:
    grades = labels.values
    if code == codes.PAIRWISE:  # any two labels are at least 1 apart, which is the widest gap that counts
        return np.searchsorted(labels.row_partition.list_distinct(grades), grades).astype(np.float64)
    if code != codes.NDCG:
        return (grades > 0).astype(np.float64)
    whole = np.floor(grades)
    return np.ldexp(exp_each((grades - whole) * log(2.0)), whole.astype(np.int32)) - 1


def _find_ideals(code: int, cutoff: int, starts: np.ndarray, gains: np.ndarray, discounts: np.ndarray) -> np.ndarray:
    """Return the best sum over the ranks that each query can reach."""
    if code == codes.NDCG:
        queries = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        ranks = np.arange(len(gains)) - starts[queries]
        terms = gains[np.lexsort((-gains, queries))] * discounts[ranks] * (ranks < cutoff)
        return np.bincount(queries, terms).astype(np.float64)  # with no rows, bincount gives integers
    n_relevant = np.add.reduceat(np.minimum(gains, 1), starts[:-1])
    return np.minimum(n_relevant, cutoff if code == codes.MEAN_PRECISION else 1)


def plan_queries(labels: Labels, stage: int, code: int, cutoff: int, fraction: float = 1.0) -> Joint:
    """Return the table of queries and the passes over it. `fraction` is each query's chance to be drawn."""
    assert labels.queries is not None
    n_rows, row_partition = len(labels.queries), labels.row_partition
    all_sizes = row_partition.count_keys(labels.queries)
    is_large = all_sizes >= _LARGE_QUERY_ROWS
    listed = np.append(np.flatnonzero(~is_large & (all_sizes > 0)), np.flatnonzero(is_large))
    numbers = np.flatnonzero(np.bincount(labels.queries, minlength=len(all_sizes))[listed])  # this process's queries
    own_sizes = all_sizes[listed[numbers]]
    # Each query's rows are shuffled, as tables are often sorted by label and all scores tie at first.
    tie_keys = random_for(_TIE_KEY, row_partition.number_rows(n_rows))  # no two are equal
    rows = np.argsort((labels.queries + is_large[labels.queries] * len(all_sizes)) << 32 | tie_keys)
    small_sizes, large_sizes = own_sizes[own_sizes < _LARGE_QUERY_ROWS], own_sizes[own_sizes >= _LARGE_QUERY_ROWS]
    starts = np.append(0, np.cumsum(own_sizes))
    largest = int(all_sizes.max())
    gains = _list_gains(code, labels)[rows]
    discounts = log(2.0) / log_each(np.arange(2, largest + 2))
    is_for_pairs = stage == codes.QUERY_DERIVATIVES
    ideals = _find_ideals(code, n_rows if is_for_pairs and code != codes.NDCG else cutoff, starts, gains, discounts)
    if is_for_pairs:
        ideals *= np.minimum.reduceat(gains, starts[:-1]) < np.maximum.reduceat(gains, starts[:-1])
    # A query's hessians add up to about the same whatever its size, so penalties would smother a few large ones.
    weights = labels.small_weights[rows] * max(labels.n_all_rows / len(listed) / _USUAL_QUERY_ROWS, 1)
    by_place = rows.astype(np.int32), gains, weights
    table = Queries(code, cutoff, math.ceil(fraction * 2**32), starts, numbers, ideals, discounts, *by_place)
    passes = [
        Pass(stage, range(first, first + len(sizes)), int(sizes.mean()))
        for first, sizes in ((0, small_sizes), (len(small_sizes), large_sizes))
        if len(sizes)
    ]
    return Joint(table, codes.ROOM_PER_ROW * n_rows, passes)


def check_relevance(values: np.ndarray) -> None:
    if values.ndim > 1:
        raise ValueError(f"A ranker's y is one relevance for each row, but it has {values.shape[1]} columns.")
    least, greatest = values.min(initial=0), values.max(initial=0)
    if least < 0 or greatest > _MAX_LABEL:
        raise ValueError(
            f"A ranker's y is a grade of relevance from 0 to {_MAX_LABEL}, as each grade doubles the gain, but it "
            f"holds {least if least < 0 else greatest:g}. Cut it into grades, or take log2(1 + y)."
        )


class Ranking(Objective):
    """What the losses of a ranker share."""

    task = RANKING
    pair_code: ClassVar[int] = codes.NDCG  # it says which grades differ in relevance
    metric_name = "ndcg@10"

    def check_targets(self, values: np.ndarray) -> None:
        check_relevance(values)

    def check_training(self, labels: Labels) -> None:
        assert labels.queries is not None
        gains = _list_gains(self.pair_code, labels)
        some_gain = np.empty(labels.queries.max(initial=0) + 1)
        some_gain[labels.queries] = gains
        if all(labels.row_partition.gather((some_gain[labels.queries] == gains).all())):
            rule = " A row is relevant if its y is above 0." if self.pair_code == codes.MEAN_PRECISION else ""
            raise ValueError(f"No query has two rows of different relevance, so there is nothing to rank by.{rule}")


class Lambda(Ranking, JointObjective):
    """The LambdaMART loss. A subclass says what it costs to swap two rows."""

    has_bounded_gradient = True
    draws_queries = True

    def list_responses(self, labels: Labels) -> Responses:
        """Return each row's relevance less its query's mean, as only its standing within the query matters."""
        assert labels.queries is not None
        means = np.bincount(labels.queries, labels.values) / np.maximum(np.bincount(labels.queries), 1)
        return Responses([labels.values - means[labels.queries]], labels)

    def plan_derivatives(self, labels: Labels, fraction: float) -> Joint:
        return plan_queries(labels, codes.QUERY_DERIVATIVES, self.pair_code, _PAIRED_RANKS, fraction)


@register
class Ndcg(Lambda):
    name = "ndcg"
    synonyms = ("rank:ndcg", "lambdarank")
    pair_code = codes.NDCG


@register
class Pairwise(Lambda):
    name = "pairwise"
    synonyms = ("rank:pairwise",)
    pair_code = codes.PAIRWISE


@register
class MeanPrecision(Lambda):
    name = "map"
    synonyms = ("rank:map",)
    pair_code = codes.MEAN_PRECISION
    metric_name = "map"


@register
class Pointwise(Ranking, SquaredError):
    """Plain regression on the grades. With few queries it overfits less than a loss on pairs does."""
