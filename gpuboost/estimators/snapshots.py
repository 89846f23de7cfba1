"""Letting a method see one fitted state from start to end. A fit swaps in all its attributes at once."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


def reads_one_fit(method: Method) -> Method:
    """Run on a shallow copy, so that a refit, in another thread or between stages, cannot mix two models."""

    @functools.wraps(method)
    def call_on_copy(estimator: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return method(estimator.__copy__(), *arguments, **keywords)

    return cast(Method, call_on_copy)
