"""A process that does the check's work on the GPU.

A fault in a kernel spoils its whole process, and a kernel may never end. The check then starts another.
"""

import multiprocessing
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.gpu_check.machine import Machine
from benchmarks.runner import describe_failure

# It takes the machine and its own arguments, and yields each finding as soon as it has it.
Task = Callable[..., Iterator[Any]]


class TaskFailed(Exception):
    """The task raised an error, or its process died."""


class Child:
    def __init__(self, make_machine: Callable[[], Machine]) -> None:
        self._make_machine = make_machine
        self._process: Any = None

    def run(self, task: Task, arguments: tuple[Any, ...], seconds: float) -> Iterator[Any]:
        """Yield the task's findings. Raise TimeoutError if it has not ended after `seconds`."""
        deadline = time.monotonic() + seconds
        if self._process is None:
            self._start()
        has_ended = False
        try:
            self._pipe.send((task, arguments))
            while not has_ended:
                if not self._pipe.poll(max(deadline - time.monotonic(), 0)):
                    raise TimeoutError(f"stopped after {seconds:.0f} seconds")
                kind, content = self._pipe.recv()
                has_ended = kind == "end"
                if kind == "error":
                    raise TaskFailed(content)
                if kind == "finding":
                    yield content
        except (EOFError, ConnectionError):
            self._process.join()
            raise TaskFailed(f"the process died with {describe_failure(self._process.exitcode, '')}") from None
        finally:
            if not has_ended:
                self.close()

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self._pipe, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(self._make_machine, other_end), daemon=True)
        self._process.start()
        other_end.close()


def _serve(make_machine: Callable[[], Machine], pipe: Any) -> None:
    try:
        machine = make_machine()
        while True:
            task, arguments = pipe.recv()
            for finding in task(machine, *arguments):
                pipe.send(("finding", finding))
            pipe.send(("end", None))
    except Exception as error:
        traceback.print_exc()
        pipe.send(("error", repr(error)))
