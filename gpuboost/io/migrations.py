"""Bringing the state that an earlier release saved, in a file or a pickle, up to the current format."""

from collections.abc import Callable
from numbers import Real
from typing import Any

from gpuboost.io.container import VERSION, check_version
from gpuboost.io.parts import State


def _upgrade_from_1(parameters: State, fitted: State | None) -> None:
    if fitted is None or "booster" not in fitted:
        return
    fitted |= {"start_scores": fitted["base_scores"], "has_margins": False}
    if isinstance(history := fitted["history"], dict):  # a callback could put anything in it
        fitted["history"] = {
            table: {name: list(map(float, values)) for name, values in by_metric.items() if _is_series(values)}
            for table, by_metric in history.items()
            if isinstance(by_metric, dict)
        }


def _is_series(values: Any) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(value, Real) for value in values)


# By the format that each reads. It changes an estimator's parameters and fitted state in place, to the next format.
# A parameter that is absent takes its default.
MIGRATIONS: dict[int, Callable[[State, State | None], None]] = {1: _upgrade_from_1}


def migrate(version: int, parameters: State, fitted: State | None) -> None:
    check_version(version)
    for step in sorted(MIGRATIONS.keys() & range(version, VERSION)):
        MIGRATIONS[step](parameters, fitted)
