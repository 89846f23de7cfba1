"""Replaying a fit's steps on a GPU, and reading its node table."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cuda.arguments import (
    ADD_UP_WORK,
    COUNT_WORK,
    MAX_THREADS,
    PREFIX_SHARED_BYTES,
    RELEASE_SLOTS,
    ROWS_PER_THREAD,
    SETTLE_CHILDREN,
    THREADS,
)
from gpuboost.backends.cuda.growth.workspace import Plan, allocate
from gpuboost.backends.cuda.runtime.launcher import Launch, Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, DevicePointer, download
from gpuboost.backends.later import Later, then
from gpuboost.backends.protocol import Bins, Grown, Order, Problem, Step
from gpuboost.formulas.layouts.records import NODE, PROGRESS, TREE

_N_NODES_OFFSET = dict(PROGRESS.fields or {})["n_nodes"][1]
MAX_BLIND_READ_BYTES = 4 << 20  # a node table up to this size is read whole, before the host knows its length
_LEAST_EXPECTED_NODES = 1 << 12


class CudaStepping(ABC):
    """Runs a fit's steps as graphs, which can be replayed as kernels read their work from the node table."""

    def __init__(self, launcher: Launcher, arena: Arena, bins: Bins, problem: Problem, plan: Plan) -> None:
        self._launcher = launcher
        self._driver = launcher.driver
        self._plan = plan
        self.trees_per_batch = plan.layout.trees_per_batch
        self.blind_width = plan.layout.max_level_width
        self._n_expected_nodes = _LEAST_EXPECTED_NODES
        self.work, self.scratch = allocate(launcher, arena, bins, problem, plan)
        self._launches: dict[Step, list[Launch]] = {}
        self._queues: dict[tuple[Step, ...], Launch] = {}

    def _call(self, name: str, n_blocks: int, n_threads: int = THREADS, shared_bytes: int = 0, *more: Any) -> Launch:
        return self._launcher.bind(name, (self.work, self.scratch, *more), n_blocks, n_threads, shared_bytes)

    def _call_in_waves(
        self, name: str, n_tasks: int, n_threads: int = THREADS, shared_bytes: int = 0, *more: Any, n_waves: int = 1
    ) -> Launch:
        """Bind a kernel with a block for each task, up to `n_waves` times the blocks that the device holds."""
        n_blocks = min(n_tasks, n_waves * self._launcher.count_resident_blocks(name, n_threads, shared_bytes))
        return self._call(name, max(n_blocks, 1), n_threads, shared_bytes, *more)

    def _call_on_rows(self, name: str, rows_per_thread: int = 1, *more: Any) -> Launch:
        n_tasks = math.ceil(self.work.sizes.n_rows / (THREADS * rows_per_thread))
        return self._call_in_waves(name, n_tasks, THREADS, PREFIX_SHARED_BYTES, *more)

    def _call_planner(self, name: str) -> Launch:
        return self._call(name, 1, THREADS, PREFIX_SHARED_BYTES)

    def _call_in_phases(self, name: str, first_phase: int) -> list[Launch]:
        if not self._plan.has_wide_levels:
            return [self._call(name, 1, THREADS, PREFIX_SHARED_BYTES, first_phase, ADD_UP_WORK)]
        n_blocks = self._launcher.count_blocks(self._plan.layout.max_level_width)
        spread = [self._call(name, n_blocks, THREADS, 0, phase, phase) for phase in range(first_phase, ADD_UP_WORK)]
        return [*spread, self._call(name, 1, MAX_THREADS, PREFIX_SHARED_BYTES, ADD_UP_WORK, ADD_UP_WORK)]

    def _call_on_chunks(self, name: str) -> Launch:
        n_chunks = self.scratch.buffer_size // self.scratch.chunk_rows + self._plan.layout.max_level_width
        n_threads = self.scratch.chunk_rows // ROWS_PER_THREAD
        n_waves = tuning.current.partition_waves
        return self._call_in_waves(name, n_chunks, n_threads, PREFIX_SHARED_BYTES, n_waves=n_waves)

    @property
    def _has_byte_bins(self) -> bool:
        return not (self.work.columns.lists.are_used or self.work.columns.has_wide_bins)

    def _bind_partition(self) -> list[Launch]:
        partition = self._call_on_chunks("partition" if self._has_byte_bins else "partition_any_bins")
        first_phase = RELEASE_SLOTS if self.scratch.reuses_slots else SETTLE_CHILDREN
        return [partition, *self._call_in_phases("descend", first_phase)]

    def _bind_leaf_chunks(self, name: str) -> list[Launch]:
        return [*self._call_in_phases("plan_leaves", COUNT_WORK), self._call_on_chunks(name)]

    @abstractmethod
    def _bind(self, step: Step) -> list[Launch]:
        """Return a step's launches. This is called on the step's first use, so the driver compiles no unused kernel."""

    def _list_launches(self, steps: tuple[Step, ...]) -> list[Launch]:
        for step in steps:
            if step not in self._launches:
                self._launches[step] = self._bind(step)
        return [launch for step in steps for launch in self._launches[step]]

    def set_order(self, order: Order) -> None:
        self._driver.upload(self.work.order.address, np.array(order, np.int64))

    def write_nodes(self, nodes: np.ndarray, first: int) -> None:
        self._driver.upload(self.work.nodes.advanced(first).address, nodes[first:])
        self._driver.upload(self.work.progress.address + _N_NODES_OFFSET, np.array([len(nodes)], np.int64))

    def run(self, steps: tuple[Step, ...]) -> None:
        if steps not in self._queues:
            self._queues[steps] = self._launcher.join(self._list_launches(steps))
        self._queues[steps]()

    def count_open_nodes(self) -> int:
        progress = download(self._driver, self.work.progress, 1)[0]
        return int(progress["level_stop"] - progress["level_start"])

    def read_trees(self) -> Grown:
        """Return the node table. This waits once, or twice if the table is far longer than earlier ones."""
        plan = self._plan
        width = self.work.sizes.leaf_width
        if width > 1 and plan.report_bytes <= MAX_BLIND_READ_BYTES:
            return self.fetch_trees()()
        n_expected_nodes = min(self._n_expected_nodes, plan.layout.max_nodes, MAX_BLIND_READ_BYTES // NODE.itemsize)
        report = self._read_report(0, plan.nodes_offset + n_expected_nodes * NODE.itemsize)
        n_nodes = int(np.frombuffer(report, PROGRESS, 1)[0]["n_nodes"])
        if n_nodes > n_expected_nodes:
            report = self._read_report(0, plan.nodes_offset + n_nodes * NODE.itemsize)
        self._n_expected_nodes = max(self._n_expected_nodes, 3 * n_nodes // 2)
        vector_bytes = self._read_report(plan.vectors_offset, 16 * width * n_nodes) if width > 1 else report[:0]
        return self._unpack(report, vector_bytes)

    def fetch_trees(self) -> Later[Grown]:
        """Fetch the node table. If it is small enough to fetch whole, the result may also be read after more steps."""
        if self._plan.report_bytes > MAX_BLIND_READ_BYTES:
            return self.read_trees
        report = self._driver.fetch(self.work.progress.address, self._plan.report_bytes)
        return then(report, lambda data: self._unpack(data, data[self._plan.vectors_offset :]))

    def _unpack(self, report: np.ndarray, vector_bytes: np.ndarray) -> Grown:
        width = self.work.sizes.leaf_width
        progress = np.frombuffer(report, PROGRESS, 1)[0]
        return Grown(
            trees=np.frombuffer(report, TREE, progress["n_trees"] * width, PROGRESS.itemsize),
            nodes=np.frombuffer(report, NODE, progress["n_nodes"], self._plan.nodes_offset),
            level=range(progress["level_start"], progress["level_stop"]),
            vector_sums=vector_bytes.view(np.int64).reshape(-1, width, 2),
        )

    def _read_report(self, offset: int, n_bytes: int) -> np.ndarray:
        return download(self._driver, DevicePointer(self.work.progress.address + offset, np.dtype(np.uint8)), n_bytes)
