"""Streams as lazy as CUDA allows: work runs only when something waits for it, so a missing wait gives wrong data."""

from collections import deque
from collections.abc import Callable
from functools import partial

from tests.simulation.status import CudaError, Status

Work = Callable[[], None]


class Stream:
    def __init__(self, device: int, is_blocking: bool):
        self.device = device
        self.is_blocking = is_blocking  # ordered with its device's default stream
        self.captured: list[Work] | None = None
        self.capture_is_broken = False
        self._queue: deque[Work] = deque()
        self._n_started = 0

    @property
    def is_idle(self) -> bool:
        return not self._queue

    def put(self, work: Work) -> None:
        if self.captured is None:
            self._queue.append(work)
        elif self.capture_is_broken:
            raise CudaError(Status.StreamCaptureInvalidated)
        else:
            self.captured.append(work)

    def mark(self) -> Work:
        """A function that runs this stream as far as it is queued now."""
        return partial(self._run_until, self._n_started + len(self._queue))

    def finish(self) -> None:
        self.mark()()

    def refuse_capture(self) -> None:
        """For a call that cannot be captured, which also breaks the capture."""
        if self.captured is not None:
            self.capture_is_broken = True
            raise CudaError(Status.StreamCaptureUnsupported)

    def _run_until(self, position: int) -> None:
        while self._n_started < position:
            self._n_started += 1
            self._queue.popleft()()
