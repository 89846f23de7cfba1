"""The metrics of a ranking. Each has a value for every query, and weighs a query by the mean weight of its rows."""

import re
from dataclasses import dataclass

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.later import then
from gpuboost.backends.protocol import Joint
from gpuboost.data.labels import Labels
from gpuboost.formulas.boosting import queries as codes
from gpuboost.limits import MAX_ROWS
from gpuboost.objectives.metrics import Measure, Metric, ScoredTable
from gpuboost.objectives.ranking import plan_queries

QUERY_METRIC_NAMES = ("ndcg", "ndcg@k", "map", "map@k", "mrr", "mrr@k")

_CODES = {"ndcg": codes.NDCG, "map": codes.MEAN_PRECISION, "mrr": codes.RECIPROCAL_RANK}


@dataclass(frozen=True, kw_only=True)
class QueryMetric(Metric):
    code: int
    cutoff: int

    def _plan(self, labels: Labels) -> tuple[Joint, float]:
        """Return the passes that measure the queries, and the mean over rows that a perfect ranking would get."""
        assert labels.queries is not None
        perfect = labels.mean_of(1 / np.bincount(labels.queries)[labels.queries])
        return plan_queries(labels, codes.QUERY_METRIC, self.code, self.cutoff), perfect

    def prepare(self, table: ScoredTable) -> Measure:
        joint, perfect = self._plan(table.labels)
        measure = table.average_passes(joint)
        return lambda: then(measure(), lambda average: average / perfect)

    def measure_on_host(self, labels: Labels, scores: np.ndarray) -> float:
        joint, perfect = self._plan(labels)
        losses = np.empty(len(scores))
        CpuBackend(1).bind_passes(joint, scores, 0, losses)(0)
        return labels.mean_of(losses) / perfect


def read_query_metric(name: str) -> QueryMetric | None:
    if (found := re.fullmatch(r"(ndcg|map|mrr)(?:@([1-9][0-9]*))?", name)) is None:
        return None
    cutoff = min(int(found[2] or MAX_ROWS), MAX_ROWS)
    return QueryMetric(name, greater_is_better=True, code=_CODES[found[1]], cutoff=cutoff)
