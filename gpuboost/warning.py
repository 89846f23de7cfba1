"""Warnings that point at the user's line."""

import inspect
import os
import traceback
import warnings

_PACKAGE = os.path.dirname(__file__) + os.sep


def warn(message: str) -> None:
    is_ours = [
        frame.f_code.co_filename.startswith(_PACKAGE) for frame, _ in traceback.walk_stack(inspect.currentframe())
    ]
    warnings.warn(message, UserWarning, stacklevel=[*is_ours, False].index(False) + 1)


def is_called_from(module: str) -> bool:
    return any(frame.f_globals.get("__name__") == module for frame, _ in traceback.walk_stack(inspect.currentframe()))
