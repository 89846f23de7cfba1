"""Results that a device may still be working on."""

from collections.abc import Callable
from typing import TypeVar

Value = TypeVar("Value")
Result = TypeVar("Result")

# A function that waits for the device if it must, and then returns the result.
Later = Callable[[], Value]


def at_once(value: Value) -> Later[Value]:
    return lambda: value


def then(later: Later[Value], finish: Callable[[Value], Result]) -> Later[Result]:
    return lambda: finish(later())
