"""Queuing calls of compiled code, so that a burst of many rounds runs with no Python in between.

A command is a `@c_function` whose one argument points to a list of int64. It may write its results into that list.
The commands of one fit run in order. Those of different fits, such as the folds of a search, may run side by side.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np

from gpuboost.backends.cpu.runtime.intrinsics import call_address, pointer_to
from gpuboost.formulas.runtime.compiling import address_of, entry_point
from gpuboost.formulas.runtime.pointers import Int64Array, Int64s, advance

Command = Callable[[Int64s], None]


@entry_point
def _run_commands(words: Int64Array) -> None:
    """Run commands, each of which is a function's address, the number of its arguments, and those arguments."""
    position = 0
    while position < len(words):
        call_address(words[position], (advance(pointer_to(words), position + 2),))
        position += 2 + words[position + 1]


def run_now(command: Command, *arguments: int) -> np.ndarray:
    """Run one command in this thread. The returned array ends with the arguments, as the command left them."""
    words = np.array([address_of(command), len(arguments), *arguments], np.int64)
    _run_commands(words)
    return words


class Owner:
    """The fit that some commands belong to."""

    def __init__(self, commands: "CommandQueue", n_threads: int, choose_threads: Callable[[bool], None]) -> None:
        self._commands = commands
        self.n_threads = n_threads  # how many threads the fit can use at once
        self.choose_threads = choose_threads  # called before each burst, with whether that must run on one thread
        self.kept = list[Any]()  # the memory that the commands use, which must outlive a burst that is still running
        self.is_running = False

    def queue(self, command: Command, *arguments: int) -> Callable[[int], list[int]]:
        """Queue a command. The result is a function that waits, and returns that many of the command's last words."""
        return partial(self._commands.read, *self._commands.put(self, command, *arguments))

    def finish(self) -> None:
        """Run the queued commands. This must come before Python reads or changes anything that they use."""
        self._commands.finish(self)


class Burst:
    """Commands of one fit that run in a single call."""

    def __init__(self, owner: Owner) -> None:
        self.owner = owner
        self.words: Any = []  # a list until the burst is closed, and then an array
        self.is_alone = False
        self.is_done = False

    def close(self, is_alone: bool) -> "Burst":
        self.words, self.is_alone = np.array(self.words, np.int64), is_alone
        return self


class CommandQueue:
    """A backend's queued commands. They run when one of their results is needed, or earlier if a thread is free."""

    def __init__(self, executor: Executor, n_threads: int) -> None:
        self._executor = executor
        self._n_threads = n_threads
        self._open: dict[Owner, Burst] = {}  # only the caller's thread uses these
        self._last: dict[Owner, Burst] = {}
        self._changed = threading.Condition()  # guards the two fields below, and whether an owner is running
        self._waiting: list[Burst] = []
        self._n_runners = 0

    def put(self, owner: Owner, command: Command, *arguments: int) -> tuple[Burst, int]:
        """Queue a command. Return its burst, and the position in the burst's words at which its arguments end."""
        burst = self._open.get(owner)
        if burst is None:
            burst = self._open[owner] = self._last[owner] = Burst(owner)
        burst.words += (address_of(command), len(arguments), *arguments)
        return burst, len(burst.words)

    def mark(self) -> None:
        """End the open bursts. If there are enough, each gets one thread, which never waits between steps."""
        bursts = list(self._open.values())
        self._open.clear()
        are_alone = len(bursts) >= max([2, *(burst.owner.n_threads for burst in bursts)])
        with self._changed:
            self._waiting += [burst.close(are_alone) for burst in bursts]
            # The caller's thread is the last of the threads. It finishes rounds, and runs bursts when it has to wait.
            while are_alone and self._n_runners < min(self._n_threads - 1, len(bursts)):
                self._executor.submit(self._run_in_background)
                self._n_runners += 1

    def read(self, burst: Burst, stop: int, count: int) -> list[int]:
        """Wait for a burst, and return `count` of its words, up to `stop`."""
        self._wait(burst)
        return burst.words[stop - count : stop].tolist()

    def _wait(self, burst: Burst) -> None:
        if burst.is_done:
            return
        if self._open.get(burst.owner) is burst:
            with self._changed:
                self._waiting.append(self._open.pop(burst.owner).close(is_alone=False))
        while (taken := self._take_unless_done(burst)) is not None:
            self._run(taken)

    def _take_unless_done(self, awaited: Burst) -> Burst | None:
        with self._changed:
            while not awaited.is_done:
                if (taken := self._take()) is not None:
                    return taken
                self._changed.wait()
        return None

    def finish(self, owner: Owner) -> None:
        if (burst := self._last.pop(owner, None)) is not None:
            self._wait(burst)

    def drop(self) -> None:
        """Forget the commands that have not started."""
        with self._changed:
            self._waiting.clear()
        self._open.clear()
        self._last.clear()

    def _take(self, in_background: bool = False) -> Burst | None:
        """Return the oldest burst whose fit is idle. The caller must hold the lock."""
        for position, burst in enumerate(self._waiting):
            if in_background and not burst.is_alone:  # only the caller's thread may call helpers
                break
            if not burst.owner.is_running:
                burst.owner.is_running = True
                return self._waiting.pop(position)
        return None

    def _run(self, burst: Burst) -> None:
        burst.owner.choose_threads(burst.is_alone)
        _run_commands(burst.words)
        with self._changed:
            burst.owner.is_running, burst.is_done = False, True
            self._changed.notify_all()

    def _run_in_background(self) -> None:
        while True:
            with self._changed:
                if (burst := self._take(in_background=True)) is None:
                    self._n_runners -= 1
                    return
            self._run(burst)
