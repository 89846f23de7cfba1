"""The passes of the joint losses in `formulas/boosting/`. A block takes a task, and needs PREFIX_SHARED_BYTES."""

from gpuboost.formulas.boosting import queries as query_formulas
from gpuboost.formulas.boosting.aft import Lifetimes, run_aft
from gpuboost.formulas.boosting.cox import RiskSets, run_cox
from gpuboost.formulas.boosting.joint import Scored
from gpuboost.formulas.boosting.queries import Queries, run_query
from gpuboost.formulas.runtime.pointers import Int64s, advance
from kernels.sorting import count_before
from kernels.threads import block_in_grid, block_size, thread_in_block
from kernels.toolchain import in_place_of, kernel


@in_place_of(query_formulas.merge_runs)
def merge_runs(keys: Int64s, places: Int64s, count: int, length: int, to_keys: Int64s, to_places: Int64s) -> None:
    """A thread takes a key, and finds its new position as in `sorting.py`."""
    index = thread_in_block()
    while index < count:
        own_start = index & -length
        partner_start = own_start ^ length
        partner_length = min(count - partner_start, length)
        n_before = count_before(advance(keys, partner_start), partner_length, keys[index], partner_start < own_start)
        position = index - (own_start & length) + n_before
        to_keys[position], to_places[position] = keys[index], places[index]
        index += block_size()


@kernel()
def query_pass(queries: Queries, scored: Scored, stage: int, first_task: int, key: int) -> None:
    query = first_task + block_in_grid()
    run_query(queries, scored, stage, query, query, key)


@kernel()
def cox_pass(sets: RiskSets, scored: Scored, stage: int, first_task: int, key: int) -> None:
    run_cox(sets, scored, stage, first_task + block_in_grid())


@kernel()
def aft_pass(lifetimes: Lifetimes, scored: Scored, stage: int, first_task: int, key: int) -> None:
    run_aft(lifetimes, scored, stage, first_task + block_in_grid())
