"""Keeping several GPUs busy with one thread for each, for work that blocks while its GPU runs."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from itertools import pairwise
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import Any, NamedTuple, TypeVar

from gpuboost.backends.choice import leave_out
from gpuboost.backends.cuda.runtime.driver import GPU_REFUSALS
from gpuboost.backends.cuda.runtime.selecting import blaming
from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Backend
from gpuboost.warning import diverting_warnings, warn

Result = TypeVar("Result")

# The work of one GPU. It takes a run of items, yields a result for each item, and only then takes the next run.
Work = Callable[[Backend, Iterator[range]], Generator[Result, None, None]]

WAIT_SECONDS = 0.1  # a longer wait would miss a Ctrl-C that the system delivered to another thread

_called_off: ContextVar[Event | None] = ContextVar("called_off", default=None)


def divide(items: range, n_runs: int) -> list[range]:
    """Cut the items into at most that many runs of nearly equal length."""
    n_runs = max(min(n_runs, len(items)), 1)
    bounds = [len(items) * run // n_runs for run in range(n_runs + 1)]
    return [items[start:stop] for start, stop in pairwise(bounds) if stop > start]


def dealing(
    devices: Sequence[str], runs: Sequence[range], work: Work[Result]
) -> AbstractContextManager[Iterator[tuple[int, Result]]]:
    """Deal runs of items to the GPUs. The context iterates over each item's number and result as the GPUs finish.

    A GPU takes the next run when it is free. One that is full or in use is left out with a warning, and the others
    divide what it had not finished. Only the refusal of the last GPU is raised. No thread outlives the context.
    """
    return closing(_deal(devices, deque(runs), work))


def is_called_off() -> bool:
    """Whether this thread's dealt work is no longer wanted, after an error or Ctrl-C. Long work should check this."""
    return (event := _called_off.get()) is not None and event.is_set()


def run_together(works: Sequence[Callable[[], None]]) -> None:
    """Call the first function in this thread, and each other in a thread of its own at the same time."""
    with ExitStack() as threads:
        tasks = [_start(work, threads) for work in works[1:]]
        works[0]()
        for task in tasks:
            task.result()


class _Ended(NamedTuple):
    device: str
    unfinished: range
    error: BaseException | None

    @property
    def is_own_refusal(self) -> bool:
        """Whether this GPU refused the work. A refusal may instead come from another GPU that holds the table."""
        return isinstance(self.error, GPU_REFUSALS) and self.error.device == self.device


def _deal(
    devices: Sequence[str], waiting: deque[range], work: Work[Result]
) -> Generator[tuple[int, Result], None, None]:
    mail = SimpleQueue[Any]()  # carries results, the texts of warnings, and each thread's final _Ended
    called_off = Event()
    remaining, idle = list(devices), deque(devices)
    with ExitStack() as threads:
        try:
            while waiting or len(idle) < len(remaining):
                # Take a run for every idle GPU before starting any, or the first GPU might take all the runs.
                for run in filter(None, [_take(waiting) for _ in idle]):
                    _start(partial(_serve, idle.popleft(), run, waiting, work, mail, called_off), threads)
                message = _receive(mail)
                if isinstance(message, str):
                    warn(message)
                elif not isinstance(message, _Ended):
                    yield message
                elif message.error is None:
                    idle.append(message.device)
                elif message.is_own_refusal and len(remaining) > 1:
                    remaining.remove(message.device)
                    leave_out(message.device, remaining, message.error)
                    waiting.extend(divide(message.unfinished, len(remaining)))
                else:
                    raise message.error
        finally:
            called_off.set()
            message = None  # an error's traceback refers to this frame, and that cycle would keep the table alive


def _serve(
    device: str, first: range, waiting: deque[range], work: Work[Any], mail: SimpleQueue[Any], called_off: Event
) -> None:
    """Do one GPU's work in its own thread, and send the results and then an `_Ended` to `mail`."""
    unfinished = first

    def take_runs() -> Iterator[range]:
        nonlocal unfinished
        yield first
        while unfinished := _take(waiting):
            yield unfinished

    _called_off.set(called_off)
    try:
        with (
            diverting_warnings(mail.put),
            open_backend(device, None) as backend,
            closing(work(backend, take_runs())) as results,
        ):
            for result in results:
                if called_off.is_set():
                    break
                mail.put((unfinished[0], result))
                unfinished = unfinished[1:]
    except BaseException as error:
        mail.put(_Ended(device, unfinished, error))
    else:
        mail.put(_Ended(device, unfinished, None))


def _take(waiting: deque[range]) -> range:
    """Return the next run, or an empty one. Checking before the pop would race with the other threads."""
    try:
        return waiting.popleft()
    except IndexError:
        return range(0)


def _receive(mail: SimpleQueue[Any]) -> Any:
    while True:
        with suppress(Empty):
            return mail.get(timeout=WAIT_SECONDS)


def _start(work: Callable[[], None], threads: ExitStack) -> Future[None]:
    """Call a function in a new thread. Closing `threads` waits for that thread."""
    task = Future[None]()

    def run() -> None:
        if task.set_running_or_notify_cancel():
            try:
                with blaming():
                    work()
            except BaseException as error:
                task.set_exception(error)
            else:
                task.set_result(None)

    threads.callback(_outlast, task)  # this comes before the thread starts, as Ctrl-C may arrive at any time
    Thread(target=copy_context().run, args=(run,), name="gpuboost-gpu").start()
    return task


def _outlast(task: Future[None]) -> None:
    """Wait for the task even through Ctrl-C, as the caller is about to free memory that the task's kernels use."""
    interruption = None
    while not (task.cancel() or task.done()):
        try:
            wait([task])
        except KeyboardInterrupt as error:
            interruption = error
    if interruption is not None:
        raise interruption
