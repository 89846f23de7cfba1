"""Letting a method see one fitted state from start to end. A fit swaps in all its attributes at once."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


def reads_one_fit(method: Method) -> Method:
    """Run the method on a shallow copy of the estimator, so that a new fit in the meantime cannot mix two models."""

    @functools.wraps(method)
    def call_on_copy(estimator: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return method(estimator.__copy__(), *arguments, **keywords)

    return cast(Method, call_on_copy)
