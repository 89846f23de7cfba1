"""Refusing an unknown keyword with an error that names the user's class, and says which keyword to use instead."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from gpuboost.parameters.peers import REPLACEMENTS, explain_unknown

Method = TypeVar("Method", bound=Callable[..., Any])


def explains_unknown_keywords(method: Method) -> Method:
    known = inspect.signature(method).parameters
    is_constructor = method.__name__ == "__init__"

    @functools.wraps(method)
    def check_and_call(estimator: Any, /, *arguments: Any, **keywords: Any) -> Any:
        for name in (name for name in keywords if name not in known):
            kind = type(estimator).__name__
            owner = kind if is_constructor else f"{kind}.{method.__name__}"
            own = REPLACEMENTS.get(name, name)
            if not is_constructor and own in vars(estimator):
                raise TypeError(f"{owner} got an unexpected keyword argument {name!r}. Give {own} to {kind}() instead.")
            raise TypeError(explain_unknown(owner, name, known))
        return method(estimator, *arguments, **keywords)

    return cast(Method, check_and_call)
