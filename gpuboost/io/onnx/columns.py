"""The graph's inputs, and what `encode` makes of them."""

import operator

import numpy as np

from gpuboost.data.derivations import CALENDAR_PARTS, Derivation
from gpuboost.data.schema import ColumnSchema, Schema
from gpuboost.io.onnx.graph import Graph, Tensor

_OPERATIONS = {"difference": operator.sub, "sum": operator.add, "product": operator.mul, "ratio": operator.truediv}
_INT64 = np.iinfo(np.int64)
_HOUR, _DAY = 3600, 86_400
_FIRST_WEEKDAY = 3  # 1970 began on a Thursday
_DAYS_FROM_MARCH_OF_YEAR_0 = 719_468
_DAYS_IN_400_YEARS, _DAYS_IN_4_YEARS, _DAYS_IN_5_MONTHS = 146_097, 1461, 153


class Columns:
    """An input for each column, by its name. A table of plain numbers with no names is one input, "X"."""

    def __init__(self, graph: Graph, schema: Schema) -> None:
        self._graph = graph
        self._schema = schema
        self._encoded: dict[int, Tensor] = {}
        self._matrix = None
        if schema.names is None and schema.is_plain:
            self._matrix = graph.add_input("X", np.float64, schema.n_columns)
            return
        if "" in schema.matrix_names:
            raise ValueError("ONNX cannot name an input after a column whose name is empty. Name it, and refit.")
        self._inputs = [
            graph.add_input(name, _input_type(column))
            for name, column in zip(schema.matrix_names, schema.columns, strict=False)
        ]

    def encode(self, position: int) -> Tensor:
        """A column of the matrix, as doubles."""
        if position not in self._encoded:
            is_given = position < self._schema.n_columns
            self._encoded[position] = self._read(position) if is_given else self._derive(position)
        return self._encoded[position]

    def _read(self, position: int) -> Tensor:
        if self._matrix is not None:
            return self._matrix.take_columns(position)
        given, column = self._inputs[position], self._schema.columns[position]
        dtype = _input_type(column)
        named = column.categories or [column.origin]
        if dtype == np.int64 and not all(_INT64.min <= int(each) <= _INT64.max for each in named):
            raise ValueError(f"{self._schema.title(position)} has integers that ONNX's 64 bits cannot hold.")
        if column.categories is not None:
            return given.look_up(np.array(column.categories, dtype), range(len(column.categories)))
        return given.apply("Sub", np.array(column.origin, dtype)).as_doubles()

    def _derive(self, position: int) -> Tensor:
        derivation: Derivation = self._schema.derived[position - self._schema.n_columns]
        if derivation.reads_text:
            raise ValueError(f"{self._schema.title(position)} is split on, and ONNX cannot compute it from the text.")
        kind, categories = derivation.kind, list(map(np.array, derivation.categories))
        first, last = self.encode(derivation.sources[0]), self.encode(derivation.sources[-1])
        if kind in CALENDAR_PARTS:
            return _find_part(kind, first // 1 + self._schema.columns[derivation.sources[0]].origin)
        if kind == "pair":
            major, minor = (
                each.look_up(known, range(len(known))) for each, known in zip((first, last), categories, strict=True)
            )
            return major * len(categories[1]) + minor
        result = (
            first - last.look_up(categories[0], derivation.means)
            if kind == "excess"
            else _OPERATIONS[kind](first, last)
        )
        return self._graph.apply("Where", result.apply("IsInf"), np.array(np.nan), result)


def _input_type(column: ColumnSchema) -> type:
    if column.kind in ("text", "mixed"):
        return object
    return np.int64 if column.kind == "number" and not column.is_plain else np.float64


def _find_part(part: str, seconds: Tensor) -> Tensor:
    if part == "hour":
        return seconds // _HOUR % 24
    days = seconds // _DAY
    if part == "weekday":
        return (days + _FIRST_WEEKDAY) % 7
    # In years that start in March, a leap day comes last, and the months' lengths repeat every five.
    day_of_century = ((days + _DAYS_FROM_MARCH_OF_YEAR_0) * 4 + 3) % _DAYS_IN_400_YEARS // 4
    day_of_year = (day_of_century * 4 + 3) % _DAYS_IN_4_YEARS // 4
    fifths = day_of_year * 5 + 2
    return (fifths // _DAYS_IN_5_MONTHS + 2) % 12 + 1 if part == "month" else fifths % _DAYS_IN_5_MONTHS // 5 + 1
