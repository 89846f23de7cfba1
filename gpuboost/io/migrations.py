"""Bringing the state that an earlier release saved, in a file or a pickle, up to the current format."""

import math
from collections.abc import Callable

import numpy as np

from gpuboost.boosting.monitoring import keep_numbers
from gpuboost.data.schema import Notation
from gpuboost.formulas.layouts.records import MAX_CATEGORY_BINS, NONE
from gpuboost.io.container import VERSION, check_version
from gpuboost.io.parts import State, require


def _upgrade_from_1(parameters: State, fitted: State | None) -> None:
    """Add whether each column was text, and a booster's start scores and whether it had margins."""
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
    """Drop the values of trees grown by impurity that can be computed from their leaves."""
    if fitted is None or "impurities" not in fitted:
        return
    is_split = fitted["feature"] != NONE
    fitted["threshold"] = fitted["threshold"][is_split]
    fitted["missing_goes_left"] = fitted["missing_goes_left"][is_split] != 0
    fitted["leaf_weights"] = fitted.pop("weight")[~is_split]
    fitted["leaf_row_counts"] = fitted.pop("row_counts")[~is_split]
    del fitted["gain"], fitted["cover"]


def _upgrade_from_3(parameters: State, fitted: State | None) -> None:
    """Add derived columns and calibrations. Turn `calendar_parts` off, so that a new fit reads dates as before."""
    has_no_date = fitted is not None and all(run["kind"] != "date" for run in fitted["schema"]["columns"])
    if "booster" in parameters and not has_no_date:
        parameters["calendar_parts"] = False
    if fitted is None:
        return
    fitted["schema"] |= {"derived": [], "gaps": None}
    if "booster" in fitted:
        fitted |= {"calibration": np.empty((0, 0)), "intervals": None, "members": []}


def _upgrade_from_4(parameters: State, fitted: State | None) -> None:
    """Add the columns' types and rounding, and repair two faults of format 4."""
    if fitted is None:
        return
    fitted["schema"]["was_sparse"] = False
    for run in fitted["schema"]["columns"]:
        run |= {"rounding": None, "integer_type": None}
    if "impurities" in fitted:
        # A monotone tree could have a NaN threshold. The CPU sent every row right there, even a missing value.
        is_nan = np.isnan(fitted["threshold"])
        fitted["threshold"] = np.where(is_nan, -np.inf, fitted["threshold"])
        fitted["missing_goes_left"] = fitted["missing_goes_left"] & ~is_nan
    elif fitted["intervals"] is not None:
        _widen_intervals(fitted["intervals"]["learner"]["levels"], fitted["schema"])


def _upgrade_from_5(parameters: State, fitted: State | None) -> None:
    """Add what format 6 brought."""
    if "booster" in parameters:  # a new fit holds out the rows that it did in the release that saved the model
        parameters.setdefault("validation_split", "random")
    if fitted is None:
        return
    for run in fitted["schema"]["columns"]:
        run |= {"notation": tuple(Notation()), "zone": None, "joins_twins": False}
    if "booster" in fitted:
        fitted |= {"held_out": {}, "seen": None, "exposure": None}
        if fitted["intervals"] is not None:
            fitted["intervals"] |= {"coverage": None, "seen": None}


def _upgrade_from_6(parameters: State, fitted: State | None) -> None:
    """Add the scorers of free text."""
    if fitted is not None:
        fitted["schema"]["text_scorers"] = {}


def _upgrade_from_7(parameters: State, fitted: State | None) -> None:
    """Add what format 8 brought. A pair's combinations were all those of its sources' categories."""
    if fitted is None:
        return
    for each in fitted["schema"]["derived"]:
        n_cells = math.prod(map(len, each["categories"])) if each["kind"] == "pair" else 0
        require(n_cells <= MAX_CATEGORY_BINS**2, "a pair's categories")
        each |= {"combinations": tuple(range(n_cells)), "scalings": (), "weights": ()}
    for member in fitted.get("members", ()):
        member["columns"] = "generated columns" if member.pop("has_generated_columns") else ""
    for forest in (fitted, fitted.get("learner"), (fitted.get("intervals") or {}).get("learner")):
        if forest is not None and "left_levels" in forest:
            for table in forest["levels"]:
                table |= {"holds_counts": False, "correlation": 1.0}


def _widen_intervals(tables: list[State], schema: State) -> None:
    """Add the tables of categories that a thorough fit's intervals lacked for its generated columns."""
    n_columns = sum(run["count"] for run in schema["columns"])
    pairs = {place for place, each in enumerate(schema["derived"], n_columns) if each["kind"] == "pair"}
    unknown = pairs - {table["column"] for table in tables}
    empty = {"levels": np.empty(0), "bins": np.empty(0, np.uint8), "is_grouped": False}
    tables += [{"feature": column, "column": column, **empty} for column in sorted(unknown)]


# Each step changes an estimator's parameters and fitted state in place, from the format that is its key to the next.
# A parameter that is absent takes its default.
MIGRATIONS: dict[int, Callable[[State, State | None], None]] = {
    1: _upgrade_from_1,
    2: _upgrade_from_2,
    3: _upgrade_from_3,
    4: _upgrade_from_4,
    5: _upgrade_from_5,
    6: _upgrade_from_6,
    7: _upgrade_from_7,
}


def migrate(version: int, parameters: State, fitted: State | None) -> None:
    check_version(version)
    for step in sorted(MIGRATIONS.keys() & range(version, VERSION)):
        MIGRATIONS[step](parameters, fitted)
