"""Write the parameters into the estimators' docstrings and the manual, from their tables: `make docs`."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from itertools import groupby
from numbers import Integral
from pathlib import Path
from typing import Any

from gpuboost.estimators.base import SAVEABLE_KINDS
from gpuboost.parameters.conflicts import IDLE, REFUSED, Call, Row
from gpuboost.parameters.ranges import FLAG, Choice, Form, Parameter, Range, spell

_DOCS = Path(__file__).parents[1] / "docs"
_CONFLICT_TABLES = {"conflicts": (REFUSED, "Cannot be used"), "idle parameters": (IDLE, "Has no effect")}
_LINE_LENGTH = 120
_UNWRITTEN_FROM = 2**31 - 1  # a bound that only an integer's width sets


def _list_parameters(kind: Any) -> Iterator[tuple[str, str, Parameter]]:
    """Yield each parameter's name, its default as text, and its entry in the table."""
    for name, declared in inspect.signature(kind).parameters.items():
        yield name, spell(declared.default), kind._parameter_table[name]


def _summarise(allowed: Range | Choice | Form) -> str:
    if not isinstance(allowed, Range):
        return "bool" if allowed == FLAG else allowed.describe()
    low = "(" if allowed.least in allowed.excluded else "["
    high = ")" if allowed.most in allowed.excluded else "]"
    words = ["int" if allowed.kind is Integral else "float"]
    if allowed.most < _UNWRITTEN_FROM:
        words.append(f"in {low}{allowed.least}, {allowed.most}{high}")
    elif allowed.least >= 0:
        words.append(f"{'>' if low == '(' else '>='} {allowed.least}")
    words += [f"but not {each}" for each in allowed.excluded if allowed.least < each < allowed.most]
    fraction = ["a float fraction"] if allowed.allows_fraction else []
    other_types = list(dict.fromkeys(each.__name__ for each in allowed.other_types))
    *others, last = " ".join(words), *fraction, *other_types, *map(spell, allowed.also)
    return f"{', '.join(others)} or {last}" if others else last


def _list_foreign(kind: Any) -> list[str]:
    """Return the parameters that a booster refuses because they belong to another task."""
    call = Call(task=kind._task.name if hasattr(kind, "_task") else None)
    names = [
        first.words.strip("`") for first, other, _ in REFUSED if other.preposition == "outside" and other.holds(call)
    ]
    return [name for name in inspect.signature(kind).parameters if name in names]


def _write_docstring(source: str, kind: Any) -> str:
    lines, foreign = [], _list_foreign(kind)
    for name, default, parameter in _list_parameters(kind):
        if name in foreign:
            continue
        plain = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", parameter.help)
        plain = re.sub(r'`("\w+"|None|True|False)`', r"\1", plain)
        lines.append(f"    {name} : {_summarise(parameter.allowed)}, default={default}")
        lines += textwrap.wrap(plain, _LINE_LENGTH, initial_indent=" " * 8, subsequent_indent=" " * 8)
    if foreign:
        for names in textwrap.wrap(", ".join(foreign), _LINE_LENGTH - 4):
            lines += [f"    {names.rstrip(',')}", "        These are for the other boosters, and must be left out."]
    section = rf"(^class {kind.__name__}\(.*?    Parameters\n    -+\n).*?(\n    Attributes\n)"
    return re.sub(section, lambda found: found[1] + "\n".join([*lines, found[2]]), source, count=1, flags=re.M | re.S)


def _make_conflict_table(rows: list[Row], relation: str) -> str:
    """Return the rows in Markdown. Neighbours that differ only in their first feature share a line."""
    lines = [f"| Feature | {relation} | What to do |", "|---|---|---|"]
    for (second, advice), alike in groupby(rows, lambda row: row[1:]):
        firsts, advice = ", ".join(row[0].words for row in alike), re.sub(r" \({.*?}\)", "", advice)
        lines.append(f"| {firsts} | {second.preposition} {second.words} | {advice} |")
    return "\n".join(lines)


def _make_table(names: str) -> str:
    """Return a table of conflicts, or the parameters of the first class named that no later one shares."""
    if names in _CONFLICT_TABLES:
        return _make_conflict_table(*_CONFLICT_TABLES[names])
    own, *others = (list(_list_parameters(SAVEABLE_KINDS[name])) for name in names.split(" beyond "))
    lines = ["| Parameter | Default | Values | Meaning |", "|---|---|---|---|"]
    for row in own:
        if not any(row in other for other in others):
            name, default, parameter = row
            lines.append(f"| `{name}` | `{default}` | {_summarise(parameter.allowed)} | {parameter.help} |")
    return "\n".join(lines)


def make_files() -> dict[Path, str]:
    """Return the text that each file should have."""
    files: dict[Path, str] = {}
    for kind in SAVEABLE_KINDS.values():
        path = Path(inspect.getfile(kind))
        files[path] = _write_docstring(files.get(path) or path.read_text(), kind)
    for path in sorted(_DOCS.glob("*.md")):
        marked = r"(<!-- `make docs` writes the table of (.*?) -->\n)(?:\|.*\n)*"
        files[path] = re.sub(marked, lambda found: f"{found[1]}{_make_table(found[2])}\n", path.read_text())
    return files


if __name__ == "__main__":
    for path, text in make_files().items():
        path.write_text(text)
