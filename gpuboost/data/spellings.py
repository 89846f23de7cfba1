"""Texts that differ only in case, in spaces or in how a number is written, and texts that stand for no value."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

_DECIMAL = re.compile(r"([-+]?)0*(\d+)(?:\.(\d*?)0*)?")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*(e[-+]?\d+)?|inf)|true|false")
INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u00ad"))
_GAP = re.compile(
    r"[-\u2013\u2014?.*]*|n[./]?a\.?|n[./]d\.?|k\. ?a\.|nan|nat|none|missing|unknown|[(<]?(null|na|blank)[)>]?"
    r"|\\n|0000-00-00( 00:00:00)?"  # MySQL's
    r"|#(n/[adv]|nv|[^\W\d]+(/0)?[!?])"  # a spreadsheet's errors, in any language
)
_LONGEST_CODE = 3  # in so short a text, the case may be all that tells two categories apart


def _clean(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.translate(INVISIBLE))
    return " ".join(text.split())


def collapse_spaces(text: str) -> str:
    """Remove the ordinary spaces at both ends of a text, and those that follow another."""
    return " ".join(filter(None, text.split(" ")))


def marks_gap(text: str) -> bool:
    """Whether the text stands for a missing value, if it is found among numbers or times."""
    return _GAP.fullmatch(_clean(text).casefold()) is not None


def normalise(text: str) -> str:
    text = _clean(text).casefold()
    if number := _DECIMAL.fullmatch(text):
        sign, whole, fraction = number.groups()
        return f"{sign.strip('+')}{whole}.{fraction or ''}"
    return text


def spells_number(text: str) -> bool:
    return _NUMBER.fullmatch(normalise(text)) is not None


def index_spellings(texts: Iterable[str | None], form: Callable[[str], str] = normalise) -> dict[str, list[int]]:
    """Return the positions of the texts that have each form."""
    positions = defaultdict(list)
    for position, text in enumerate(texts):
        if text is not None:
            positions[form(text)].append(position)
    return dict(positions)


def index_unique_spellings(texts: Iterable[str | None], form: Callable[[str], str] = normalise) -> dict[str, int]:
    return {key: positions[0] for key, positions in index_spellings(texts, form).items() if len(positions) == 1}


def _is_code(text: str) -> bool:
    return len(text) <= _LONGEST_CODE and text.casefold() not in ("yes", "no")


def join_twins(counts: Mapping[str, int]) -> list[str]:
    """Return a name for each category, given the rows of each text. It is the category's most common spelling."""
    texts, names = list(counts), []
    for positions in index_spellings(texts).values():
        if len(positions) == 1:
            names.append(texts[positions[0]])
            continue
        twins = sorted((texts[each] for each in positions), key=lambda text: (-counts[text], len(text), text))
        if len({form if _is_code(form) else form.casefold() for form in map(_clean, twins)}) == 1:
            names.append(twins[0])
        else:  # such as "a" and "A", or "7" and "007"
            names += [twins[each[0]] for each in index_spellings(twins, collapse_spaces).values()]
    return names
