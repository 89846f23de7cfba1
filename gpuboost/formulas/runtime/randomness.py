"""Random numbers that are a hash of a key and a counter, so that they do not depend on the order of evaluation."""

from enum import IntEnum

import numpy as np

from gpuboost.formulas.runtime.compiling import entry_point, formula
from gpuboost.formulas.runtime.pointers import Int64Array, Uint32Array

_LOW_32 = 0xFFFFFFFF
# The multipliers are written as signed 32-bit numbers, so that the products fit an int64.
SCRAMBLE_STEPS = ((16, -0x7A143595), (13, -0x3D4D51CB), (16, 1))


class Purpose(IntEnum):
    BIN_SAMPLE = 1
    ROUNDING = 2
    ROW_SAMPLE = 3
    HOLD_OUT = 4
    TREE_FEATURES = 5
    NODE_FEATURES = 6
    DROPOUT = 7
    FOLDS = 8
    CATEGORY_STATISTICS = 9
    COPIES = 10
    MEMBERS = 11
    TIES = 12
    INTERVALS = 13


def scramble(value: int) -> int:
    """Hash the low 32 bits one to one, so that every bit affects every other. The constants are MurmurHash3's.

    Compiled code gets this function from `compiler/intrinsics.py`, in 32-bit instructions that numba cannot express.
    """
    value &= _LOW_32
    for shift, multiplier in SCRAMBLE_STEPS:
        value = ((value ^ (value >> shift)) * multiplier) & _LOW_32
    return value


@formula
def random_bits(key: int, counter: int) -> int:
    """Return 32 random bits for this key and counter. They can serve as the key of another call."""
    return scramble(scramble(counter) + key)


def random_words(key: int, count: int, counters: np.ndarray | None = None) -> np.ndarray:
    """Return a random uint32 for each counter, by default 0 to count - 1. Distinct counters get distinct words."""
    words = np.empty(count, np.uint32)
    _fill_words(key, np.empty(0, np.int64) if counters is None else np.ascontiguousarray(counters, np.int64), words)
    return words


@entry_point
def _fill_words(key: int, counters: Int64Array, words: Uint32Array) -> None:
    if len(counters):
        for index in range(len(words)):
            words[index] = random_bits(key, counters[index])
    else:
        for index in range(len(words)):
            words[index] = random_bits(key, index)


def random_array(key: int, count: int) -> np.ndarray:
    return random_words(key, count).astype(np.int64)


def random_for(key: int, counters: np.ndarray) -> np.ndarray:
    return random_words(key, len(counters), counters).astype(np.int64)


def key_for(seed: int, purpose: Purpose) -> int:
    return random_bits(random_bits(scramble(int(purpose) << 16), seed >> 32), seed)


@formula
def shuffled_place(key: int, place: int, count: int) -> int:
    """Return where a random permutation of range(count) sends `place`, without building the permutation."""
    n_bits = 1
    while 1 << n_bits < count:
        n_bits += 1
    mask, shift = (1 << n_bits) - 1, (n_bits + 1) >> 1
    while True:
        # Each step permutes the numbers up to the mask. Repeating until the result is in range permutes the range.
        for counter in range(2, 6):
            noise = random_bits(key, counter)
            place = (place * ((noise >> 11) | 1) + noise) & mask
            place ^= place >> shift
        if place < count:
            break
    # A uniform rotation makes every place exactly as likely, however few the bits.
    place += (random_bits(key, 6) * count) >> 32
    return place - count if place >= count else place
