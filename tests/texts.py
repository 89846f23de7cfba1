"""Made-up reviews whose words decide a target, from arithmetic alone, so that stored models can be checked anywhere."""

import numpy as np
import pandas as pd

from gpuboost.formulas.runtime.randomness import random_array

_SYLLABLES = {
    "Latin": ["ka", "lo", "mi", "ra", "tu", "zé", "no", "pi"],
    "Cyrillic": ["ка", "ло", "ми", "ря", "ту", "зё", "но", "пи"],
    "Hindi": ["का", "लो", "मि", "रा", "तु", "से", "नो", "पि"],
    "Korean": ["가", "로", "미", "란", "투", "제", "녹", "피"],
    "Chinese": ["好坏", "快慢", "买卖", "大小", "新旧", "红白", "山水", "东西"],
    "Japanese": ["がき", "くけ", "さじ", "すせ", "たち", "つで", "なに", "ぬね"],
    "Thai": ["กา", "โล", "มิ", "รา", "ตุ", "เส", "โน", "ปิ"],
}
_SYLLABLES["Latin without spaces"] = _SYLLABLES["Latin"]
SCRIPTS = list(_SYLLABLES)
N_WORDS = 8


def list_words(script):
    """The first word raises the target most, and the second lowers it most."""
    return [first + second for first in _SYLLABLES[script] for second in _SYLLABLES[script]]


def make_reviews(n_rows, script="Latin", seed=0):
    """A frame with a text, a number and a category, and a target of which the text decides the most."""
    draws = random_array(seed + 1, n_rows * (N_WORDS + 3)).reshape(n_rows, -1) >> 8
    chosen, number, town, noise = draws[:, :N_WORDS] % 64, *(draws[:, N_WORDS:].T % 101 / 100)
    effects = np.r_[2.0, -2.0, np.resize([1.0, -1.0], 22), np.zeros(40)]
    joiner = "" if script in ("Chinese", "Japanese", "Thai", "Latin without spaces") else " "
    texts = [joiner.join(row) for row in np.array(list_words(script), object)[chosen]]
    X = pd.DataFrame({"review": texts, "price": number, "town": np.where(town < 0.4, "Ayr", "Bath")})
    return X, effects[chosen].sum(axis=1) + number + (town < 0.4) + noise - 1.4
