import unicodedata
import uuid
from itertools import pairwise

import numpy as np
import pytest

from gpuboost.data.terms import TOKENIZERS, WEIGHT_UNIT, TextScorer, choose_tokenizer
from tests.texts import SCRIPTS, make_reviews

BY_WORD, BY_CHARACTER = TOKENIZERS[False], TOKENIZERS[True]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Not\tGOOD,\u00a0sadly!!", "not good , sadly ! !"),
        ("Straße \uff21\uff22\uff23 so\u00adon", "strasse abc soon"),
        ("बहुत अच्छा।", "बहुत अच्छा ।"),
        ("iPhone很好😀ok", "iphone 很 好 😀 ok"),
        ("좋아요", "좋 아 요"),
        ("a\0b\ud800c", "a b c"),
        (" ", ""),
    ],
)
def test_tokens(text, tokens):
    tokens = unicodedata.normalize("NFD", tokens).split()
    assert BY_WORD.list_terms(text) == tokens + list(map(" ".join, pairwise(tokens)))


def test_text_without_spaces_has_runs_of_up_to_four_characters():
    assert " ".join(BY_CHARACTER.list_terms("aB cde")) == "a b c d e ab bc cd de abc bcd cde abcd bcde"


@pytest.mark.parametrize("script", SCRIPTS)
def test_the_terms_do_not_depend_on_how_a_text_was_typed(script):
    texts = make_reviews(40, script)[0]["review"].tolist()
    tokenizer = choose_tokenizer(texts)
    assert tokenizer.by_character == (" " not in texts[0])
    for text in texts:
        typed = "\ufeff " + unicodedata.normalize("NFD", text.upper()).replace(" ", " \r\n")
        assert tokenizer.list_terms(typed) == tokenizer.list_terms(text)


@pytest.mark.parametrize("pattern", ["Ann Smith{letter}", "user{number}@example.com", "{uuid}", "shop {number}"])
def test_names_and_ids_are_no_free_text(pattern):
    parts = [{"letter": chr(65 + each), "number": 7919 * each, "uuid": uuid.UUID(int=3**each)} for each in range(50)]
    assert choose_tokenizer([pattern.format(**each) for each in parts]) is None


def test_a_score_is_the_sum_of_the_distinct_terms_weights_over_the_root_of_their_number():
    weights = (np.array([[1.0], [-4.0], [0.5], [2.0]]) / WEIGHT_UNIT).astype(np.int32)
    scorer = TextScorer(False, ("good", "not good", "not", "so"), np.ones(4, np.int32), weights, (0,), (0.5,))
    scores = scorer.score(["good good", "So... not good", "unknown words", ""])
    np.testing.assert_array_equal(scores[:, 0], [1, -0.5 / 2, np.nan, np.nan])
