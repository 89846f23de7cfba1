"""A short report of a model, as text or HTML."""

import html
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.data.schema import ColumnSchema, Schema
from gpuboost.data.tables.column import KIND_WORDS
from gpuboost.data.tables.names import list_some
from gpuboost.explain.ensemble import Ensemble

Section = list[tuple[str, str]]

_MOST_LISTED = 10


@dataclass(frozen=True, repr=False)
class Report:
    """A report that prints as text, and is a table in a notebook. `sections` maps headings to (label, value) pairs."""

    title: str
    sections: dict[str, Section]

    def __repr__(self) -> str:
        lines = [self.title]
        for heading, rows in self.sections.items():
            width = max((len(printable(label)) for label, _ in rows), default=0)
            lines += ["", heading, *(f"  {printable(label):<{width}}  {printable(value)}" for label, value in rows)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        def cell(text: str) -> str:
            # A notebook typesets what lies between dollar signs, except in code.
            return f'<td style="text-align: left"><code>{html.escape(printable(text))}</code></td>'

        rows = []
        for heading, section in self.sections.items():
            rows.append(f'<tr><th colspan="2" style="text-align: left">{heading}</th></tr>')
            rows += [f"<tr>{cell(label)}{cell(value)}</tr>" for label, value in section]
        return f"<table><caption>{html.escape(self.title)}</caption>{''.join(rows)}</table>"


def printable(text: Any) -> str:
    """Return the text with line breaks and other control characters written as escape sequences."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in str(text))


def describe_columns(schema: Schema) -> Section:
    kinds = Counter(
        "exposure" if position == schema.exposure else "categorical" if column.is_categorical else column.kind
        for position, column in enumerate(schema.columns)
    )
    rows = [("Columns", f"{schema.n_columns:,}: " + ", ".join(f"{count:,} {kind}" for kind, count in kinds.items()))]
    if schema.exposure is not None:
        rows.append(("Exposure", schema.matrix_names[schema.exposure]))
    if read := [
        _describe_reading(*each) for each in zip(schema.matrix_names, schema.columns, strict=False) if each[1].was_text
    ]:
        rows.append(("Read from text", list_some(read)))
    if schema.derived:
        rows.append(("Derived columns", list_some(schema.matrix_names[schema.n_columns :])))
    return rows


def _describe_reading(name: str, column: ColumnSchema) -> str:
    mark, unit, order, _, counts_minutes, _ = column.notation
    details = [
        KIND_WORDS[column.kind],
        "with a decimal comma" * (mark == ","),
        unit and f"in {unit}",
        {"dmy": "with the day first", "mdy": "with the month first", "ymd": "with the year first"}.get(order),
        "in minutes and seconds" * counts_minutes,
    ]
    return f"{name} ({' '.join(filter(None, details))})"


def describe_importances(ensemble: Ensemble, fractions: np.ndarray) -> Section:
    top = np.argsort(-fractions, kind="stable")[:_MOST_LISTED]
    return [(ensemble.names[column], f"{fractions[column]:.1%}") for column in top if fractions[column] > 0]


def describe_size(ensemble: Ensemble) -> Section:
    forest = ensemble.forest
    n_bytes = forest.nodes.nbytes + forest.values.nbytes + forest.left_categories.nbytes
    return [
        ("Trees", f"{len(forest.trees):,}, of depth up to {forest.trees['depth'].max()}"),
        ("Leaves", f"{np.count_nonzero(~ensemble.is_split):,}"),
        ("Nodes in memory", f"{n_bytes / 1e6:,.2f} MB"),
    ]
