"""Warnings that point at the user's line."""

import inspect
import os
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_PACKAGE = os.path.dirname(__file__) + os.sep
_DIVERSION = ContextVar[Callable[[str], None] | None]("diversion", default=None)


@contextmanager
def diverting_warnings(take: Callable[[str], None]) -> Iterator[None]:
    """Pass this thread's warnings to `take` in place of raising them, for work that is done far from the user."""
    token = _DIVERSION.set(take)
    try:
        yield
    finally:
        _DIVERSION.reset(token)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    if (take := _DIVERSION.get()) is not None:
        return take(message)
    is_ours = [
        frame.f_code.co_filename.startswith(_PACKAGE) for frame, _ in traceback.walk_stack(inspect.currentframe())
    ]
    warnings.warn(message, category, stacklevel=[*is_ours, False].index(False) + 1)
