"""The one reader of what a fit is given for each row besides X: y, weights, margins, groups and queries."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpuboost.collective import ALONE, RowPartition
from gpuboost.data.queries import check_groups_keep_queries, read_query_labels, spread_weights
from gpuboost.data.row_order import warn_if_reordered
from gpuboost.data.sums import count_by_cell, mean, normaliser, sum_by_cell
from gpuboost.data.tables.placement import on_host
from gpuboost.data.targets import (
    find_weight_reduction,
    number_groups,
    read_class_column,
    read_numeric_target,
    read_weights,
    several_columns,
)
from gpuboost.formulas.runtime.randomness import random_words
from gpuboost.limits import check_sizes


class Inputs(NamedTuple):
    """A table and what goes with its rows, as the user gave them."""

    X: Any
    y: Any
    sample_weight: Any = None
    base_margin: Any = None
    groups: Any = None
    queries: tuple[Any, Any] | None = None  # for a ranker: `qid` and `group`, of which one is given


class WeightedRows(NamedTuple):
    """The rows of a table that take part in a fit: those of positive weight."""

    kept: np.ndarray | None  # ascending; None if that is all of them
    weights: np.ndarray | None  # of the kept rows; None if all are one


# Its arguments are y, the number of X's rows, the rows to keep, and any classes that are known already.
TargetReader = Callable[[Any, int, np.ndarray | None, list[np.ndarray] | None], "Labels"]


class Labels(NamedTuple):
    """All that is known of the rows that take part, besides X. A TargetReader fills the first three fields."""

    values: np.ndarray  # float64, [row] or [row][column]; for classes, their positions
    n_outputs: int = 1  # two columns, such as a time and an event, may be a single output
    classes: list[np.ndarray] | None = None  # for each output, sorted
    weights: np.ndarray | None = None
    margins: np.ndarray | None = None  # [row][score], added to the scores
    kept_rows: np.ndarray | None = None  # their places in X; None if they are all of its rows
    groups: np.ndarray | None = None  # for each of X's rows, as a splitter sees them all
    row_partition: RowPartition = ALONE
    holdout_keys: np.ndarray | None = None  # equal for the rows of a group, or for copies; None if each is alone
    n_given_rows: int = 0  # the rows of X in this process, with those of weight zero
    queries: np.ndarray | None = None  # the number of each row's query
    first_row: int = 0  # the rows of an evaluation set are numbered on from those before it

    @property
    def rows(self) -> WeightedRows:
        return WeightedRows(self.kept_rows, self.weights)

    @property
    def n_all_rows(self) -> int:
        """Return the number of rows in all processes."""
        return self.row_partition.count(len(self.values))

    @property
    def n_classes(self) -> int:
        """Return the number of classes of the first output, or 0 for numeric targets."""
        return 0 if self.classes is None else len(self.classes[0])

    @property
    def strata(self) -> np.ndarray | None:
        """Return each row's class, by which rows are held out evenly, or None for numeric targets."""
        return None if self.classes is None else np.atleast_2d(self.values.T)[0]

    @property
    def given_values(self) -> np.ndarray:
        """Return the values, with the user's own class labels in place of their positions."""
        return self.values if self.classes is None else self.classes[0][self.values.astype(np.intp)]

    @property
    def top_weight(self) -> float:
        return 1.0 if self.weights is None else self.row_partition.extremes(self.weights)[1]

    @property
    def small_weights(self) -> np.ndarray:
        """Return the weights as a backend takes them, scaled so that the largest is between 1 and 2."""
        return np.ones(len(self.values)) if self.weights is None else self.weights * normaliser(self.top_weight)

    @property
    def given_rows(self) -> np.ndarray:
        """Return each row's number, as a user's function sees it."""
        return self.first_row + (np.arange(len(self.values)) if self.kept_rows is None else self.kept_rows)

    @property
    def by_column(self) -> np.ndarray:
        """Return the values as backends take them: [row] or [column][row]."""
        return np.ascontiguousarray(self.values.T)

    def list_holdout_keys(self) -> np.ndarray:
        return self.row_partition.number_rows(len(self.values)) if self.holdout_keys is None else self.holdout_keys

    def hash_holdout_keys(self, key: int) -> np.ndarray:
        """Return a uint32 hash of each row's holdout key."""
        are_row_numbers = self.holdout_keys is None and self.row_partition.collective is None
        return random_words(key, len(self.values), None if are_row_numbers else self.list_holdout_keys())

    def weighted_by(self, class_factors: np.ndarray) -> "Labels":
        factors = class_factors[self.values.astype(np.intp)]
        return self._replace(weights=factors if self.weights is None else factors * self.weights)

    def mean_of(self, values: np.ndarray) -> float:
        return mean(values, self.weights, self.row_partition)

    def take(self, rows: np.ndarray) -> "Labels":
        return self._replace(
            values=self.values[rows],
            weights=None if self.weights is None else self.weights[rows],
            margins=None if self.margins is None else self.margins[rows],
            kept_rows=rows if self.kept_rows is None else self.kept_rows[rows],
            row_partition=self.row_partition.take(rows),
            holdout_keys=None if self.holdout_keys is None else self.holdout_keys[rows],
            queries=None if self.queries is None else self.queries[rows],
        )

    def split_outputs(self) -> list["Labels"]:
        """Return the labels of each output, for a target that has one column for each."""
        if self.n_outputs == 1:
            return [self]
        self.check_margin_width(self.n_outputs)
        return [
            self._replace(
                values=values,
                n_outputs=1,
                classes=self.classes and [self.classes[output]],
                margins=None if self.margins is None else self.margins[:, [output]],
            )
            for output, values in enumerate(self.by_column)
        ]

    def check_margin_width(self, n_scores: int) -> None:
        if self.margins is not None:
            check_margin_width(self.margins, n_scores)

    def start_scores(self, base_scores: np.ndarray) -> np.ndarray:
        """Return the base scores plus any margins, as [score][row]."""
        if self.margins is None:
            return np.repeat(base_scores[:, None], len(self.values), axis=1)
        return np.ascontiguousarray((base_scores + self.margins).T)

    def class_fractions(self) -> list[float]:
        """Return each class's fraction of the weight."""
        if self.weights is not None:
            totals = sum_by_cell(self.weights, self.values.astype(np.int32), self.n_classes, self.row_partition)[0]
        elif self.n_classes == 2:
            n_second = int(self.values.sum())
            totals = self.row_partition.add_up(np.array([len(self.values) - n_second, n_second]))
        else:
            totals = count_by_cell(self.values.astype(np.int32), self.n_classes, self.row_partition)
        return (totals / totals.sum()).tolist()


def read_labels(
    inputs: Inputs,
    n_rows: int,
    read_target: TargetReader,
    classes: list[np.ndarray] | None = None,
    rows: WeightedRows | None = None,
) -> Labels:
    """Read all inputs but X. `classes` are those of an earlier fit, and `rows` replace `inputs.sample_weight`."""
    by_row = inputs.y, inputs.sample_weight, inputs.groups, *(inputs.queries or ())
    for argument, data in zip(("y", "sample_weight", "groups", "qid", "group"), by_row, strict=False):
        check_sizes(argument, data)
    warn_if_reordered(**inputs._asdict(), qid=inputs.queries and inputs.queries[0])
    sample_weight, groups, queries = inputs.sample_weight, on_host(inputs.groups), None
    if inputs.queries is not None:
        queries = number_groups(read_query_labels(*inputs.queries, n_rows), n_rows, None, "qid")
        sample_weight = spread_weights(sample_weight, queries)
    kept_rows, weights = rows or read_weighted_rows(sample_weight, n_rows)
    labels = read_target(on_host(inputs.y), n_rows, kept_rows, classes)
    margins = read_margins(inputs.base_margin, n_rows, kept_rows)
    labels = labels._replace(weights=weights, margins=margins, kept_rows=kept_rows, n_given_rows=n_rows)
    if groups is not None:
        labels = labels._replace(holdout_keys=number_groups(groups, n_rows, kept_rows), groups=np.asarray(groups))
    return labels if queries is None else _add_queries(labels, queries)


def _add_queries(labels: Labels, queries: np.ndarray) -> Labels:
    """Add the queries, which are given for all of X's rows. They serve as groups, unless the user gave groups."""
    own = queries if labels.kept_rows is None else number_groups(queries, len(queries), labels.kept_rows)
    if labels.holdout_keys is None:
        return labels._replace(queries=own, holdout_keys=own, groups=queries)
    check_groups_keep_queries(own, labels.holdout_keys)
    return labels._replace(queries=own)


def read_numbers(y: Any, n_rows: int, kept_rows: np.ndarray | None, known: list[np.ndarray] | None) -> Labels:
    """Read a numeric target, in which each column is an output."""
    values = read_numeric_target(y, n_rows)
    return Labels(values if kept_rows is None else values[kept_rows], values[0].size)


def read_classes(y: Any, n_rows: int, kept_rows: np.ndarray | None, known: list[np.ndarray] | None) -> Labels:
    classes, codes = read_class_column(y, n_rows, kept_rows, None if known is None else known[0])
    return Labels(codes.astype(np.float64), 1, [classes])


def read_class_outputs(y: Any, n_rows: int, kept_rows: np.ndarray | None, known: list[np.ndarray] | None) -> Labels:
    """Read a target in which each column is an output with classes of its own."""
    columns = several_columns(y) or [y]
    if known is not None and len(known) != len(columns):
        raise ValueError("warm_start needs y to have as many columns as it had.")
    if len(columns) == 1:
        return read_classes(y, n_rows, kept_rows, known)
    pairs = [
        read_class_column(each, n_rows, kept_rows, known[output] if known else None)
        for output, each in enumerate(columns)
    ]
    classes, codes = zip(*pairs, strict=True)
    return Labels(np.column_stack(codes).astype(np.float64), len(columns), list(classes))


def read_weighted_rows(sample_weight: Any, n_rows: int) -> WeightedRows:
    weights = read_weights(on_host(sample_weight), n_rows)
    if weights is None or weights.all():
        return WeightedRows(None, weights)
    kept = np.flatnonzero(weights)
    weights = weights[kept]
    return WeightedRows(kept, None if (weights == 1).all() else weights)


def read_margins(base_margin: Any, n_rows: int, kept_rows: np.ndarray | None = None) -> np.ndarray | None:
    """Return the kept rows of `base_margin` as [row][score]."""
    if base_margin is None:
        return None
    check_sizes("base_margin", base_margin)
    try:
        margins = np.array(on_host(base_margin), np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"base_margin must hold numbers: {error}") from None
    if margins.ndim not in (1, 2) or len(margins) != n_rows or margins.shape[1:] == (0,):
        raise ValueError(f"base_margin must have a row for each of X's {n_rows}, but has shape {margins.shape}.")
    margins = margins[:, None] if margins.ndim == 1 else margins
    margins = margins if kept_rows is None else margins[kept_rows]
    if not np.isfinite(margins).all():
        raise ValueError("base_margin contains NaN or infinity. An exposure of zero needs a sample_weight of zero.")
    return margins


def check_margin_width(margins: np.ndarray, n_scores: int) -> None:
    if margins.shape[1] != n_scores:
        raise ValueError(f"base_margin has {margins.shape[1]} columns, but the model has {n_scores} scores a row.")


def find_class_factors(class_weight: Any, labels: Labels) -> np.ndarray:
    """Return the factor by which `class_weight` multiplies the weights of each class, for a single output."""
    assert labels.classes is not None
    if isinstance(class_weight, str) and class_weight == "balanced":
        fractions = np.array(labels.class_fractions())
        return 1 / (np.where(fractions > 0, fractions, 1) * np.count_nonzero(fractions))
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f'class_weight must be "balanced", a mapping from labels to weights, or None, not {class_weight!r}.'
        )
    classes = labels.classes[0].tolist()
    for label, factor in class_weight.items():
        if not isinstance(factor, Real) or not 0 < float(factor) < np.inf:
            raise ValueError(f"class_weight must be positive and finite, but is {factor!r} for {label!r}.")
    if not fits_classes(class_weight, classes):
        label = next(label for label in class_weight if label not in classes)
        raise ValueError(
            f"class_weight names {label!r}, which is not a class of y. If only some folds have it, list every class."
        )
    factors = np.array([class_weight.get(label, 1) for label in classes], np.float64)
    return factors * find_weight_reduction(factors.max(), labels.top_weight)


def fits_classes(class_weight: Mapping[Any, Any], classes: list[Any]) -> bool:
    """Whether `class_weight` suits these classes. A fold may lack a class, so a spare key alone is allowed."""
    # A key that is no class, beside a class that has no key, is taken for a misspelling.
    return class_weight.keys() <= set(classes) or class_weight.keys() >= set(classes)
