"""The passes of the joint losses in `formulas/boosting/`. A block takes a task, and needs PREFIX_SHARED_BYTES."""

from gpuboost.formulas.boosting import cox as cox_formulas
from gpuboost.formulas.boosting import queries as query_formulas
from gpuboost.formulas.boosting.aft import Lifetimes, run_aft
from gpuboost.formulas.boosting.cox import RiskSets, run_cox
from gpuboost.formulas.boosting.joint import Scored
from gpuboost.formulas.boosting.queries import Queries, run_query
from gpuboost.formulas.runtime.pointers import Float64s, Int64s
from kernels.ordered_sums import add_span
from kernels.sorting import merge_span
from kernels.spread_queries import Window, spread_window, walk_window
from kernels.threads import block_in_grid
from kernels.toolchain import in_place_of, kernel


@in_place_of(query_formulas.merge_runs)
def merge_runs(keys: Int64s, places: Int64s, count: int, length: int, to_keys: Int64s, to_places: Int64s) -> None:
    merge_span(keys, places, count, length, to_keys, to_places, 0, count)


@in_place_of(cox_formulas.add_in_order)
def add_in_order(values: Float64s, count: int) -> None:
    add_span(values, 0, count)


@kernel()
def query_pass(queries: Queries, scored: Scored, stage: int, first_task: int, max_rows: int, key: int) -> None:
    """Run one query in each block. Queries of over `max_rows` are left to the next two kernels."""
    query = first_task + block_in_grid()
    if queries.starts[query + 1] - queries.starts[query] <= max_rows:
        run_query(queries, scored, stage, query, query, key)


@kernel()
def spread_large_queries(queries: Queries, scored: Scored, stage: int, window: Window, key: int) -> None:
    spread_window(queries, scored, stage, window, key)


@kernel()
def walk_large_queries(queries: Queries, scored: Scored, stage: int, window: Window, key: int) -> None:
    """Run a phase that adds in order, with a block for each large query. It needs 2 * ORDERED_VALUES shared floats."""
    walk_window(queries, scored, stage, window, key)


@kernel()
def cox_pass(sets: RiskSets, scored: Scored, stage: int, first_task: int, key: int) -> None:
    """Run one task of Cox's loss in each block, which needs ORDERED_VALUES float64s of shared memory."""
    run_cox(sets, scored, stage, first_task + block_in_grid())


@kernel()
def aft_pass(lifetimes: Lifetimes, scored: Scored, stage: int, first_task: int, key: int) -> None:
    run_aft(lifetimes, scored, stage, first_task + block_in_grid())
