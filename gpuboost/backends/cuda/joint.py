"""The launches of a joint loss's passes."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cuda import arguments as phases
from gpuboost.backends.cuda.arguments import ORDERED_VALUES, PREFIX_SHARED_BYTES, SPAN_ROWS, THREADS, WARP
from gpuboost.backends.cuda.planning import list_joint_sizes
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer, null, require_memory
from gpuboost.backends.cuda.runtime.watchdog import split_work
from gpuboost.backends.protocol import Joint, Pass
from gpuboost.formulas.boosting.aft import Lifetimes
from gpuboost.formulas.boosting.cox import RiskSets
from gpuboost.formulas.boosting.joint import Scored
from gpuboost.formulas.boosting.queries import MEAN_PRECISION, QUERY_DERIVATIVES, RECIPROCAL_RANK, Queries

_KERNELS = {RiskSets: ("cox_pass", 8 * ORDERED_VALUES), Lifetimes: ("aft_pass", PREFIX_SHARED_BYTES)}
_RANKED_ROW_WORK = 2048  # the cost of a row's pairs with the top ranks, or of its term in a one-thread sum
_WHOLE_QUERY_PHASES = (
    phases.ADD_PRECISIONS,
    phases.PAIR_TOP_RANKS,
    phases.ADD_GAINS,
    phases.MULTIPLY_CHANCES,
    phases.ADD_TERMS,
)

_KeyedLaunch = Callable[[int], None]


class CudaPasses:
    def __init__(
        self,
        launcher: Launcher,
        arena: Arena,
        joint: Joint,
        scores: DevicePointer,
        derivatives: DevicePointer | None = None,
        losses: DevicePointer | None = None,
    ) -> None:
        require_memory(launcher.driver.free_bytes(), "This objective", sum(list_joint_sizes(joint)))
        table = arena.upload_fields(joint.table)
        room = arena.zeros(joint.room_size, np.float64)
        scored = Scored(scores, derivatives or null(np.float32), losses or null(np.float64), room)
        self._launches: list[_KeyedLaunch] = []
        for each in joint.passes:
            if isinstance(table, Queries):
                self._launches += _bind_queries(launcher, joint.table, (table, scored, each.stage), each)
            else:
                name, shared_bytes = _KERNELS[type(table)]
                arguments = (table, scored, each.stage, each.tasks.start)
                launch = launcher.bind_first(name, arguments, len(each.tasks), shared_bytes, _count_threads(each))
                self._launches.append(launch)

    def __call__(self, key: int) -> None:
        for launch in self._launches:
            launch(key)


def _count_threads(each: Pass) -> int:
    return WARP if each.task_rows <= THREADS else THREADS


def _bind_queries(launcher: Launcher, queries: Queries, arguments: tuple, each: Pass) -> Iterator[_KeyedLaunch]:
    """Yield a pass's launches. A block takes a query, unless that is spread over many. `queries` is on the host."""
    max_rows, first = tuning.current.max_block_query_rows, each.tasks.start
    sizes = np.diff(queries.starts[first : each.tasks.stop + 1])
    is_spread = sizes > max_rows
    if not is_spread.all():
        for batch in split_work(sizes * ~is_spread * _RANKED_ROW_WORK):
            own = (arguments, first + batch.start, max_rows)
            yield launcher.bind_first("query_pass", own, len(batch), PREFIX_SHARED_BYTES, _count_threads(each))
    if is_spread.any():
        spread = first + np.flatnonzero(is_spread)
        places = range(queries.starts[spread[0]], queries.starts[spread[-1] + 1])
        for phase, run_length in _list_phases(each.stage, queries.code, int(sizes.max())):
            yield from _bind_phase(launcher, queries.starts, (arguments, max_rows, phase, run_length), phase, places)


def _list_phases(stage: int, code: int, n_rows: int) -> list[tuple[int, int]]:
    """Return a spread query's phases, each with the length of the runs that it merges, or 0."""
    # The number of merges is even, so that the sort ends in the buffer where it began.
    n_merges = 2 * math.ceil((n_rows - 1).bit_length() / 2)
    if stage == QUERY_DERIVATIVES:
        later = [phases.ADD_PRECISIONS] if code == MEAN_PRECISION else []
        later += [phases.PREPARE_PAIRS, phases.PAIR_TOP_RANKS, phases.PAIR_LOWER_RANKS, phases.STORE_PAIRS]
    else:
        later = [phases.FIND_TIES, phases.ADD_GAINS]
        later += [phases.FILL_CHANCES, phases.MULTIPLY_CHANCES] if code == RECIPROCAL_RANK else []
        later += [phases.FILL_TERMS, phases.ADD_TERMS, phases.STORE_METRIC]
    merges = [(phases.MERGE_KEYS, 1 << step) for step in range(n_merges)]
    return [(phases.FILL_KEYS, 0), *merges, *((phase, 0) for phase in (phases.FILL_RANKS, *later))]


def _bind_phase(
    launcher: Launcher, starts: np.ndarray, arguments: tuple, phase: int, places: range
) -> Iterator[_KeyedLaunch]:
    """Yield a phase's launches, one for each window of places, so that none does too much work."""
    window = max(tuning.current.launch_work // _RANKED_ROW_WORK, SPAN_ROWS)
    for first in places[::window]:
        stop = min(first + window, places.stop)
        queries = int(np.searchsorted(starts, first, "right")) - 1, int(np.searchsorted(starts, stop))
        own = (arguments, first, stop, queries)
        if phase in _WHOLE_QUERY_PHASES:
            yield launcher.bind_first("walk_large_queries", own, queries[1] - queries[0], 16 * ORDERED_VALUES)
        else:
            n_spans = math.ceil((stop - first) / SPAN_ROWS)
            yield launcher.bind_first("spread_large_queries", own, n_spans, PREFIX_SHARED_BYTES)
