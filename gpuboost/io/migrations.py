"""Bringing the state that an earlier release saved, in a file or a pickle, up to the current format."""

from collections.abc import Callable

from gpuboost.io.container import VERSION, check_version
from gpuboost.io.parts import State

# By the format that each reads. It changes an estimator's parameters and fitted state in place, to the next format.
# Format 2 only adds to format 1, and a parameter that is absent takes its default.
MIGRATIONS: dict[int, Callable[[State, State | None], None]] = {}


def migrate(version: int, parameters: State, fitted: State | None) -> None:
    check_version(version)
    for step in sorted(MIGRATIONS.keys() & range(version, VERSION)):
        MIGRATIONS[step](parameters, fitted)
