"""The kinds of column that are computed from a user's own. In the matrix they come after the user's columns."""

import math
from typing import NamedTuple

import numpy as np

from gpuboost.data.sums import mean
from gpuboost.data.terms import WEIGHT_UNIT, TextScorer

CALENDAR_PARTS = ("hour", "weekday", "day", "month")
ARITHMETIC = ("difference", "sum", "product", "ratio")
PROJECTIONS = ("rotation", "linear")  # weighted sums of scaled numbers

Scaling = tuple[float, float]  # a numeric column's centre and spread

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
    "value": "exact value of {0}",
    "rotation": "rotation {word} of the numbers",
    "linear": "linear score of the numbers{word}",
    "ridge": "linear score of the categories{word}",
}


def round_weights(weights: np.ndarray) -> tuple[int, ...]:
    """Return weights as a derivation keeps them: as whole multiples of WEIGHT_UNIT that fit in 32 bits."""
    return tuple(np.rint(weights / WEIGHT_UNIT).clip(1 - 2**31, 2**31 - 1).astype(int).tolist())


class Derivation(NamedTuple):
    kind: str
    sources: tuple[int, ...]  # the user's columns
    categories: tuple[tuple[float, ...], ...] = ()  # of each categorical source, ascending. Any other is missing
    means: tuple[float, ...] = ()  # for an "excess", by category
    word: str = ""  # the text in its name besides the names of its sources
    scorer: TextScorer | None = None  # for a "text". A column's scores share one, and follow each other in its order
    # For a "pair", its categories, ascending. Each is a cell in the grid of its sources' categories, read row by row.
    combinations: tuple[int, ...] = ()
    scalings: tuple[Scaling, ...] = ()  # for a projection, by source
    weights: tuple[int, ...] = ()  # in WEIGHT_UNIT. A projection has one for each source, a "ridge" for each category

    @property
    def is_categorical(self) -> bool:
        return self.kind in ("pair", "value")

    @property
    def reads_text(self) -> bool:
        return self.kind in ("word", "length", "text")

    def split_weights(self) -> list[np.ndarray]:
        """Return each source's weights."""
        sizes = list(map(len, self.categories)) or [1] * len(self.sources)
        return np.split(np.array(self.weights, np.float64), np.cumsum(sizes)[:-1])

    def find_shares(self) -> np.ndarray:
        """Return each source's share of this column's credit. It goes by the size of its weights, if there are any."""
        if not any(self.weights):
            return np.full(len(self.sources), 1 / len(self.sources))
        sizes = [mean(np.abs(own), None) if len(own) else 0 for own in self.split_weights()]
        return np.divide(sizes, math.fsum(sizes))

    def without_categories(self) -> "Derivation":
        """Return a derivation to which every category of its sources is missing."""
        weights = () if self.categories else self.weights
        return self._replace(categories=((),) * len(self.categories), means=(), combinations=(), weights=weights)
