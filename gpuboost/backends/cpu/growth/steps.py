"""Running a queue of steps on the thread pool: the CPU's counterpart of a CUDA graph."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.growth import node_bytes
from gpuboost.backends.cpu.growth.gradients import compute_derivatives, fill_roots
from gpuboost.backends.cpu.growth.histograms import build_partial, plan_partials
from gpuboost.backends.cpu.growth.leaves import (
    add_leaves,
    collect_leaf_sums,
    label_all_rows,
    sum_leaves,
    sum_vector_leaves,
)
from gpuboost.backends.cpu.growth.partition import count_rows, descend, partition_shard
from gpuboost.backends.cpu.growth.scratch import (
    BUILD_SHARED,
    LAST_SPLITS,
    LIST_ROWS,
    N_STAGES,
    SEARCH_NODES,
    SEARCH_SHARED,
    SPLIT_SHARED,
    SUM_VECTORS,
    Scratch,
    count_search_shares,
    has_node_bytes,
    shard_bounds,
)
from gpuboost.backends.cpu.growth.sparse_splits import search_sparse_family
from gpuboost.backends.cpu.growth.sparse_tiles import SparseScratch
from gpuboost.backends.cpu.growth.splits import build_family, choose_splits, search_family, search_vector_family
from gpuboost.backends.cpu.growth.tiles import fill_tiles
from gpuboost.backends.cpu.runtime import task_board
from gpuboost.backends.cpu.runtime.intrinsics import call_address
from gpuboost.backends.cpu.runtime.structs import struct_at
from gpuboost.backends.protocol import Order, Step
from gpuboost.formulas.cart.impurity import ImpuritySearch
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.nodes import count_families, split_as_given, start_batch, start_tree
from gpuboost.formulas.runtime.compiling import address_of, c_function, entry_point, inlined
from gpuboost.formulas.runtime.pointers import Int64s, advance, at, int64, retype

_ADD_LEAVES, _DERIVATIVES, _START_TREES, _HISTOGRAMS, _SPLITS, _PARTITION, _SUM_LEAVES, _GIVEN_SPLITS = map(int, Step)
_ORDER_FIELDS = len(Order._fields)


class Fit(NamedTuple):
    work: Workspace
    scratch: Scratch
    sparse: SparseScratch
    search: ImpuritySearch
    task_functions: Int64s  # [stage]


@c_function
def _derivative_task(fit_address: int, stage: int, thread: int, task: int) -> None:
    fit = struct_at(fit_address, Fit)
    start, stop = shard_bounds(fit.work, fit.scratch, task)
    compute_derivatives(fit.work, start, stop)


@c_function
def _search_task(fit_address: int, stage: int, thread: int, task: int) -> None:
    fit = struct_at(fit_address, Fit)
    if stage == _HISTOGRAMS:
        build_partial(fit.work, fit.scratch, thread, task)
    else:
        search_family(fit.work, fit.scratch, thread, task, stage == LAST_SPLITS)


@c_function
def _build_task(fit_address: int, stage: int, thread: int, task: int) -> None:
    fit = struct_at(fit_address, Fit)
    build_family(fit.work, fit.scratch, thread, task)


@c_function
def _vector_search_task(fit_address: int, stage: int, thread: int, task: int) -> None:
    fit = struct_at(fit_address, Fit)
    search_vector_family(fit.work, fit.scratch, thread, task, stage == LAST_SPLITS)


@c_function
def _sparse_search_task(fit_address: int, stage: int, thread: int, task: int) -> None:
    fit = struct_at(fit_address, Fit)
    search_sparse_family(fit.work, fit.scratch, fit.sparse, thread, task)


@c_function
def _vector_sum_task(fit_address: int, stage: int, thread: int, shard: int) -> None:
    fit = struct_at(fit_address, Fit)
    sum_vector_leaves(fit.work, fit.scratch, thread, shard)


@c_function
def _shard_task(fit_address: int, stage: int, thread: int, shard: int) -> None:
    fit = struct_at(fit_address, Fit)
    if stage == _ADD_LEAVES:
        add_leaves(fit.work, fit.scratch, shard)
    elif stage == _START_TREES:
        fill_roots(fit.work, fit.scratch, shard)
    else:
        start, stop = shard_bounds(fit.work, fit.scratch, shard)
        fill_tiles(fit.work, fit.scratch.tiles, start, stop)


@c_function
def _descent_task(fit_address: int, stage: int, thread: int, shard: int) -> None:
    fit = struct_at(fit_address, Fit)
    if has_node_bytes(fit.scratch):
        node_bytes.run_stage(fit.work, fit.scratch, stage, shard)
    elif stage == _PARTITION:
        partition_shard(fit.work, fit.scratch, thread, shard)
    else:
        label_all_rows(fit.work, fit.scratch, shard)
    if stage == _SUM_LEAVES:
        sum_leaves(fit.work, fit.scratch, thread, shard)


def task_addresses(is_sparse: bool, has_vectors: bool, is_shared: bool) -> np.ndarray:
    tasks: list[Callable[[int, int, int, int], None]] = [_shard_task] * N_STAGES
    tasks[_DERIVATIVES] = _derivative_task
    tasks[_PARTITION] = tasks[LIST_ROWS] = tasks[_SUM_LEAVES] = _descent_task
    if has_vectors:
        tasks[SUM_VECTORS] = _vector_sum_task
    if is_shared:
        tasks[BUILD_SHARED] = _build_task
    if is_sparse:
        tasks[_SPLITS] = tasks[LAST_SPLITS] = _sparse_search_task
    else:
        tasks[_HISTOGRAMS] = _search_task
        tasks[_SPLITS] = tasks[LAST_SPLITS] = _vector_search_task if has_vectors else _search_task
    tasks[SEARCH_SHARED] = tasks[_SPLITS]
    return np.array([address_of(task) for task in tasks], np.int64)


@cache
def list_stages(steps: tuple[int, ...], is_sparse: bool, has_vectors: bool, is_shared: bool) -> tuple[int, ...]:
    """Return the stages that carry out these steps. A sparse table has none for HISTOGRAMS, as its scans build them."""
    for_histograms = () if is_sparse else (LIST_ROWS, _HISTOGRAMS)
    stages = [stage for step in steps for stage in (for_histograms if step == _HISTOGRAMS else (step,))]
    stages += [BUILD_SHARED] * (is_shared and stages[-1] == _HISTOGRAMS)
    return tuple(map(int, stages + [SUM_VECTORS] * (has_vectors and stages[-1] == _SUM_LEAVES)))


@inlined
def _prepare(work: Workspace, scratch: Scratch, step: int) -> int:
    """Do the leader's work that comes before a step's tasks, and return the number of tasks."""
    if step == _START_TREES:
        start_batch(work)
        for tree in range(at(work.order, 0).n_trees):
            start_tree(work, tree)
    if step == LIST_ROWS and not (has_node_bytes(scratch) and at(work.progress, 0).level_start):
        return 0  # the rows are listed already
    if has_node_bytes(scratch) and step in (_START_TREES, _PARTITION, LIST_ROWS, _SUM_LEAVES):
        node_bytes.plan_stage(work, scratch, step)
    elif step == _HISTOGRAMS:
        return plan_partials(work, scratch)
    elif step in (_SPLITS, SEARCH_NODES, BUILD_SHARED, SEARCH_SHARED):
        return count_families(at(work.progress, 0)) * count_search_shares(work, scratch)
    elif step == SPLIT_SHARED:
        return 0
    elif step == _GIVEN_SPLITS:
        for index in range(at(work.progress, 0).level_start, at(work.progress, 0).level_stop):
            split_as_given(work, index)
        return 0
    elif step == SUM_VECTORS:
        for index in range(at(work.progress, 0).n_nodes * work.sizes.leaf_width * 2):
            work.vector_sums[index] = 0
    return scratch.n_shards


@inlined
def _conclude(work: Workspace, scratch: Scratch, step: int) -> None:
    if step == _START_TREES:
        for tree in range(at(work.order, 0).n_trees):
            at(work.nodes, tree).n_rows = count_rows(scratch, tree)
    elif step in (_SPLITS, SPLIT_SHARED):
        choose_splits(work, scratch)
    elif step == _PARTITION:
        descend(work, scratch)
        if has_node_bytes(scratch):
            node_bytes.descend_plans(work, scratch)
    elif step == _SUM_LEAVES:
        collect_leaf_sums(work, scratch)


@inlined
def _take_tasks(fit_address: int, thread: int) -> None:
    fit = struct_at(fit_address, Fit)
    board = fit.scratch.board
    task = task_board.claim_task(board, thread, fit.scratch.n_threads)
    while task != task_board.NO_TASK:
        call_address(fit.task_functions[board[task_board.STAGE]], (fit_address, board[task_board.STAGE], thread, task))
        task_board.finish_task(board)
        task = task_board.claim_task(board, thread, fit.scratch.n_threads)


@c_function
def write_order(arguments: Int64s) -> None:
    """Take the address of a Fit, and the fields of an Order."""
    order = retype(struct_at(arguments[0], Fit).work.order, np.int64)
    for field in range(_ORDER_FIELDS):
        order[field] = arguments[1 + field]


@c_function
def write_lots(arguments: Int64s) -> None:
    """Take the address of a Fit, and each feature's lot."""
    work = struct_at(arguments[0], Fit).work
    for feature in range(work.sizes.n_features):
        work.choice.lot_places[feature] = arguments[1 + feature]


@c_function
def lead(arguments: Int64s) -> None:
    """Take the address of a Fit, a number of stages, and those stages. Run them, with any threads that assist."""
    fit_address, n_steps, steps = arguments[0], arguments[1], advance(arguments, 2)
    fit = struct_at(fit_address, Fit)
    work, scratch = fit.work, fit.scratch
    for position in range(n_steps):
        step = steps[position]
        is_last_search = step == _SPLITS and position + 1 < n_steps and steps[position + 1] == _SUM_LEAVES
        n_tasks = _prepare(work, scratch, step)
        if n_tasks:
            task_board.post_stage(scratch.board, LAST_SPLITS if is_last_search else step, n_tasks)
            _take_tasks(fit_address, int64(0))
            task_board.wait_for_stage(scratch.board)
        _conclude(work, scratch, step)


@entry_point
def assist(fit_address: int, thread: int) -> None:
    """Take tasks until there have been none for a while."""
    while task_board.wait_for_tasks(struct_at(fit_address, Fit).scratch.board, thread):
        _take_tasks(fit_address, thread)
