"""Noticing a column of numbers that a stray value, or a way of writing them, turned into text."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

from gpuboost.data.tables.column import Column

_PLAIN_NUMBER = re.compile(r"\s*[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*")
# As people write them: 1,5 or 1 200.50 or $3 or 12%.
_WRITTEN_NUMBER = re.compile(r"\s*[-+\u2212]?[$€£¥]?\s?(\d{1,3}([,.'\s]\d{2,3})*[,.'\s]\d{3}|\d+)([.,]\d+)?\s?[%€]?\s*")
_FRACTION_OF_NUMBERS = 0.8
_SAMPLE_SIZE = 200


def is_plain_number(text: str) -> bool:
    return _PLAIN_NUMBER.fullmatch(text) is not None


def warn_if_mostly_numbers(column: Column, sorted_categories: Sequence[Any], title: str) -> None:
    """Warn if most rows of a text column, or most of its categories, read as numbers."""
    present = column.present_values()
    sampled_rows = [column.categories[position] for position in present[:: _step(len(present))].tolist()]
    if not (_mostly_numbers(sampled_rows) or _mostly_numbers(sorted_categories[:: _step(len(sorted_categories))])):
        return
    offender = next((category for category in sorted_categories if not is_plain_number(category)), None)
    if offender is None:
        finding = f"holds numbers stored as text, such as {sorted_categories[0]!r}"
    else:
        finding = f"is nearly all numbers, but {offender!r} is not one"
    warnings.warn(
        f"{title} {finding}, so its values are used as unordered categories. Convert the column to numbers, "
        "or name it in categorical_features if categories are what you mean.",
        UserWarning,
        stacklevel=2,
    )


def _step(length: int) -> int:
    return max(1, length // _SAMPLE_SIZE)


def _mostly_numbers(texts: Sequence[str]) -> bool:
    count = sum(is_plain_number(text) or _WRITTEN_NUMBER.fullmatch(text) is not None for text in texts)
    return count >= _FRACTION_OF_NUMBERS * len(texts)
