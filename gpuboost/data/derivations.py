"""The kinds of column that are computed from a user's own. In the matrix they come after the user's columns."""

from typing import NamedTuple

from gpuboost.data.terms import TextScorer

CALENDAR_PARTS = ("hour", "weekday", "day", "month")
ARITHMETIC = ("difference", "sum", "product", "ratio")

# The name of each kind of column is made from the names of its sources.
NAME_PATTERNS = {
    **{part: part + " of {0}" for part in CALENDAR_PARTS},
    "difference": "{0} - {1}",
    "sum": "{0} + {1}",
    "product": "{0} * {1}",
    "ratio": "{0} / {1}",
    "pair": "{0} & {1}",
    "excess": "{0} - its mean by {1}",
    "word": "{word!r} in {0}",
    "length": "length of {0}",
    "text": "text score of {0}{word}",
}


class Derivation(NamedTuple):
    kind: str
    sources: tuple[int, ...]  # the user's columns
    categories: tuple[tuple[float, ...], ...] = ()  # of each categorical source, ascending. Any other is missing
    means: tuple[float, ...] = ()  # for an "excess", by category
    word: str = ""  # for a "text", the end of its name
    scorer: TextScorer | None = None  # for a "text". A column's scores share one, and follow each other in its order
    # For a "pair", its categories, ascending. Each is a cell in the grid of its sources' categories, read row by row.
    combinations: tuple[int, ...] = ()

    @property
    def is_categorical(self) -> bool:
        return self.kind == "pair"

    @property
    def reads_text(self) -> bool:
        return self.kind in ("word", "length", "text")

    def without_categories(self) -> "Derivation":
        """Return a derivation to which every category of its sources is missing."""
        return self._replace(categories=((),) * len(self.categories), means=(), combinations=())
