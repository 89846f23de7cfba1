"""Using several GPUs from one thread, and telling which of them refused some work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from gpuboost.backends.cuda.runtime.driver import GPU_REFUSALS, Driver
from gpuboost.backends.later import Later

_last_asked: ContextVar[str | None] = ContextVar("last_asked", default=None)


class SelectingDriver:
    """A Driver that makes its GPU current for each call. Any thread may use it, but only one at a time."""

    def __init__(self, driver: Driver, device: str) -> None:
        self._driver = driver
        self._device = device

    def __enter__(self) -> Self:
        self._driver.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._driver.__exit__(*exception)

    def deselect(self) -> None:
        self._driver.deselect()

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._driver, name)
        return self._on_own_gpu(member) if callable(member) else member

    def fetch(self, address: int, n_bytes: int) -> Later[np.ndarray]:
        """Fetch bytes. Reading the result calls CUDA too, so that also selects this GPU."""
        return self._on_own_gpu(self._on_own_gpu(self._driver.fetch)(address, n_bytes))

    def _on_own_gpu(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            _last_asked.set(self._device)
            with self._driver.selected():
                return function(*arguments, **keywords)

        return call


@contextmanager
def blaming(device: str | None = None) -> Iterator[None]:
    """Record in a refusal's `device` which GPU it came from, unless an inner block has done so.

    The default is the GPU of this thread's last call to a SelectingDriver. Either that call failed, or it reported too
    little free memory.
    """
    try:
        yield
    except GPU_REFUSALS as error:
        error.device = error.device or device or _last_asked.get()
        raise
