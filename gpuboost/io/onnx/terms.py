"""The columns that are derived from free text: its linear scores, and a thorough fit's words and lengths."""

import re
import sys
import unicodedata
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from gpuboost.data.terms import LONE_CHARACTERS, WEIGHT_UNIT, TextScorer, spell_character
from gpuboost.io.onnx.graph import Tensor
from gpuboost.io.onnx.text import join_pieces, split_characters

_TEXTS_PER_BLOCK = 16  # the texts of a block are padded to the length of its longest
_NO_TOKEN = "A"  # pads the tokens. No term has a capital, so no term is found across the end of a text
_UNLISTED = "B"  # stands for the spelling of a character that follows the general rule


def score_texts(texts: Tensor, scorer: TextScorer) -> Tensor:
    """Return the scores of `data/terms.py`, as [text][score]."""
    return _map_texts(partial(_score_block, scorer), texts)


def describe_texts(texts: Tensor, words: list[str]) -> Tensor:
    """Return as [text][column] whether a text has each word, and then its length. A missing text has NaN for all."""
    return _map_texts(partial(_describe_block, words), texts)


def _map_texts(function: Callable[[Tensor], Tensor], texts: Tensor) -> Tensor:
    padded = texts.apply("Concat", np.array([""], object), axis=0)  # operators on text mishandle an empty tensor
    return texts.graph.map_blocks(function, [padded], _TEXTS_PER_BLOCK).apply("Slice", [0], [-1])


def _describe_block(words: list[str], texts: Tensor) -> Tensor:
    graph, characters = texts.graph, split_characters(texts)
    is_in_word = characters.apply("RegexFullMatch", pattern=r"[\pL\pN_]")
    usual = is_in_word.where(characters, graph.apply("StringConcat", " ", characters).apply("StringConcat", " "))
    tokens = _join_spellings(characters, usual, _list_foldings()).apply("StringSplit", n_outputs=2)
    tokens = tokens.apply("Concat", graph.apply("Expand", "", texts.size(0)).reshape(-1, 1), axis=1)  # never empty
    numbers = tokens.look_up(np.array(words, object), np.arange(len(words)), -1).apply("Unsqueeze", [2])
    found = numbers.apply("Equal", np.arange(len(words) + 1.0)).cast(np.float64).apply("ReduceMax", [1], keepdims=0)
    lengths = characters.apply("Equal", "").where(0.0, 1.0).apply("ReduceSum", [1])
    described = found + lengths * (np.arange(len(words) + 1) == len(words))
    return (lengths > 0).where(described, np.nan)


def _score_block(scorer: TextScorer, texts: Tensor) -> Tensor:
    graph, tokenizer = texts.graph, scorer.tokenizer
    tokens = _spell(texts, scorer.by_character).apply("StringSplit", n_outputs=2)
    padding = graph.apply("Expand", "", tokens.size(0).apply("Concat", [tokenizer.most_tokens], axis=0))
    tokens = tokens.apply("Concat", padding, axis=1)
    tokens = tokens.apply("Equal", "").where(_NO_TOKEN, tokens)
    runs, followers = [tokens], graph.apply("StringConcat", tokenizer.joiner, tokens)
    for n_earlier in range(1, tokenizer.most_tokens):
        later = followers.apply("Slice", [n_earlier], followers.size(1), [1])
        runs.append(runs[-1].apply("Slice", [0], [-1], [1]).apply("StringConcat", later))

    # Terms are numbered from 1, and 0 stands for an unknown term or a repeated one. Sorting brings repeats together.
    terms = np.array(scorer.terms, object)
    numbers = graph.apply("Concat", *runs, axis=1).look_up(terms, np.arange(1, len(terms) + 1), 0)
    numbers = numbers.apply("TopK", numbers.size(1), n_outputs=2)
    own, following = numbers.apply("Slice", [0], [-1], [1]), numbers.apply("Slice", [1], numbers.size(1), [1])
    is_counted = own > following
    weights = graph.apply("Gather", np.pad(scorer.weights, [(1, 0), (0, 0)]), is_counted.where(own, 0.0).cast(np.int64))
    sums = weights.cast(np.float64).apply("ReduceSum", [1], keepdims=0)
    return sums * WEIGHT_UNIT / is_counted.cast(np.float64).apply("ReduceSum", [1]).apply("Sqrt")


def _spell(texts: Tensor, by_character: bool) -> Tensor:
    characters = split_characters(texts)
    usual = texts.graph.apply("StringConcat", " ", characters)
    if not by_character:
        is_lone = characters.apply("RegexFullMatch", pattern=LONE_CHARACTERS)
        usual = is_lone.where(usual.apply("StringConcat", " "), characters)
    return _join_spellings(characters, usual, _list_spellings(by_character))


def _join_spellings(characters: Tensor, usual: Tensor, listed: dict[str, str]) -> Tensor:
    spelled = characters.look_up(np.array(list(listed), object), list(listed.values()), _UNLISTED)
    return join_pieces(spelled.apply("Equal", _UNLISTED).where(usual, spelled))


@cache
def _list_foldings() -> dict[str, str]:
    """Return the spelling for `list_words` of each space, and of each character that case folding changes."""
    special = (each for each in map(chr, range(sys.maxunicode + 1)) if each.isspace() or each.casefold() != each)
    return {each: " " if each.isspace() else re.sub(r"(\W)", r" \1 ", each.casefold()) for each in special}


@cache
def _list_spellings(by_character: bool) -> dict[str, str]:
    """Return the spelling of each character that does not follow the general rule of `_spell`."""
    everything = map(chr, range(sys.maxunicode + 1))
    assigned = (each for each in everything if unicodedata.category(each) not in ("Cn", "Co", "Cs"))
    spellings = ((each, spell_character(each, by_character)) for each in assigned)
    return {
        each: spelled
        for each, spelled in spellings
        if spelled not in ([f" {each}"] if by_character else [each, f" {each} "])
    }
