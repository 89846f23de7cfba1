"""Choosing the features and the rows that a tree sees."""

import math
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpuboost.backends.layout import free_choice, places_of
from gpuboost.backends.protocol import Growth
from gpuboost.boosting.boosters.constraints import read_interaction_sets, read_monotone
from gpuboost.data.lots import count_lots, extend_lots, number_lots
from gpuboost.data.schema import Schema
from gpuboost.formulas.boosting.gradient_sampling import Cutoff
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.layouts.workspace import FeatureChoice
from gpuboost.formulas.runtime.randomness import Purpose, key_for, random_array, random_bits


def choose_features(
    schema: Schema, fractions: tuple[float, float, float], monotone: Any, interactions: Any
) -> FeatureChoice:
    """Return the rules for sampling and constraining features. `fractions` are the three `colsample_*` parameters."""
    directions = read_monotone(monotone, schema)
    return _make_choice(
        fractions, number_lots(schema), directions, read_interaction_sets(interactions, schema, directions)
    )


def remap_choice(choice: FeatureChoice, fractions: tuple[float, float, float], columns: np.ndarray) -> FeatureChoice:
    """Return the rules for a list with further features, in which feature i takes the constraints of `columns[i]`."""
    sets = _read_sets(choice)[columns] if choice.has_sets else None
    return _make_choice(fractions, extend_lots(choice.lot_places, len(columns)), choice.directions[columns], sets)


def leave_out(choice: FeatureChoice, fractions: tuple[float, float, float], features: list[int]) -> FeatureChoice:
    """Return the rules under which these features are in no interaction set, so that no tree splits on them."""
    if not features:
        return choice
    is_kept = ~np.isin(np.arange(len(choice.directions)), features)[:, None]
    sets = csr_array(_read_sets(choice).multiply(is_kept) if choice.has_sets else is_kept)
    sets.eliminate_zeros()
    return _make_choice(fractions, choice.lot_places, choice.directions, sets)


def _read_sets(choice: FeatureChoice) -> csr_array:
    return csr_array((np.ones(len(choice.sets), bool), choice.sets, choice.set_starts))


def _make_choice(
    fractions: tuple[float, float, float], lots: np.ndarray, directions: np.ndarray, sets: csr_array | None
) -> FeatureChoice:
    counts = [count_lots(lots)]
    for fraction in fractions:
        counts.append(max(math.floor(round(fraction * counts[-1], 9)), 1))  # 0.29 * 100 is just below 29
    choice, sizes = free_choice(len(directions)), np.sort(np.bincount(lots[lots != NONE]))
    if sets is not None:
        sets.sort_indices()
        starts, listed = sets.indptr.astype(np.int32), sets.indices.astype(np.int32)
        choice = choice._replace(has_sets=True, set_starts=starts, sets=listed)
    return choice._replace(
        n_tree_lots=counts[1],
        n_level_lots=counts[2],
        n_node_lots=counts[3],
        n_tree_features=len(lots) if counts[1] == counts[0] else int(sizes[-counts[1] :].sum()),
        lot_places=lots,  # as if every lot were drawn
        has_directions=bool(directions.any()),
        directions=directions,
    )


def draw_lots(key: int, lots: np.ndarray, count: int) -> np.ndarray:
    """Draw `count` lots at random, and return for each feature its lot's place among them, or NONE."""
    n_lots = count_lots(lots)
    drawn = np.sort(np.argpartition(random_array(key, n_lots), count - 1)[:count])
    return np.where(lots == NONE, NONE, places_of(drawn, n_lots)[lots])


def sample_by_gradient(growth: Growth, top_rate: float, other_rate: float, key: int) -> None:
    """Keep the rows with the largest gradients and a random part of the rest, as one-side sampling (GOSS) does."""
    for score, counts in enumerate(growth.count_gradient_sizes()):
        from_top = np.cumsum(counts[::-1])
        n_large = top_rate * int(from_top[-1])
        position = int(np.searchsorted(from_top, n_large))
        size_class = len(counts) - 1 - position
        fraction_large = 1 - (int(from_top[position]) - n_large) / int(counts[size_class])
        fraction_drawn = min(other_rate / (1 - top_rate), 1.0)
        bounds = math.ceil(fraction_large * 2**32), math.ceil(fraction_drawn * 2**32)
        growth.resample(Cutoff(score, random_bits(key, score), size_class, *bounds, 1 / fraction_drawn))


_BLOCK = 128  # keys are hashed for this many rounds at once, as doing it singly would slow small fits


class RoundKeys:
    """The key from which each round draws its random numbers, for each purpose."""

    def __init__(self, seed: int) -> None:
        self._seeds: Any = np.array([0, *(key_for(seed, purpose) for purpose in Purpose)])
        self._block = -1
        self._keys = list[list[int]]()

    def of(self, round_index: int, purpose: Purpose) -> int:
        block, place = divmod(round_index, _BLOCK)
        if block != self._block:
            rounds: Any = np.arange(block * _BLOCK, (block + 1) * _BLOCK)[:, None]
            self._block = block
            self._keys = np.asarray(random_bits(self._seeds, rounds)).tolist()
        return self._keys[place][purpose]
