"""One GPU's loaded kernels. The driver compiles PTX as it loads it, so threads do that ahead of need."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from gpuboost.backends.cores import usable_cores


class KernelCache:
    """A cache of kernels that all threads share. `load` must work in any thread."""

    def __init__(self, load: Callable[[Path, str], Any]) -> None:
        self._load = load
        self._kernels: dict[Path, Any] = {}
        self._locks: dict[Path, threading.Lock] = {}
        self._waiting: deque[Path] = deque()
        self._threads: list[threading.Thread] = []

    def get(self, ptx_path: Path, name: str) -> Any:
        """Load a kernel, or wait for the thread that is loading it."""
        with self._locks.setdefault(ptx_path, threading.Lock()):
            if ptx_path not in self._kernels:
                self._kernels[ptx_path] = self._load(ptx_path, name)
            return self._kernels[ptx_path]

    def preload(self, ptx_paths: Iterable[Path]) -> None:
        missing = [path for path in ptx_paths if path not in self._kernels]
        if not missing or any(thread.is_alive() for thread in self._threads):
            return
        self._waiting = deque(missing)
        self._threads = []
        for _ in range(min(len(missing), usable_cores())):
            # The thread is not a daemon, because CUDA must not shut down while a thread is inside it.
            thread = threading.Thread(target=self._load_waiting, name="gpuboost-preload", daemon=False)
            thread.start()
            self._threads.append(thread)

    def stop_preloading(self) -> None:
        """Finish the loads that have started, and leave the rest to `get`."""
        self._waiting.clear()
        for thread in self._threads:
            thread.join()

    def _load_waiting(self) -> None:
        # An empty queue ends the thread. So does a failed load, which `get` repeats and reports if it matters.
        with contextlib.suppress(IndexError, MemoryError, OSError, RuntimeError):
            while threading.main_thread().is_alive():
                ptx_path = self._waiting.popleft()
                self.get(ptx_path, ptx_path.stem)
