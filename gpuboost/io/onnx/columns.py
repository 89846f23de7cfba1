"""The inputs of the ONNX graph, and the operators that encode them as a model's `encode` does."""

import operator
import re
from bisect import bisect_left
from collections.abc import Iterable
from functools import partial, reduce
from typing import Any

import numpy as np

from gpuboost.data.derivations import CALENDAR_PARTS, PROJECTIONS, Derivation
from gpuboost.data.schema import ColumnSchema, Schema
from gpuboost.data.tables.deriving import FARTHEST, SCALED_STEPS
from gpuboost.data.tables.rounding import round_categories
from gpuboost.data.terms import WEIGHT_UNIT
from gpuboost.data.zones import Zone
from gpuboost.io.onnx.graph import Graph, Tensor
from gpuboost.io.onnx.terms import describe_texts, score_texts
from gpuboost.io.onnx.text import find_codes

_OPERATIONS = {"difference": operator.sub, "sum": operator.add, "product": operator.mul, "ratio": operator.truediv}
_INT64 = np.iinfo(np.int64)
_MISSING_INTEGER = _INT64.min
_SURROGATE = re.compile("[\\ud800-\\udfff]")
_TIMES = ("date", "duration")
_NANOSECOND_RANGE = 2**22  # up to this many seconds, or 48 days, a double holds every nanosecond
_HOUR, _DAY = 3600, 86_400
_FIRST_WEEKDAY = 3  # 1970 began on a Thursday
_DAYS_FROM_MARCH_OF_YEAR_0 = 719_468
_DAYS_IN_400_YEARS, _DAYS_IN_4_YEARS, _DAYS_IN_5_MONTHS = 146_097, 1461, 153


class Columns:
    """The graph's inputs: one named after each column, or a single "X" for a table of unnamed plain numbers."""

    def __init__(self, graph: Graph, schema: Schema, used: np.ndarray) -> None:
        """Declare the inputs. `used` lists the columns of the encoded matrix that will be asked for."""
        self._schema = schema
        self._encoded: dict[int, Tensor] = {}
        self._scaled: dict[Any, Tensor] = {}
        self._is_matrix = schema.names is None and schema.is_plain
        if self._is_matrix:
            matrix = graph.add_input("X", np.float64, schema.n_columns)
            if schema.zero_filled:
                is_filled = np.isin(np.arange(schema.n_columns), schema.zero_filled)
                matrix = matrix.apply("IsNaN").apply("And", is_filled).where(0.0, matrix)
            self._inputs = [matrix]
            return
        if "" in schema.matrix_names:
            raise ValueError("ONNX cannot name an input after a column whose name is empty. Name it, and refit.")
        self._inputs = [
            graph.add_input(name, _input_type(column))
            for name, column in zip(schema.matrix_names, schema.columns, strict=False)
        ]
        self._read_texts(used.tolist())

    def make_zeros(self) -> Tensor:
        """Return a zero for each row, as [row][1]."""
        return self._inputs[0].size(0).apply("ConstantOfShape", value=np.zeros(1)).reshape(-1, 1)

    def encode(self, position: int) -> Tensor:
        """Return a column of the encoded matrix, as doubles."""
        if position not in self._encoded:
            is_given = position < self._schema.n_columns
            self._encoded[position] = self._read(position) if is_given else self._derive(position)
        return self._encoded[position]

    def encode_several(self, positions: list[int]) -> list[Tensor]:
        """Return the encoded columns at these ascending positions, as parts of the shape [row][column]."""
        # The columns of "X" are one part, so that thousands of them need only one node.
        n_given = bisect_left(positions, self._schema.n_columns) if self._is_matrix else 0
        parts = [self._inputs[0].take(positions[:n_given], axis=1)] if n_given else []
        return parts + [self.encode(each).reshape(-1, 1) for each in positions[n_given:]]

    def look_up(self, position: int, categories: Any, values: Any, default: float = np.nan) -> Tensor:
        """Return the value that belongs to each row's category, in a column of the encoded matrix."""
        categories = np.array(categories, np.float64)
        seconds = self._keep_coarse_times(position, categories)
        if (np.abs(seconds - seconds.round(6)) > 4 * np.spacing(np.abs(seconds))).any():
            raise self._too_fine(position)
        encoded = self.encode(position)
        if self._schema.matrix_columns[position].rounding:  # values that are the same float32 are one category
            encoded = encoded.cast(np.float32).cast(np.float64)
            categories = round_categories(categories, "float32")
        return encoded.look_up(categories, values, default)

    def check_thresholds(self, position: int, thresholds: np.ndarray) -> None:
        """Refuse splits between times or large integers that the column's input cannot express."""
        thresholds = np.unique(thresholds[np.isfinite(thresholds)])
        seconds = self._keep_coarse_times(position, thresholds)
        # Thresholds between whole microseconds lie half of one apart, or differ only by rounding.
        gaps = np.diff(seconds)
        if ((gaps < 0.4e-6) & (gaps > 4 * np.spacing(np.abs(seconds[1:])))).any():
            raise self._too_fine(position)
        column = self._schema.matrix_columns[position]
        if _input_type(column) == np.int64:
            self._check_integers(position, [column.origin + int(each) for each in thresholds])

    def _keep_coarse_times(self, position: int, encoded: np.ndarray) -> np.ndarray:
        """Return those of a column's values that are times too large for a double to hold their nanoseconds."""
        column = self._schema.matrix_columns[position]
        return encoded[(column.kind in _TIMES) & (np.abs(encoded + column.origin) >= _NANOSECOND_RANGE)]

    def _too_fine(self, position: int) -> ValueError:
        return ValueError(
            f"{self._schema.title(position)} is split between times less than a microsecond apart, which ONNX's "
            "seconds cannot hold. Round it to microseconds, or give it as integers, and refit."
        )

    def _check_integers(self, position: int, integers: Iterable[int]) -> None:
        if not all(_MISSING_INTEGER <= each <= _INT64.max for each in integers):
            raise ValueError(f"{self._schema.title(position)} has integers that ONNX's 64 bits cannot hold.")

    def _read_texts(self, used: list[int]) -> None:
        """Encode every column of text that is used, or from which a used column is derived."""
        schema = self._schema
        given = {each for each in used if each < schema.n_columns}
        derived = [schema.derived[each - schema.n_columns] for each in used if each >= schema.n_columns]
        given.update(*(each.sources for each in derived if not each.reads_text))
        for column, features in schema.text_features.items():
            if not set(features).isdisjoint(used):
                scores = score_texts(self._inputs[column], schema.text_scorers[column])
                self._encoded |= {feature: scores.take(place, axis=1) for place, feature in enumerate(features)}
        for column in {each.sources[0] for each in derived if each.kind in ("word", "length")}:
            own = {at: each for at, each in enumerate(schema.derived, schema.n_columns) if each.sources == (column,)}
            words = {at: each.word for at, each in own.items() if each.kind == "word"}
            lengths = [at for at, each in own.items() if each.kind == "length"]
            found = describe_texts(self._inputs[column], list(words.values()))
            self._encoded |= {at: found.take(place, axis=1) for place, at in enumerate([*words, *lengths])}
        positions = [each for each in sorted(given) if _input_type(schema.columns[each]) is object]
        for position in positions:
            if any(map(_SURROGATE.search, schema.columns[position].code_of_category)):
                raise ValueError(f"{schema.title(position)} has text that is not valid in ONNX's UTF-8.")
        if positions:
            codes = find_codes([self._inputs[each] for each in positions], [schema.columns[each] for each in positions])
            self._encoded |= {position: codes.take(place) for place, position in enumerate(positions)}

    def _read(self, position: int) -> Tensor:
        if self._is_matrix:
            return self._inputs[0].take(position, axis=1)
        given, column = self._inputs[position], self._schema.columns[position]
        if column.kind in _TIMES:
            return _count_seconds(given, column.origin)
        if column.categories is not None:
            self._check_integers(position, codes := column.code_of_category)
            return given.look_up(np.array(list(codes), np.int64), list(codes.values()))
        if column.origin:
            self._check_integers(position, [column.origin])
            return _find_distance(given, column.origin)
        return given

    def _scale(self, projection: Derivation) -> Tensor:
        """Return a projection's sources as `scale_numbers` gives them. Several projections share the result."""
        if (key := (projection.sources, projection.scalings)) not in self._scaled:
            first, *others = (self.encode(each).reshape(-1, 1) for each in projection.sources)
            centres, spreads = np.array(projection.scalings).T
            distances = (first.apply("Concat", *others, axis=1) - centres) / spreads
            distances = distances.apply("IsNaN").where(0.0, distances).apply("Clip", -FARTHEST, FARTHEST)
            scaled = distances / (distances * distances / 16 + 1).apply("Sqrt") * SCALED_STEPS
            self._scaled[key] = scaled.apply("Round")
        return self._scaled[key]

    def _derive(self, position: int) -> Tensor:
        derivation = self._schema.derived[position - self._schema.n_columns]
        kind, sources, categories = derivation.kind, derivation.sources, derivation.categories
        if kind in CALENDAR_PARTS:
            return _find_part(kind, _to_own_zone(self._inputs[sources[0]] // 1, self._schema.columns[sources[0]].zone))
        if kind == "value":
            exact = self.encode(sources[0]).cast(np.float32).cast(np.float64)
            return exact.look_up(np.array(categories[0], np.float64), range(len(categories[0])))
        if kind == "ridge":
            terms = map(partial(self.look_up, default=0.0), sources, categories, derivation.split_weights())
            return reduce(operator.add, terms) * WEIGHT_UNIT
        if kind in PROJECTIONS:
            weights = np.array(derivation.weights, np.float64)
            return (self._scale(derivation) * weights).apply("ReduceSum", [1], keepdims=0) * (
                WEIGHT_UNIT / SCALED_STEPS
            )
        if kind == "pair":
            major, minor = (
                self.look_up(source, known, range(len(known)))
                for source, known in zip(sources, categories, strict=True)
            )
            cells = np.array(derivation.combinations, np.float64)
            return (major * len(categories[1]) + minor).look_up(cells, range(len(cells)))
        if kind == "excess":
            result = self.encode(sources[0]) - self.look_up(sources[-1], categories[0], derivation.means)
        else:
            result = _OPERATIONS[kind](self.encode(sources[0]), self.encode(sources[-1]))
        return result.apply("IsInf").where(np.nan, result)


def _input_type(column: ColumnSchema) -> type:
    if column.kind in ("text", "mixed"):
        return object
    return np.int64 if column.kind == "number" and not column.is_plain else np.float64


def _count_seconds(seconds: Tensor, origin: int) -> Tensor:
    """Return the seconds since the origin. Fractions are rounded, as a double holds one such as 0.1 inexactly."""
    whole = seconds // 1
    steps = (seconds.apply("Abs") < _NANOSECOND_RANGE).where(1e9, 1e6)
    return whole - origin + ((seconds - whole) * steps).apply("Round") / steps


def _find_distance(integers: Tensor, origin: int) -> Tensor:
    """Return `integers - origin` with one rounding and no overflow. Each half of an integer is exact in a double."""
    high = integers.apply("Div", 2**32)
    low = integers.apply("Sub", high.apply("Mul", 2**32))
    origin_high, origin_low = divmod(origin, 2**32)
    distances = (high.cast(np.float64) - origin_high) * 2**32 + (low.cast(np.float64) - origin_low)
    return integers.apply("Equal", _MISSING_INTEGER).where(np.nan, distances)


def _to_own_zone(seconds: Tensor, zone: Zone | None) -> Tensor:
    """Add the zone's offset to times in UTC. A binary search counts the changes of its clocks up to each time."""
    if zone is None or not zone.changes:
        return seconds + (0 if zone is None else zone.offsets[0])
    n_steps = len(zone.changes).bit_length()
    # No comparison with NaN holds, so the search never enters the padding.
    changes = np.array([np.nan, *zone.changes, *[np.nan] * (2**n_steps - 1 - len(zone.changes))])
    table = seconds.graph.apply("Identity", changes)
    n_passed = seconds.apply("Shape").apply("ConstantOfShape", value=np.zeros(1, np.int64))
    for step in reversed(range(n_steps)):
        further = n_passed.apply("Add", 2**step)
        n_passed = table.take(further).apply("LessOrEqual", seconds).where(further, n_passed)
    return seconds + seconds.graph.apply("Gather", np.array(zone.offsets, np.float64), n_passed)


def _find_part(part: str, seconds: Tensor) -> Tensor:
    """Return the hour, weekday, day or month of whole seconds since 1970."""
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
