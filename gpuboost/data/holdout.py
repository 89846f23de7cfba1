"""Setting rows aside, to judge a model by rows that it has not seen. Rows of one holdout key stay together."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import sklearn

from gpuboost.data.hashed_rows import StratifiedHashes
from gpuboost.data.labels import Labels
from gpuboost.data.queries import check_whole_queries
from gpuboost.formulas.runtime.randomness import Purpose, key_for, random_for
from gpuboost.limits import check_limit

_N_SEARCH_FOLDS = 5
_ENOUGH_HELD_ROWS = 2000
_ROWS_A_QUERY_IS_WORTH = 4

Split = tuple[np.ndarray, np.ndarray]  # the rows to train on, and those to judge by


class Holdout(NamedTuple):
    """The parameters that say how a booster sets rows aside."""

    method: Any  # "random", "last" or a scikit-learn splitter
    fraction: float
    needs_two_classes: bool = False  # among the held-out rows, as AUC does


def split_for_stopping(labels: Labels, holdout: Holdout, seed: int) -> Split:
    if holdout.method == "random":
        return hold_out(labels, holdout.fraction, seed, least_of_a_class=int(holdout.needs_two_classes))
    return _split_as_told(labels, holdout)[-1]


def split_for_search(labels: Labels, holdout: Holdout, seed: int, enough_rows: int = _ENOUGH_HELD_ROWS) -> list[Split]:
    """Return a search's splits. At random, that is one if it holds out enough rows, or else some of five folds."""
    if holdout.method != "random":
        return _prefer_two_classes(labels, holdout, _split_as_told(labels, holdout))
    # This is how many independent rows the table is worth. A query counts as several.
    worth = min(_count_units(labels) * (1 if labels.queries is None else _ROWS_A_QUERY_IS_WORTH), labels.n_all_rows)
    if worth * holdout.fraction >= enough_rows:
        return [split_for_stopping(labels, holdout, seed)]
    folds = _keep_lone_classes(labels, deal_folds(labels, _N_SEARCH_FOLDS, seed))
    sizes = labels.row_partition.add_up(np.bincount(folds, minlength=_N_SEARCH_FOLDS + 1))
    usable = [fold for fold in range(_N_SEARCH_FOLDS) if 0 < sizes[fold] < labels.n_all_rows]
    splits = _prefer_two_classes(labels, holdout, split_by_folds(folds, usable))
    # Only as many folds are run as together hold out twice `enough_rows`.
    return splits[: math.ceil(2 * enough_rows * _N_SEARCH_FOLDS / worth)]


def hold_out(
    labels: Labels, fraction: float, seed: int, argument: str = "validation_fraction", least_of_a_class: int = 0
) -> Split:
    """Hold out that fraction of each class at random. Each class keeps a row, with its group, to train on."""
    hashes = StratifiedHashes(
        labels.hash_holdout_keys(key_for(seed, Purpose.HOLD_OUT)),
        _list_strata(labels),
        max(labels.n_classes, 1),
        labels.row_partition,
    )
    counts = hashes.counts
    n_held = np.maximum(np.rint(counts * fraction).astype(np.int64), least_of_a_class).clip(max=counts - 1)
    bounds = (hashes.select(n_held) + 1) * (n_held > 0)
    if labels.holdout_keys is not None:  # the last group to be held may be all that is left
        bounds = np.minimum(bounds, hashes.select(counts))
    held, kept = hashes.split(bounds)
    if not any(labels.row_partition.gather(len(held))):
        units = f"{_count_units(labels)} {'rows' if labels.groups is None else 'groups'}"
        raise ValueError(f"{argument}={fraction} holds out none of the {units}. Raise it.")
    return kept, held


def deal_folds(labels: Labels, n_folds: int, seed: int) -> np.ndarray:
    """Return each row's fold. The shuffled keys are dealt in turn, class after class. This suits small tables."""
    keys = random_for(key_for(seed, Purpose.FOLDS), labels.list_holdout_keys())
    keys |= _list_strata(labels).astype(np.int64) << 32
    return np.searchsorted(labels.row_partition.list_distinct(keys), keys) % n_folds


def split_by_folds(folds: np.ndarray, held_folds: Iterable[int]) -> list[Split]:
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in held_folds]


def list_splits(splitter: Any, labels: Labels, argument: str) -> list[Split]:
    """Return a splitter's splits. It sees all of X's rows, and those of weight zero are then left out."""
    n_rows = labels.n_given_rows
    kept = np.arange(n_rows) if labels.kept_rows is None else labels.kept_rows
    places = np.full(n_rows, -1)
    places[kept] = np.arange(len(kept))
    values = np.zeros((n_rows, *labels.values.shape[1:]))
    values[kept] = labels.values
    arguments = np.empty((n_rows, 0)), values, labels.groups
    if isinstance(splitter, sklearn.model_selection.BaseCrossValidator | sklearn.model_selection.BaseShuffleSplit):
        check_limit(f"{argument} has at least", splitter.get_n_splits(*arguments), "folds", "MAX_FOLDS")
    splits: list[Split] = []
    for split in splitter.split(*arguments):
        check_limit(f"{argument} has at least", len(splits) + 1, "folds", "MAX_FOLDS")
        title = f"{argument}'s fold {len(splits)}"
        try:
            train, test = (np.sort(side[side >= 0]) for side in (places[np.asarray(rows)] for rows in split))
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(f"{title} must be a (train, test) pair of rows of X: {error}") from None
        if not (len(train) and len(test)):
            raise ValueError(f"{argument} leaves fold {len(splits)} with no rows to train on, or none to test.")
        if labels.queries is not None:
            sides = np.bincount(train, minlength=len(kept)) + 2 * np.bincount(test, minlength=len(kept))
            complaint = f"{title} cuts a query in two. Use a splitter of groups, such as GroupKFold."
            check_whole_queries(labels.queries, sides, complaint)
        splits.append((train, test))
    if not splits:
        raise ValueError(f"{argument} gives no folds.")
    return splits


def has_two_classes(labels: Labels, rows: np.ndarray) -> bool:
    least, greatest = labels.row_partition.extremes(labels.values[rows])
    return least < greatest


def _prefer_two_classes(labels: Labels, holdout: Holdout, splits: list[Split]) -> list[Split]:
    if not holdout.needs_two_classes:
        return splits
    return [split for split in splits if has_two_classes(labels, split[1])] or splits


def _split_as_told(labels: Labels, holdout: Holdout) -> list[Split]:
    if holdout.method == "last":
        splits = [_hold_out_last(labels, holdout.fraction)]
    else:
        splits = list_splits(holdout.method, labels, "validation_split")
    if labels.strata is None:
        return splits
    # A model that had never seen a class would be judged by that alone.
    codes = labels.strata.astype(np.intp)
    splits = [(kept, held[_count_classes(codes[kept], labels)[codes[held]] > 0]) for kept, held in splits]
    if splits := [(kept, held) for kept, held in splits if any(labels.row_partition.gather(len(held)))]:
        return splits
    raise ValueError("validation_split holds out only classes that the other rows lack. Are the rows sorted by class?")


def _hold_out_last(labels: Labels, fraction: float) -> Split:
    """Hold out the last rows of the table. A group goes to the side of its first row."""
    places = labels.row_partition.number_rows(len(labels.values))
    first_held = labels.n_all_rows - max(round(labels.n_all_rows * fraction), 1)
    if labels.groups is not None:
        keys = labels.list_holdout_keys()
        places = labels.row_partition.find_least(keys, places)[keys]
        first_held = min(first_held, int(labels.row_partition.extremes(places.astype(np.float64))[1]))
        n_held = sum(labels.row_partition.gather(np.count_nonzero(places >= first_held)))
        if _count_units(labels) > 2 and n_held / labels.n_all_rows < fraction / 10:
            raise ValueError('validation_split="last" needs some groups to begin late. For a panel, leave groups out.')
    if first_held < 1:
        raise ValueError(f'validation_split="last" with validation_fraction={fraction} leaves no row to train on.')
    return np.flatnonzero(places < first_held), np.flatnonzero(places >= first_held)


def _count_units(labels: Labels) -> int:
    """Return the number of groups, or of rows if there are no groups."""
    if labels.groups is None:
        return labels.n_all_rows
    return len(labels.row_partition.list_distinct(labels.list_holdout_keys()))


def _count_classes(codes: np.ndarray, labels: Labels) -> np.ndarray:
    return labels.row_partition.add_up(np.bincount(codes, minlength=labels.n_classes))


def _list_strata(labels: Labels) -> np.ndarray:
    """Return the class by which each row is held out evenly, as int32. A group's rows all get its rarest class."""
    if labels.strata is None:
        return np.zeros(len(labels.values), np.int32)
    codes = labels.strata.astype(np.int32)
    if labels.groups is None:
        return codes
    by_rarity = np.argsort(_count_classes(codes, labels), kind="stable")
    keys = labels.list_holdout_keys()
    rarest = labels.row_partition.find_least(keys, np.argsort(by_rarity)[codes])
    return by_rarity[rarest[keys]].astype(np.int32)


def _keep_lone_classes(labels: Labels, folds: np.ndarray) -> np.ndarray:
    """Move a class that only one fold has into a fold that is never held out, as no model would have seen it."""
    if labels.strata is None:
        return folds
    codes = labels.strata.astype(np.intp)
    n_folds_with = sum(_count_classes(codes[folds == fold], labels) > 0 for fold in range(_N_SEARCH_FOLDS))
    keys = labels.list_holdout_keys()
    lone_keys = labels.row_partition.list_distinct(keys[np.asarray(n_folds_with)[codes] == 1])
    return np.where(np.isin(keys, lone_keys), _N_SEARCH_FOLDS, folds)
