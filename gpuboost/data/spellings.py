"""Names and categories that differ only in case, in spaces, or in how a number is written."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

_DECIMAL = re.compile(r"([-+]?)0*(\d+)(?:\.(\d*?)0*)?")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*(e[-+]?\d+)?|inf)|true|false")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u00ad"))


def normalise(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.translate(_INVISIBLE))
    text = " ".join(text.split()).casefold()
    if number := _DECIMAL.fullmatch(text):
        sign, whole, fraction = number.groups()
        return f"{sign.strip('+')}{whole}.{fraction or ''}"
    return text


def spells_number(text: str) -> bool:
    return _NUMBER.fullmatch(normalise(text)) is not None


def index_spellings(texts: Iterable[str | None]) -> dict[str, list[int]]:
    """Return the positions of the texts that have each normal form."""
    positions = defaultdict(list)
    for position, text in enumerate(texts):
        if text is not None:
            positions[normalise(text)].append(position)
    return dict(positions)


def index_unique_spellings(texts: Iterable[str | None]) -> dict[str, int]:
    return {form: positions[0] for form, positions in index_spellings(texts).items() if len(positions) == 1}
