"""The linear scores of free text, as `data/terms.py` computes them."""

import sys
import unicodedata
from functools import cache, partial

import numpy as np

from gpuboost.data.terms import LONE_CHARACTERS, WEIGHT_UNIT, TextScorer, spell_character
from gpuboost.io.onnx.graph import Tensor
from gpuboost.io.onnx.text import join_pieces, split_characters

_TEXTS_PER_BLOCK = 16  # the texts of a block are padded to the length of its longest
_NO_TOKEN = "A"  # pads the tokens. No term has a capital, so no term is found across the end of a text
_UNLISTED = "B"  # stands for the spelling of a character that follows the general rule


def score_texts(texts: Tensor, scorer: TextScorer) -> Tensor:
    """Return the scores as [text][score]."""
    padded = texts.apply("Concat", np.array([""], object), axis=0)  # operators on text mishandle an empty tensor
    scores = texts.graph.map_blocks(partial(_score_block, scorer), [padded], _TEXTS_PER_BLOCK)
    return scores.apply("Slice", [0], [-1])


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
    listed = _list_spellings(by_character)
    spelled = characters.look_up(np.array(list(listed), object), list(listed.values()), _UNLISTED)
    return join_pieces(spelled.apply("Equal", _UNLISTED).where(usual, spelled))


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
