"""Telling a refusal, which names its cause, from a fault."""

import re
import traceback
from contextlib import contextmanager
from pathlib import Path

import sklearn

import gpuboost

# What a message may name that is not an option, an argument of `fit` or a column.
_OTHER_CAUSES = ("y", "surrogate", "quantiles", "spread", "log1p", "single class", "no better than chance")


class Refusal(Exception):
    """gpuboost has said what it cannot do."""

    def __init__(self, message, causes):
        super().__init__(message)
        self.causes = causes  # in the order of the message


class DoesNotApply(Exception):
    """The manual does not offer this way out for this case."""


@contextmanager
def may_refuse(case):
    """Only for the step that is allowed to refuse: a file that was written must open, and so on."""
    try:
        yield
    except ValueError as error:
        if not (_is_deliberate(error, case) and (causes := _list_causes(str(error), case))):
            raise
        raise Refusal(str(error), causes) from error


def _is_deliberate(error, case):
    """numpy raises a ValueError too, when gpuboost has made a mistake. Bagging and stacking leave checks to sklearn."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    packages = [gpuboost] if hasattr(case.kind, "save") else [gpuboost, sklearn]
    is_inside = any(Path(frame.filename).is_relative_to(Path(each.__file__).parent) for each in packages)
    return is_inside and frame.line.startswith("raise ")


def _list_causes(message, case):
    columns = [name if isinstance(name, str) else f"column {name}" for name in case.table.names]
    patterns = {name: rf"\b{re.escape(name)}\b" for name in (*case.options, *case.arguments, *columns, *_OTHER_CAUSES)}
    found = {name: re.search(pattern, message, re.IGNORECASE) for name, pattern in patterns.items()}
    return sorted(filter(found.get, found), key=lambda name: found[name].start())
