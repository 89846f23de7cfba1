"""What bagging and stacking hand on to their members."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, clone
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import process_routing

from gpuboost.data.exposures import mark_exposure, take_exposures
from gpuboost.data.forgetting import list_ids, without_names
from gpuboost.data.labels import fits_classes
from gpuboost.data.row_order import warn_if_reordered
from gpuboost.data.tables.learning import ColumnOptions, learn_table
from gpuboost.data.tables.placement import on_host
from gpuboost.data.tables.series import read_series
from gpuboost.data.tables.settling import Settled, list_text_columns
from gpuboost.data.tables.sources import open_table
from gpuboost.estimators.base import TreeModel
from gpuboost.warning import diverting_warnings, warn


def weigh_by_position(member: Any, classes: np.ndarray | None) -> Any:
    """Return the member with each `class_weight`, also in a pipeline, keyed by the classes' positions."""
    if classes is None or not isinstance(member, BaseEstimator):
        return member
    labels = classes.tolist()
    # Members are fitted on positions, not labels. Every class gets a key, so that a member whose rows lack some class
    # does not refuse the mapping as misspelt.
    translated = {
        name: {position: given.get(label, 1) for position, label in enumerate(labels)}
        for name, given in member.get_params().items()
        if name.rpartition("__")[2] == "class_weight" and isinstance(given, Mapping) and fits_classes(given, labels)
    }
    return clone(member).set_params(**translated) if translated else member


def route(ensemble: Any, method: str, parameters: dict[str, Any]) -> Any:
    """Return the parameters that each member's methods have asked for, or None if no parameter is given."""
    if parameters and not sklearn.get_config()["enable_metadata_routing"]:
        raise TypeError(
            f"{type(ensemble).__name__}.{method} hands {', '.join(parameters)} on to its members only after "
            "sklearn.set_config(enable_metadata_routing=True)."
        )
    return process_routing(ensemble, method, **parameters) if parameters else None


def take_parameter_rows(parameters: dict[str, Any], n_rows: int, rows: np.ndarray | None) -> dict[str, Any]:
    """Return the parameters, with only these `rows` of any that has an entry for each of the `n_rows`."""

    def has_rows(value: Any) -> bool:
        return (len(value) if isinstance(value, list) else (*getattr(value, "shape", ()), None)[0]) == n_rows

    return {
        name: _safe_indexing(value, rows) if rows is not None and has_rows(value) else value
        for name, value in parameters.items()
    }


def find_reader(member: Any) -> Any:
    """Return the estimator of ours that reads the member's table, or None if the member may read it another way."""
    is_ours = getattr(getattr(member, "fit", None), "__module__", "").startswith("gpuboost.")
    if not is_ours or hasattr(member, "estimators"):  # a stack may have members of both sorts
        return None
    if (inner := getattr(member, "estimator", None)) is None:
        return member
    reader = find_reader(inner)
    return member if reader is not None and isinstance(member, TreeModel) else reader


def settle_text(table: Any, categorical_features: Any, exposure: int | None = None) -> Settled:
    """Read the whole table for members that get only some rows, and return how they are to read its text.

    This raises any error and gives any warning about the table's values, so neither depends on the rows that are drawn.
    """
    schema, matrix = learn_table(table, ColumnOptions(categorical_features, calendar_parts=False))
    if exposure is not None:
        take_exposures(matrix, mark_exposure(schema, exposure))
    return list_text_columns(schema)


def warning_once(ask_members: Callable[[], Any]) -> Any:
    """Return the function's result. Give each of its warnings once, as all members that read a table give the same."""
    messages: list[str] = []
    with diverting_warnings(messages.append):
        result = ask_members()
    for message in dict.fromkeys(messages):
        warn(message)
    return result


def forget_ids(table: Any, members: Iterable[tuple[Any, Sequence[int]]]) -> None:
    """Remove from the fitted members the names of categories that are ids, so that no saved member holds them.

    A member may get too few rows to see that a column holds ids, so the whole table decides. Each member comes with
    the positions in the table of its last columns.
    """
    find_ids = cache(lambda position: list_ids(read_series(open_table(table).column(position), "X")))
    for member, positions in members:
        if isinstance(member, TreeModel):
            schema = member._fitted.schema
            columns = list(schema.columns)
            for place, position in zip(reversed(range(len(columns))), reversed(positions), strict=False):
                if columns[place].categories:
                    columns[place] = without_names(columns[place], find_ids(position))
            member._replace_schema(replace(schema, columns=tuple(columns)))


class ScoresOnHost:
    """A mixin whose `score` copies y and the weights to the host, as scikit-learn's cannot read them on a GPU."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return a classifier's accuracy, or a regressor's R²."""
        warn_if_reordered(X=X, y=y, sample_weight=sample_weight)
        return super().score(X, on_host(y), on_host(sample_weight))  # type: ignore[misc]
