"""The float64 that the search for splits takes."""

from benchmarks.gpu_counts.cases import H100, Case
from benchmarks.gpu_counts.fits import count_case

SEARCHED_FIT = Case(20_000, 28, {"max_depth": 4, "min_samples_leaf": 1, "subsample": 1, "colsample_bynode": 1})


def count_float64_per_cut(case: Case = SEARCHED_FIT, card: dict[str, int] = H100) -> float:
    """Over one tree, which must split every node down to its depth. Cuts after empty bins count too."""
    n_cuts = (2 ** case.parameters["max_depth"] - 1) * case.n_features * (case.max_bin - 1)
    return count_case(case, card).total("float64_operations", ("search_numbers", "search_limited_numbers")) / n_cuts
