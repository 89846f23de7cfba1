"""Bringing the state that an earlier release saved, in a file or a pickle, up to the current format."""

from collections.abc import Callable

import numpy as np

from gpuboost.boosting.monitoring import keep_numbers
from gpuboost.formulas.layouts.records import NONE
from gpuboost.io.container import VERSION, check_version
from gpuboost.io.parts import State


def _upgrade_from_1(parameters: State, fitted: State | None) -> None:
    if fitted is None:
        return
    for run in fitted["schema"]["columns"]:
        run["was_text"] = False
    if "booster" not in fitted:
        return
    fitted |= {"start_scores": fitted["base_scores"], "has_margins": False}
    if isinstance(fitted["history"], dict):
        fitted["history"] = keep_numbers(fitted["history"])


def _upgrade_from_2(parameters: State, fitted: State | None) -> None:
    """Trees grown by impurity lose what follows from their leaves."""
    if fitted is None or "impurities" not in fitted:
        return
    is_split = fitted["feature"] != NONE
    fitted["threshold"] = fitted["threshold"][is_split]
    fitted["missing_goes_left"] = fitted["missing_goes_left"][is_split] != 0
    fitted["leaf_weights"] = fitted.pop("weight")[~is_split]
    fitted["leaf_row_counts"] = fitted.pop("row_counts")[~is_split]
    del fitted["gain"], fitted["cover"]


def _upgrade_from_3(parameters: State, fitted: State | None) -> None:
    """A booster that is fitted again reads dates as it did."""
    has_no_date = fitted is not None and all(run["kind"] != "date" for run in fitted["schema"]["columns"])
    if "booster" in parameters and not has_no_date:
        parameters["calendar_parts"] = False
    if fitted is None:
        return
    fitted["schema"] |= {"derived": [], "gaps": None}
    if "booster" in fitted:
        fitted |= {"calibration": np.empty((0, 0)), "intervals": None, "members": []}


# By the format that each reads. It changes an estimator's parameters and fitted state in place, to the next format.
# A parameter that is absent takes its default.
MIGRATIONS: dict[int, Callable[[State, State | None], None]] = {
    1: _upgrade_from_1,
    2: _upgrade_from_2,
    3: _upgrade_from_3,
}


def migrate(version: int, parameters: State, fitted: State | None) -> None:
    check_version(version)
    for step in sorted(MIGRATIONS.keys() & range(version, VERSION)):
        MIGRATIONS[step](parameters, fitted)
