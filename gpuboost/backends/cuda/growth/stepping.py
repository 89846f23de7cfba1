"""Running the steps of either kind of growth on a GPU."""

from abc import ABC, abstractmethod
from typing import Any

from gpuboost.backends.cuda.arguments import THREADS
from gpuboost.backends.cuda.runtime.launcher import Launch, Launcher
from gpuboost.backends.layout import Layout
from gpuboost.backends.protocol import Step


class CudaStepping(ABC):
    """Runs a fit's steps as graphs, which can be replayed as kernels read their work from the node table."""

    def __init__(self, launcher: Launcher, layout: Layout, memory: tuple) -> None:
        """`memory` holds the first arguments of every kernel that `_call` binds."""
        self._launcher = launcher
        self._driver = launcher.driver
        self._memory = memory
        self.trees_per_batch = layout.trees_per_batch
        self.blind_width = layout.max_level_width
        self._launches: dict[Step, list[Launch]] = {}
        self._queues: dict[tuple[Step, ...], Launch] = {}

    def _call(self, name: str, n_blocks: int, n_threads: int = THREADS, shared_bytes: int = 0, *more: Any) -> Launch:
        return self._launcher.bind(name, (*self._memory, *more), max(n_blocks, 1), n_threads, shared_bytes)

    def _call_resident(
        self, name: str, n_tasks: int, n_threads: int = THREADS, shared_bytes: int = 0, *more: Any, n_waves: int = 1
    ) -> Launch:
        """Bind a kernel with a block for each task, up to `n_waves` times the blocks that the device holds at once."""
        n_blocks = min(n_tasks, n_waves * self._launcher.count_resident_blocks(name, n_threads, shared_bytes))
        return self._call(name, n_blocks, n_threads, shared_bytes, *more)

    @abstractmethod
    def _bind(self, step: Step) -> list[Launch]:
        """Return a step's launches. This is called on the step's first use, so the driver compiles no unused kernel."""

    def _list_launches(self, steps: tuple[Step, ...]) -> list[Launch]:
        for step in steps:
            if step not in self._launches:
                self._launches[step] = self._bind(step)
        return [launch for step in steps for launch in self._launches[step]]

    def run(self, steps: tuple[Step, ...]) -> None:
        if steps not in self._queues:
            self._queues[steps] = self._launcher.join(self._list_launches(steps))
        self._queues[steps]()
