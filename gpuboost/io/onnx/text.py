"""Finding the category of a text, also when it differs in case, in spaces or in how a number is written.

ONNX has nothing like `normalise`: its StringNormalizer depends on the machine's locale. So the graph splits a text into
characters, folds each by a table, and joins them into a key. The key stands for the text's normal form:

    form        key
    "new york"  " new york"   a space before each word, and accents apart from their letters
    "-0.5"      "-.5"         a number has no space, and no zero at either end
"""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np

from gpuboost.data.schema import ColumnSchema
from gpuboost.data.spellings import normalise
from gpuboost.io.onnx.graph import ONNXRUNTIME, Tensor

_NUMBER_FORM = re.compile(r"(-?)(\d+\.\d*)")
_UNMATCHED = -1.0
_FOREIGN = "A"  # replaces each character that is in no key. It matches nothing, as keys have no capitals
_N_COMBINING_CLASSES = 256
_TEXTS_PER_BLOCK = 256
_SHORT_TEXT = "(?s).{0,500}"


def find_codes(texts: Sequence[Tensor], columns: Sequence[ColumnSchema]) -> Tensor:
    """Return the code of each text's category, as [column][row], just as `find_codes` in `encoding.py` does.

    Texts that match no category exactly are then searched for by spelling. All columns share that search, and a batch
    with only known texts skips it.
    """
    graph = texts[0].graph
    codes = graph.apply("Concat", *map(_look_up_exactly, texts, columns), axis=0)
    is_unmatched = codes.apply("Equal", _UNMATCHED)
    cells = is_unmatched.apply("NonZero").reshape(-1)

    def search() -> list[Tensor]:
        unmatched = graph.apply("Concat", *texts, axis=0).take(cells)
        positions = cells.apply("Div", texts[0].size(0)).cast(np.float64)
        return [codes.apply("ScatterElements", cells, _find_spellings(unmatched, positions, columns))]

    has_unmatched = cells.size(0).apply("Greater", 0)
    found = has_unmatched.apply(
        "If",
        then_branch=graph.make_body(search, [], [np.float64]),
        else_branch=graph.make_body(lambda: [codes], [], [np.float64]),
    )
    return found.reshape(len(columns), -1)


def _look_up_exactly(texts: Tensor, column: ColumnSchema) -> Tensor:
    # Callers write "" for a missing value, so it must not start the search.
    known = {"": column.find_code(""), **column.code_of_category}
    return texts.look_up(_as_keys(known), list(known.values()), _UNMATCHED)


def _find_spellings(texts: Tensor, positions: Tensor, columns: Sequence[ColumnSchema]) -> Tensor:
    """Return each text's code, found by spelling. `positions` says which of the columns each text comes from."""
    codes = _search(texts, positions, [_index_keys(column.code_of_spelling) for column in columns], _find_keys)
    twins = [{text and f" {text}": code for text, code in column.code_of_twin.items()} for column in columns]
    return codes.apply("IsNaN").where(_search(texts, positions, twins, _find_twins), codes) if any(twins) else codes


def _search(
    texts: Tensor, positions: Tensor, tables: list[dict[str, int]], find: Callable[[Tensor, list[str]], Tensor]
) -> Tensor:
    """Look each text up in its column's table of codes. `find` gives the position of a text's key in a list."""
    number_of_key: dict[str, int] = {}
    code_of_pair = {}  # its keys are numbers that each stand for a text's key and a column
    for position, table in enumerate(tables):
        for key, code in table.items():
            code_of_pair[number_of_key.setdefault(key, len(number_of_key)) * len(tables) + position] = code

    distinct, places = (texts.apply("Unique", n_outputs=3, output=each) for each in (0, 2))
    # The texts of a block are padded to the length of its longest, so a long one must not share a block.
    is_short = distinct.apply("RegexFullMatch", pattern=_SHORT_TEXT)
    block_size = is_short.where(_TEXTS_PER_BLOCK, 1).apply("ReduceMin")
    numbers = texts.graph.map_blocks(lambda block: find(block, list(number_of_key)), [distinct], block_size)
    pairs = numbers.reshape(-1).take(places) * len(tables) + positions
    return pairs.look_up(np.array(list(code_of_pair), np.float64), list(code_of_pair.values()))


def _find_twins(texts: Tensor, known_keys: list[str]) -> Tensor:
    """Return positions as `_find_keys` does, for keys that keep a text's case and zeros."""
    return _space_words(texts).look_up(_as_keys(known_keys), range(len(known_keys))).reshape(-1, 1)


def _find_keys(texts: Tensor, known_keys: list[str]) -> Tensor:
    """Return the position of each text's key in `known_keys`, as [text][1]."""
    alphabet = set("".join(known_keys) + " +.0")
    keys = _space_words(_fold(texts, alphabet))
    marks = sorted(filter(unicodedata.combining, alphabet))
    if len(marks) > 1:
        keys = _sort_marks(keys, marks)
    if any(key and not key.startswith(" ") for key in known_keys):
        keys = _trim_numbers(keys, "".join(sorted(filter(str.isdecimal, alphabet))))
    return keys.look_up(_as_keys(known_keys), range(len(known_keys))).reshape(-1, 1)


def _index_keys(code_of_spelling: dict[str, int]) -> dict[str, int]:
    """Return the code of each key. Spellings that share a key are left out, as a text with it could be either."""
    keys = list(map(_make_key, code_of_spelling))
    counts = Counter(keys)
    return {key: code for key, code in zip(keys, code_of_spelling.values(), strict=True) if counts[key] == 1}


def _make_key(form: str) -> str:
    if number := _NUMBER_FORM.fullmatch(form):
        return number[1] + number[2].lstrip("0")
    return form and " " + unicodedata.normalize("NFD", form)


@cache
def _list_folds() -> dict[str, str]:
    """Return what each character becomes in a key, for the characters that change."""
    assigned = (each for each in map(chr, range(sys.maxunicode + 1)) if unicodedata.category(each) not in ("Cn", "Co"))
    # The bars keep a space from being stripped, and a digit from being read as a number.
    folds = ((each, unicodedata.normalize("NFD", normalise(f"|{each}|")[1:-1])) for each in assigned)
    return {character: fold for character, fold in folds if fold != character}


def _fold(texts: Tensor, alphabet: set[str]) -> Tensor:
    folds = {character: character for character in ["", *sorted(alphabet)]}
    folds |= {character: fold for character, fold in _list_folds().items() if alphabet.issuperset(fold)}
    return join_pieces(split_characters(texts).look_up(_as_keys(folds), list(folds.values()), _FOREIGN))


def _space_words(texts: Tensor) -> Tensor:
    words = texts.apply("StringSplit", n_outputs=2)
    return join_pieces(words.apply("Equal", "").where("", texts.graph.apply("StringConcat", " ", words)))


def _sort_marks(keys: Tensor, marks: list[str]) -> Tensor:
    """Put each letter's accents in Unicode's order: by their combining class, which is 0 for a letter."""
    characters = split_characters(keys)
    classes = characters.look_up(_as_keys(marks), list(map(unicodedata.combining, marks)), 0)
    ranks = (classes < 1).cast(np.float64).apply("CumSum", 1) * _N_COMBINING_CLASSES + classes
    order = ranks.apply("TopK", ranks.size(1), n_outputs=2, output=1, largest=0)
    return join_pieces(characters.apply("GatherElements", order, axis=1))


def _trim_numbers(keys: Tensor, digits: str) -> Tensor:
    is_number = keys.apply("RegexFullMatch", pattern=rf" [-+]?[{digits}]+(\.[{digits}]*)?")
    has_point = keys.apply("RegexFullMatch", pattern=r".*\..*")
    characters = split_characters(has_point.where(keys, keys.apply("StringConcat", ".")))
    counts = characters.look_up(_as_keys(["", " ", "+", "-", "0"]), [0] * 5, 1)  # 1 for the point and the other digits
    is_inside = counts.apply("CumSum", 1) * counts.apply("CumSum", 1, reverse=1) > 0
    is_kept = is_inside.apply("Or", characters.apply("Equal", "-"))
    return is_number.where(join_pieces(is_kept.where(characters, "")), keys)


def split_characters(texts: Tensor) -> Tensor:
    """Split texts into [text][character], padded with "". No standard operator can do this."""
    characters = texts.apply("Tokenizer", domain=ONNXRUNTIME, mark=0, mincharnum=1, pad_value="", separators=[""])
    return characters.cast(object)  # onnx cannot infer this operator's type, and then its older versions crash


def join_pieces(pieces: Tensor) -> Tensor:
    """Join [text][piece] into texts. Each turn of the loop joins neighbours, which halves the number of pieces."""
    graph = pieces.graph
    blanks = graph.apply("Expand", "", pieces.size(0)).reshape(-1, 1)

    def join_pairs(_turn: Tensor, _goes_on: Tensor, pieces: Tensor) -> list[Tensor]:
        padded = pieces.apply("Concat", blanks, axis=1)  # so that an odd piece has a neighbour
        joined = padded.apply("Slice", [0], [-1], [1], [2]).apply(
            "StringConcat", padded.apply("Slice", [1], padded.size(1), [1], [2])
        )
        return [joined.size(1).take(0).apply("Greater", 1), joined]

    body = graph.make_body(join_pairs, [(np.int64, 0), (bool, 0), (object, 2)], [bool, object])
    # Empty texts have no pieces, so each is given one.
    return graph.apply("Loop", None, True, pieces.apply("Concat", blanks, axis=1), body=body).reshape(-1)


def _as_keys(texts: Iterable[str]) -> np.ndarray:
    return np.array(list(texts), object)
