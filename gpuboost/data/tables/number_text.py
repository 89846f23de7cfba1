"""Numbers as people type them: "1,234.50", "1.234,50 €", "(12)", "45%" or "72 kg"."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from gpuboost.data.schema import FEW_CATEGORIES, Notation
from gpuboost.data.tables.column import Match

_LONGEST = 60  # characters. Longer text is no number, and is not searched for one
_PLAIN = re.compile(r"\s*[-+]?(?:(\d+)|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|infinity)\s*", re.IGNORECASE)
_TYPED = re.compile(
    r"(?P<before>\D*?)"
    r"(?P<digits>\d(?:[\d.,' ]*\d)?|(?<![^\W\d])\.\d+)(?P<exponent>[eE][-+]?\d+)?"
    r"(?:[.,/]-+)?"  # "12,-" and "12/-" are whole amounts, and not negative ones
    r"(?P<after>\D{0,20}|\D{0,9}m[23]|/5|/10+)"
)
# By decimal mark. Thousands come in threes, or as in India's 12,34,567, and "0,123" cannot have any.
_DIGITS = {
    mark: re.compile(
        rf"(\d*|(?!0.\d{{3}}$)\d{{1,3}}([{other}' ])(?:(?:\d{{3}}\2)*|(?:\d\d\2)+)\d{{3}})(?:[{mark}](\d+))?"
    )
    for mark, other in (".,", ",.")
}
_TRAILING_MINUS = re.compile(r"^-(?=\s|$)|-$")
_NO_MONEY = re.compile(r"([$€£]) *-|- *([$€£])")  # how a spreadsheet's accounting format shows 0
_MARKED_WHOLE = re.compile(r"\s*(\(\d+\)|\d+-)\s*")  # a negative number, or a label such as the age band "55-"
_ASCII_MARKS = str.maketrans(
    "\u2212\u2013\u2019\u00a0\u2009\u202f\uff0c\uff0e\uff0d\uff05\uff08\uff09",
    "--'   ,.-%()",
    "\ufeff\u200b\u200e\u200f",
)
_CURRENCIES = re.compile(
    "usd|eur|gbp|jpy|cny|rmb|chf|cad|aud|nzd|hkd|sgd|twd|krw|inr|pkr|bdt|lkr|idr|myr|php|thb|vnd|sek|nok|dkk|isk|pln|czk|"
    "huf|ron|rub|uah|try|ils|aed|sar|qar|egp|zar|ngn|kes|brl|mxn|ars|clp|cop|rs|rp|rm|kr|fr|zł|kč"
)
_CURRENCIES_WITH_POINTS = ("$", "£", "¥", "₹", "usd", "gbp")  # whose users never write a decimal comma
_MULTIPLIERS = re.compile("bn|mn|mm|mln|mio|mrd|cr|lac|lakh|crore|thousand|[mb]illion|percent|pct")
_POWERS = {"k": 3, "thousand": 3, "m": 6, "mn": 6, "million": 6, "b": 9, "bn": 9, "billion": 9}
_POWER = re.compile(rf" ?({'|'.join(_POWERS)})\b", re.IGNORECASE)
_THOUSANDS = re.compile(r"\dk\b", re.IGNORECASE)
_NAME = re.compile(r"\s*\d+[A-Z]\s*")  # such as the seat 12A
_ENOUGH_VALUES = 10


class TypedNumber(NamedTuple):
    """What a text means if the decimal mark is a point, and if it is a comma. One of the two may be None."""

    with_point: float | None
    with_comma: float | None
    unit: str = ""


def is_plain_number(text: str) -> bool:
    return _PLAIN.fullmatch(text) is not None


def read_number(text: str, notation: Notation) -> float | None:
    """Return the number, or None if the text is none or has another unit. The notation's mark only settles a doubt."""
    if notation.decimal_mark != "," and len(text) <= _LONGEST and (plain := _PLAIN.fullmatch(text)):
        return int(text) if plain[1] else float(text)
    if (typed := _split_number(text, notation.multiplies)) is None or typed.unit not in ("", notation.unit):
        return None
    takes_comma = typed.with_point is None or (notation.decimal_mark == "," and typed.with_comma is not None)
    return typed.with_comma if takes_comma else typed.with_point


def looks_like_number(text: str) -> bool:
    """Whether the text is a number with any unit at all."""
    return _split_number(text) is not None and not _NAME.fullmatch(text)


def spells_zero(text: str) -> bool:
    """Whether the text is 0, as it then is in any notation."""
    return (typed := _split_number(text)) is not None and 0 in (typed.with_point, typed.with_comma)


def changes_value(unit: str) -> bool:
    """Whether a number with this unit may mean something else than it does alone, as in "5k", "5%" or "<5"."""
    return not (
        unit == "" or _is_currency(unit) or (len(unit) > 1 and unit.isalpha() and not _MULTIPLIERS.fullmatch(unit))
    )


def find_number_notation(texts: Collection[str]) -> Match:
    """Return the notation that fits most texts."""
    plain = _match_unit(texts, multiplies=False)
    if not any(map(_POWER.search, texts)):
        return plain
    # An "m" may mean metres, unless it follows money, or other values are in thousands.
    scaled = _match_unit(texts, multiplies=True)
    fits_more = len(scaled.texts) > len(plain.texts)
    is_money = _is_currency(scaled.notation.unit) and (fits_more or changes_value(plain.notation.unit))
    return scaled if is_money or (fits_more and any(map(_THOUSANDS.search, texts))) else plain


def _match_unit(texts: Collection[str], multiplies: bool) -> Match:
    numbers = {text: typed for text in texts if (typed := _split_number(text, multiplies)) is not None}
    if _are_padded_codes(numbers) or _are_labels(numbers):
        return Match("number", Notation(), set())
    sizes = Counter(typed.unit for typed in numbers.values())

    def list_fitting(unit: str) -> dict[str, TypedNumber]:
        takes_bare = not changes_value(unit)
        return {
            text: typed
            for text, typed in numbers.items()
            if typed.unit == unit or (not typed.unit and (takes_bare or typed.with_point == 0))
        }

    # What follows only a single number is more likely a remark than a unit.
    units = sorted(
        (each for each in sizes if each and (sizes[each] > 1 or _is_currency(each))),
        key=lambda each: (-sizes[each], each),
    )
    unit = max(["", *units[:1]], key=lambda each: len(list_fitting(each)))
    fitting = list_fitting(unit)
    mark, doubt = _choose_decimal_mark(fitting, unit)
    if fitting and all(map(_MARKED_WHOLE.fullmatch, fitting)):
        doubt = f"{min(fitting)!r} could mean a negative number or a positive one"
    return Match("number", Notation(mark, unit, multiplies=multiplies), set(fitting), doubt)


def _are_padded_codes(texts: Collection[str]) -> bool:
    """Whether the texts are whole numbers of one length, of which some begin with zero, as postcodes do."""
    codes = [text.strip() for text in texts]
    is_padded = any(len(code) > 1 and code[0] == "0" for code in codes)
    return is_padded and all(map(str.isdecimal, codes)) and len(set(map(len, codes))) == 1


def _are_labels(numbers: dict[str, TypedNumber]) -> bool:
    """Whether a few numbers do better as categories: grades such as "2-", or versions such as "3.1" and "3.10"."""
    if len(numbers) > FEW_CATEGORIES:
        return False
    fractions = {text.strip() for text in numbers if "." in text and is_plain_number(text)}
    marked = list(filter(_MARKED_WHOLE.fullmatch, numbers))
    are_grades = marked and all(text in marked or text.strip().isdecimal() for text in numbers)
    return bool(are_grades) or any(f"{text}0" in fractions for text in fractions)


def _choose_decimal_mark(numbers: dict[str, TypedNumber], unit: str) -> tuple[str, str]:
    """Return the mark that the numbers show, or "" if they have none. Also return a sentence on any doubt."""
    n_points = sum(typed.with_comma is None for typed in numbers.values())
    n_commas = sum(typed.with_point is None for typed in numbers.values())
    doubtful = sorted(text for text, typed in numbers.items() if None not in typed and typed[0] != typed[1])
    mark = "," if n_commas > n_points else "." if n_points or doubtful else ""
    if not doubtful or bool(n_points) != bool(n_commas):
        return mark, ""
    if not n_points:
        have_commas = all(abs(numbers[text][0] or 0) > abs(numbers[text][1] or 0) for text in doubtful)
        n_wholes = sum(typed.with_point == typed.with_comma != 0 for typed in numbers.values())
        # Decimals would not always come in threes, if whole numbers are written without any.
        if min(len(doubtful), n_wholes) >= _ENOUGH_VALUES:
            return "." if have_commas else ",", ""
        if unit in _CURRENCIES_WITH_POINTS or (not n_wholes and all(map(is_plain_number, numbers))):
            return ".", ""
    with_point, with_comma, _ = numbers[doubtful[0]]
    taken, other = (with_point, with_comma) if mark == "." else (with_comma, with_point)
    return mark, f"{doubtful[0]!r} could mean {taken} or {other}"


def _split_number(text: str, multiplies: bool = False) -> TypedNumber | None:
    if len(text) > _LONGEST:
        return None
    text = text.translate(_ASCII_MARKS).strip()
    if (found := _TYPED.fullmatch(text)) is None:
        if zero := _NO_MONEY.fullmatch(text):
            return TypedNumber(0, 0, zero[1] or zero[2])
        return TypedNumber(float(text), float(text)) if is_plain_number(text) else None  # infinity
    before, after, exponent = found["before"], found["after"], found["exponent"] or ""
    if multiplies and not exponent and (power := _POWER.match(after)):
        after, exponent = after[power.end() :], f"e{_POWERS[power[1].casefold()]}"
    in_brackets = "(" in before and ")" in after
    if in_brackets:
        before, after = before.replace("(", "", 1), after.replace(")", "", 1)
    after, n_minuses = _TRAILING_MINUS.subn("", after)
    sign = "-" if in_brackets or n_minuses or "-" in before else ""
    prefix = before.replace("-", "", 1).strip(" +.").casefold()
    if "#" in prefix or (any(map(str.isalpha, prefix)) and not _is_currency(prefix)):
        return None  # a name, such as "shop 12"
    with_point, with_comma = (_read_digits(sign, found["digits"], exponent, mark) for mark in ".,")
    if with_point is None and with_comma is None:
        return None
    unit = " ".join(f"{prefix} {after}".casefold().split()).rstrip(". ")
    return TypedNumber(with_point, with_comma, unit.removesuffix("s") if len(unit) > 2 else unit)


def _read_digits(sign: str, digits: str, exponent: str, mark: str) -> float | None:
    if (found := _DIGITS[mark].fullmatch(digits)) is None:
        return None
    whole, separator, fraction = found.groups("")
    whole = sign + whole.replace(separator, "")
    return float(f"{whole}.{fraction}{exponent}") if fraction or exponent else int(whole)


def _is_currency(unit: str) -> bool:
    has_symbol = 0 < len(unit) <= 3 and unicodedata.category(unit[-1]) == "Sc"  # "$" or "US$", but not "$ k"
    return has_symbol or _CURRENCIES.fullmatch(unit) is not None
