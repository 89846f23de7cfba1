"""The values that a parameter may take, and checking parameters against a table."""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple, cast

import numpy as np

from gpuboost.limits import check_limit, peek_shape

BOOLEANS = (bool, np.bool_)


@dataclass(frozen=True)
class Range:
    """The numbers from `least` to `most`, without those `excluded`, and the named values in `also`."""

    kind: type
    least: float = -math.inf
    most: float = math.inf
    excluded: tuple[float, ...] = ()
    also: tuple[str | None, ...] = ()
    allows_fraction: bool = False  # whether a float above 0 and up to 1 may stand in for a count
    other_types: tuple[type, ...] = ()
    limit: str | None = None  # the name of a constant in `limits` that a count may not exceed

    def contains(self, value: Any) -> bool:
        if isinstance(value, str | None):
            return value in self.also
        if self.allows_fraction and isinstance(value, float | np.floating):
            return bool(0 < value <= 1)
        if not isinstance(value, self.kind) or isinstance(value, bool):
            return isinstance(value, self.other_types)
        number = int(value) if isinstance(value, Integral) else float(cast(Real, value))
        return self.least <= number <= self.most and abs(number) <= sys.float_info.max and number not in self.excluded

    def describe(self) -> str:
        words = "an integer" if self.kind is Integral else "a finite number"
        bounds = []
        if self.least > -math.inf:
            bounds.append(f"{'above' if self.least in self.excluded else 'of at least'} {self.least:,}")
        if self.most < math.inf:
            bounds.append(f"{'below' if self.most in self.excluded else 'up to'} {self.most:,}")
        bounds += [f"other than {each}" for each in self.excluded if each not in (self.least, self.most)]
        words = f"{words} {' and '.join(bounds)}"
        words += ", or a fraction above 0.0 and up to 1.0" if self.allows_fraction else ""
        return words + "".join(f", or {spell(each)}" for each in self.also)


@dataclass(frozen=True)
class Choice:
    values: tuple[str | bool | None, ...]

    def contains(self, value: Any) -> bool:
        return isinstance(value, (str, type(None), *BOOLEANS)) and value in self.values

    def describe(self) -> str:
        *others, last = map(spell, self.values)
        return f"{', '.join(others)} or {last}" if others else last


@dataclass(frozen=True)
class Form:
    """A kind of value that is described in words. If it has no `contains`, it is checked later, against the data."""

    words: str
    contains: Callable[[Any], bool] = lambda value: True
    limit: str = "MAX_COLUMNS"  # the limit on a list's length. Most lists have an entry for each column

    def describe(self) -> str:
        return self.words


FLAG = Choice((True, False))
SIZE = Range(Real, 0)


class Parameter(NamedTuple):
    allowed: Range | Choice | Form
    help: str  # in Markdown, as the manual has it
    boosters: tuple[str, ...] | None = None  # the boosters that use it. None means all


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def spell(value: Any) -> str:
    return f'"{value}"' if isinstance(value, str) else str(value)


def _count_entries(value: Any) -> int:
    """Return the length of a list, or of the longest list in it if that is more."""
    inner = value if isinstance(value, list | tuple) else ()
    return max(size for each in (value, *inner) for size in (0, *peek_shape(each)))


def check_value(name: str, value: Any, allowed: Range | Choice | Form) -> None:
    if isinstance(allowed, Form):
        check_limit(f"{name} lists", _count_entries(value), "values", allowed.limit)
    if not allowed.contains(value):
        raise ValueError(f"{name} must be {allowed.describe()}, not {value!r}.")
    if isinstance(allowed, Range) and allowed.limit and isinstance(value, Integral):
        check_limit(f"{name} is", int(value), "", allowed.limit)


def check_parameters(parameters: Mapping[str, Any], table: Mapping[str, Parameter]) -> None:
    for name, parameter in table.items():
        if name in parameters:
            check_value(name, parameters[name], parameter.allowed)
