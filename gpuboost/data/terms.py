"""Dividing free text into terms, and scoring it by a weight for each term.

A token is a word. In a script without spaces it is one character, and so is each punctuation mark or emoji. A term is
a token or a short run of tokens. Each character is spelled out on its own, so that an ONNX graph can do the same.
"""

import re
import unicodedata
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from operator import add
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpuboost.data.spellings import INVISIBLE

# Weights are whole multiples of this, so that their sum is exact in any order.
WEIGHT_UNIT = 2.0**-20

# The characters that are tokens on their own, in a form that Python and ONNX both read. They are listed, and not
# looked up by their properties, as those depend on Python's version of Unicode.
LONE_CHARACTERS = (
    r"[!-/:-@\[-`{-~"
    "\u00a1-\u00bf\u0589\u060c\u061b\u061f\u06d4\u0964\u0965\u1361-\u1368\u2010-\u2bff"  # punctuation and symbols
    "\u0e00-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar and Khmer
    "\u2e00-\u9fff\ufe00-\ufe0f\U0001f000-\U0003ffff]"  # Chinese, Japanese and emoji
)
_IS_LONE = re.compile(LONE_CHARACTERS).fullmatch
_KOREAN_INITIALS = range(0x1100, 0x1160)  # each begins a syllable, which is a token as Korean words inflect so much
_KOREAN_ENDINGS = range(0x1160, 0x1200)

_LEAST_MEAN_WORDS = 2.5  # a person's name has fewer
_LEAST_MEAN_BYTES = 16  # of text without spaces, in UTF-8. That is 6 Chinese characters
_MOST_DIGITS = 0.1  # as a fraction of those bytes. Ids have more
_SURVEYED_TEXTS = 1000
_SURVEYED_CHARACTERS = 1000  # of each
_TEXTS_PER_BLOCK = 1 << 14


def spell_character(character: str, by_character: bool) -> str:
    """Return a character without its case, and with a space on any side on which a token ends."""
    spelled = ""
    for each in unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character.translate(INVISIBLE)).casefold()):
        if each.isspace() or unicodedata.category(each) in ("Cc", "Cs"):
            spelled += " "
        elif by_character:  # an accent stays with its letter, and a Korean syllable stays whole
            spelled += " " * (not unicodedata.combining(each) and ord(each) not in _KOREAN_ENDINGS) + each
        elif _IS_LONE(each):
            spelled += f" {each} "
        else:
            spelled += " " * (ord(each) in _KOREAN_INITIALS) + each
    return spelled


class Tokenizer(dict[int, str]):
    """A way to list the terms of a text. As a dict, it holds the spelling of each character that it has met."""

    def __init__(self, by_character: bool) -> None:
        self.by_character = by_character  # whether every character is a token
        self.most_tokens, self.joiner = (4, "") if by_character else (2, " ")  # of a term

    def __missing__(self, code: int) -> str:
        self[code] = spell_character(chr(code), self.by_character)
        return self[code]

    def list_terms(self, text: str) -> list[str]:
        terms = runs = text.translate(self).split()
        followers = list(map(self.joiner.__add__, terms))
        for n_earlier in range(1, self.most_tokens):
            runs = list(map(add, runs, followers[n_earlier:]))
            terms = terms + runs
        return terms


TOKENIZERS = {by_character: Tokenizer(by_character) for by_character in (False, True)}


def choose_tokenizer(texts: Sequence[str]) -> Tokenizer | None:
    """Return the tokenizer that suits a column's distinct texts, or None if they look like names or ids."""
    sample = [text[:_SURVEYED_CHARACTERS] for text in texts[:: len(texts) // _SURVEYED_TEXTS + 1]]
    joined = " ".join(sample)
    if len(joined.split()) >= _LEAST_MEAN_WORDS * len(sample):
        return TOKENIZERS[False]
    n_bytes = len(joined.encode(errors="replace")) + 1 - len(sample)
    is_long = n_bytes >= _LEAST_MEAN_BYTES * len(sample)
    return TOKENIZERS[True] if is_long and sum(map(str.isdigit, joined)) <= _MOST_DIGITS * n_bytes else None


def find_terms(texts: Sequence[str], tokenizer: Tokenizer, place_of_term: dict[str, int]) -> csr_array:
    """Return a matrix of [text][term], with a 1 for each known term that a text has."""
    known = place_of_term.keys()
    columns, starts = array("i"), [0]
    for text in texts:
        columns.extend(sorted(map(place_of_term.__getitem__, known & tokenizer.list_terms(text))))
        starts.append(len(columns))
    return csr_array((np.ones(len(columns)), np.asarray(columns), starts), (len(texts), len(known)))


def score_terms(found: csr_array, weights: np.ndarray) -> np.ndarray:
    """Return the scores of the texts that `find_terms` has read, as [text][score]. One with no known term has NaN."""
    with np.errstate(invalid="ignore"):
        return found @ weights * WEIGHT_UNIT / np.sqrt(np.diff(found.indptr))[:, None]


@dataclass(frozen=True, eq=False)
class TextScorer:
    """The linear scores of one column: the sum of the weights of a text's terms, over the root of their number."""

    by_character: bool
    terms: tuple[str, ...]
    n_texts: np.ndarray  # [term]: how many training texts had it
    weights: np.ndarray  # int32 [term][score], in WEIGHT_UNIT
    responses: tuple[int, ...]  # [score]: the position of the response that it predicts, such as a class
    correlations: tuple[float, ...]  # [score]: with that response, on rows that the weights were not fitted to

    @property
    def tokenizer(self) -> Tokenizer:
        return TOKENIZERS[self.by_character]

    @cached_property
    def _place_of_term(self) -> dict[str, int]:
        return {term: place for place, term in enumerate(self.terms)}

    @cached_property
    def _float_weights(self) -> np.ndarray:
        return self.weights.astype(np.float64)

    def find_terms(self, texts: Sequence[str]) -> csr_array:
        return find_terms(texts, self.tokenizer, self._place_of_term)

    def score(self, texts: Sequence[str]) -> np.ndarray:
        """Return the scores as [text][score]."""
        blocks = (texts[start : start + _TEXTS_PER_BLOCK] for start in range(0, len(texts), _TEXTS_PER_BLOCK))
        return np.concatenate([score_terms(self.find_terms(block), self._float_weights) for block in blocks])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TextScorer) or (self.by_character, self.terms) != (other.by_character, other.terms):
            return False
        return np.array_equal(self.weights, other.weights)

    def __hash__(self) -> int:
        return hash(self.weights.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        # Cached properties stay out of pickles.
        return TextScorer, tuple(getattr(self, each.name) for each in fields(self))
