"""What a fit learned about a table's columns: all that is needed to read later tables the same way."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from gpuboost.data.derivations import NAME_PATTERNS, Derivation
from gpuboost.data.spellings import collapse_spaces, index_unique_spellings, normalise, spells_number
from gpuboost.data.terms import TextScorer, Tokenizer, choose_tokenizer
from gpuboost.data.zones import Zone

# "number" includes booleans. "mixed" is text and numbers in one column. "empty" has only missing values.
Kind = Literal["number", "date", "duration", "text", "mixed", "empty"]
Rounding = Literal["float32", "decimal"]  # see tables/rounding.py
INTEGER_TYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
DATE_ORDERS = ("dmy", "mdy", "ymd")

FEW_CATEGORIES = 32  # a column with more may hold ids, and a split that orders them anew in each node overfits


class Notation(NamedTuple):
    """How a column's text spells numbers or dates. A field is empty, 0 or False if no text has shown it."""

    decimal_mark: str = ""  # "." or ","
    unit: str = ""  # in lower case, and without the "s" of a plural
    order: str = ""  # of day, month and year: one of DATE_ORDERS
    first_year: int = 0  # of the hundred that two digits stand for
    counts_minutes: bool = False  # whether "12:07" has minutes and seconds, and not hours and minutes
    multiplies: bool = False  # whether "1.2k" is 1200, and not 1.2 in the unit "k"


NO_NOTATION = Notation()


@dataclass(frozen=True)
class ColumnSchema:
    """How one column becomes numbers.

    With `categories`, a value becomes its position among them. Without, it becomes its distance from `origin`,
    in seconds for dates (counted from 1970, UTC) and durations. A first fit sorts the categories, unless the column is
    not categorical: they are then in their declared order, and trees split it as a number. A warm start adds to them.
    A category that a fitted model has forgotten is None, and a column that has forgotten all may have an empty tuple.
    """

    kind: Kind
    is_categorical: bool = False
    categories: tuple[str | None, ...] | tuple[int | None, ...] | None = None
    origin: int = 0
    was_text: bool = False  # whether the numbers or times were read from text. Other text then counts as missing
    # These two are for categories that are numbers. An export to XGBoost has to name the dtype of integers.
    rounding: Rounding | None = None
    integer_type: str | None = field(default=None, compare=False)
    notation: Notation = NO_NOTATION
    zone: Zone | None = None  # of dates. It is None if their file did not record it, and any zone is then accepted
    joins_twins: bool = field(default=False, compare=False)  # whether texts that differ in case or spaces became one

    @property
    def is_plain(self) -> bool:
        """Whether numbers given for this column enter the matrix as they are."""
        return self.kind in ("number", "empty") and self.categories is None and self.origin == 0

    @cached_property
    def code_of_category(self) -> dict[Any, int]:
        return {category: code for code, category in enumerate(self.categories or ()) if category is not None}

    @cached_property
    def code_of_spelling(self) -> dict[str, int]:
        return index_unique_spellings(None if each is None else str(each) for each in self.categories or ())

    @cached_property
    def code_of_twin(self) -> dict[str, int]:
        """Return the codes of the categories that share a normal form, keyed by their text without spare spaces."""
        unique = set(self.code_of_spelling.values())
        twins = (
            None if name is None or code in unique else str(name) for code, name in enumerate(self.categories or ())
        )
        return index_unique_spellings(twins, collapse_spaces)

    @cached_property
    def tokenizer(self) -> Tokenizer | None:
        """Return the way to divide this column's categories into terms, or None if they cannot be free text."""
        if self.kind not in ("text", "mixed") or not self.is_categorical:
            return None
        texts: Any = list(filter(None, self.categories or ()))
        return choose_tokenizer(texts) if len(texts) > FEW_CATEGORIES else None

    def to_own_zone(self, seconds: Any) -> Any:
        """Return whole seconds since 1970 in UTC as the clocks of the column's zone count them."""
        return seconds if self.zone is None or self.zone.offsets == (0,) else seconds + self.zone.find_offsets(seconds)

    def find_code(self, text: str) -> float:
        """Return the code of a text that is not spelled exactly as a category is, or NaN if it matches none."""
        code = self.code_of_spelling.get(normalise(text))
        return self.code_of_twin.get(collapse_spaces(text), np.nan) if code is None else code

    @property
    def has_forgotten(self) -> bool:
        return self.categories is not None and len(self.code_of_category) < max(len(self.categories), 1)

    @cached_property
    def may_hold_numbers(self) -> bool:
        """Whether a number may be one of the categories of this column of text, as a postcode may."""
        return self.kind == "mixed" or self.has_forgotten or any(map(spells_number, self.code_of_category))

    def __reduce__(self) -> tuple[Any, ...]:
        # Cached properties stay out of pickles.
        return ColumnSchema, tuple(getattr(self, each.name) for each in fields(self))


@dataclass(frozen=True)
class Schema:
    """The columns of a training table, in order. Its matrix has those, and then the derived ones."""

    columns: tuple[ColumnSchema, ...]
    names: tuple[str, ...] | None = None
    derived: tuple[Derivation, ...] = ()
    gaps: tuple[int, ...] | None = field(default=None, compare=False)  # the user's columns that had missing values
    was_sparse: bool = field(default=False, compare=False)
    exposure: int | None = None  # the position of the column that holds a booster's exposure, and is no feature

    @cached_property
    def n_columns(self) -> int:
        return len(self.columns)

    @cached_property
    def width(self) -> int:
        """Return the number of columns in the matrix."""
        return len(self.columns) + len(self.derived)

    @cached_property
    def matrix_columns(self) -> tuple[ColumnSchema, ...]:
        return (*self.columns, *(ColumnSchema("number", each.is_categorical) for each in self.derived))

    @cached_property
    def matrix_names(self) -> tuple[str, ...]:
        names = self.names or tuple(f"x{position}" for position in range(self.n_columns))
        return names + tuple(
            NAME_PATTERNS[each.kind].format(*(names[source] for source in each.sources), word=each.word)
            for each in self.derived
        )

    @cached_property
    def text_scorers(self) -> dict[int, TextScorer]:
        """Return the scorer of each column that has text scores."""
        return {each.sources[0]: each.scorer for each in self.derived if each.scorer is not None}

    @cached_property
    def text_features(self) -> dict[int, list[int]]:
        """Return the positions of each column's text scores in the matrix."""
        features: dict[int, list[int]] = {column: [] for column in self.text_scorers}
        for position, each in enumerate(self.derived, self.n_columns):
            if each.scorer is not None:
                features[each.sources[0]].append(position)
        return features

    @cached_property
    def pairs(self) -> dict[tuple[int, ...], int]:
        """Return the position in the matrix of each pair of categorical columns."""
        return {each.sources: at for at, each in enumerate(self.derived, self.n_columns) if each.kind == "pair"}

    @cached_property
    def known_values(self) -> dict[int, list[np.ndarray]]:
        """Return, by position, a derived column's categories of each source and then its combinations, as arrays."""
        return {
            position: [np.array(values, np.float64) for values in (*each.categories, each.combinations)]
            for position, each in enumerate(self.derived, self.n_columns)
        }

    @cached_property
    def known_weights(self) -> dict[int, np.ndarray]:
        return {at: np.array(each.weights, np.float64) for at, each in enumerate(self.derived, self.n_columns)}

    def list_fitted(self) -> list[int]:
        """Return the positions of a thorough fit's columns that were fitted to the targets, or chosen by them."""
        kinds = ("linear", "ridge", "word")
        return [position for position, each in enumerate(self.derived, self.n_columns) if each.kind in kinds]

    def is_text_score(self, position: int) -> bool:
        return position >= self.n_columns and self.derived[position - self.n_columns].scorer is not None

    @cached_property
    def is_numeric_feature(self) -> np.ndarray:
        """Return a flag for each column of the matrix that is neither categorical nor the exposure."""
        return ~self.is_categorical & (np.arange(self.width) != self.exposure)

    def title(self, position: int) -> str:
        """Return what an error message calls a column of the matrix."""
        if position < self.n_columns:
            return f"Column {position if self.names is None else repr(self.names[position])} of X"
        return f"The derived column {self.matrix_names[position]!r}"

    def had_missing(self, position: int) -> bool:
        """Whether a column of the matrix may have lacked values in training."""
        sources = (position,) if position < self.n_columns else self.derived[position - self.n_columns].sources
        return self.gaps is None or self.is_text_score(position) or any(each in self.gaps for each in sources)

    def credit_sources(self, amounts: np.ndarray) -> np.ndarray:
        """Return an amount for each of the user's columns. A derived column's is shared among its sources."""
        credits = amounts[: self.n_columns].astype(np.float64)
        for each, amount in zip(self.derived, amounts[self.n_columns :], strict=True):
            credits[list(each.sources)] += amount * each.find_shares()
        return credits

    @cached_property
    def is_categorical(self) -> np.ndarray:
        """Return a read-only boolean array with an entry for each column of the matrix."""
        mask = np.array([column.is_categorical for column in self.matrix_columns], dtype=bool)
        mask.flags.writeable = False
        return mask

    @cached_property
    def lookups(self) -> list[dict[Any, int] | None]:
        """Return the codes of each column's text, or None for a column whose numbers enter the matrix as they are."""
        return [
            None if column.is_plain and column.kind == "number" else column.code_of_category for column in self.columns
        ]

    @cached_property
    def coded_columns(self) -> frozenset[int]:
        """Return the user's columns whose categories are numbers that enter the matrix as they are."""
        categorical = np.flatnonzero(self.is_categorical[: self.n_columns]).tolist()
        return frozenset(each for each in categorical if self.columns[each].is_plain)

    @cached_property
    def rounded_columns(self) -> tuple[int, ...]:
        return tuple(position for position, column in enumerate(self.columns) if column.rounding)

    @cached_property
    def zero_filled(self) -> tuple[int, ...]:
        """Return the columns in which a missing value counts as 0: those of a sparse matrix that had none."""
        # XGBoost takes an absent entry for a missing one, so an export can agree only if we read both alike.
        return (
            tuple(sorted(set(range(self.n_columns)) - {*(self.gaps or ()), self.exposure})) if self.was_sparse else ()
        )

    @cached_property
    def is_plain(self) -> bool:
        """Whether an array of numbers is already the matrix of the user's columns."""
        return all(column.is_plain for column in self.columns)

    def __reduce__(self) -> tuple[Any, ...]:
        # Cached properties stay out of pickles.
        return Schema, tuple(getattr(self, each.name) for each in fields(self))
