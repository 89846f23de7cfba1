"""Setting rows aside, to judge a model by rows that it has not seen. Rows of one holdout key stay together."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import sklearn

from gpuboost.data.hashed_rows import StratifiedHashes
from gpuboost.data.labels import Labels
from gpuboost.data.queries import check_whole_queries
from gpuboost.formulas.runtime.randomness import Purpose, key_for, random_for
from gpuboost.limits import check_limit

KEYWORDS = ("auto", "random", "last")  # the values of `validation_split` that name no column

_N_SEARCH_FOLDS = 5
FEW_CLASSES = 5  # each class needs a tree in every round, so a search of more saves time where it can
_ENOUGH_HELD_ROWS = 2000
_ROWS_A_QUERY_IS_WORTH = 4

Split = tuple[np.ndarray, np.ndarray]  # the rows to train on, and those to judge by


class Holdout(NamedTuple):
    """The parameters that say how a booster sets rows aside."""

    method: Any  # a keyword, the position of a time column, or a splitter. `choose_holdout` replaces "auto"
    fraction: float
    needs_two_classes: bool = False  # among the held-out rows, as AUC does
    counts_events: bool = False  # whether only the rows with an event tell much, as in survival
    times: np.ndarray | None = None  # each row's rank in the time column, or 0 if it has no time
    is_scattered: bool = False  # whether a search holds out times from all over the table, in place of the latest

    @property
    def record(self) -> str | int:
        """Return what a model keeps of the method: "random", "last", "splitter" or the time column's position."""
        return self.method if isinstance(self.method, str | int) else "splitter"


def split_for_stopping(labels: Labels, holdout: Holdout, seed: int) -> Split:
    if holdout.method == "random":
        return hold_out(labels, holdout.fraction, seed, least_of_a_class=int(holdout.needs_two_classes))
    return _split_as_told(labels, holdout)[-1]


def split_for_search(labels: Labels, holdout: Holdout, seed: int) -> list[Split]:
    """Return a search's splits. At random, that is one if it holds out enough rows, or else some of five folds."""
    if holdout.method != "random" and not holdout.is_scattered:
        return _prefer_two_classes(labels, holdout, _split_as_told(labels, holdout))
    # This is how many independent rows the table is worth. A query counts as several.
    worth = min(_count_units(labels) * (1 if labels.queries is None else _ROWS_A_QUERY_IS_WORTH), labels.n_all_rows)
    is_one_enough = worth * holdout.fraction >= _ENOUGH_HELD_ROWS
    # Otherwise only as many folds are run as together hold out twice as many rows.
    cost = worth * (labels.n_classes / 2 if labels.n_classes > FEW_CLASSES else 1)
    n_wanted = 1 if is_one_enough else math.ceil(2 * _ENOUGH_HELD_ROWS * _N_SEARCH_FOLDS / cost)
    if holdout.is_scattered:
        n_folds = max(round(1 / holdout.fraction), 2) if is_one_enough else _N_SEARCH_FOLDS
        return _split_scattered(labels, holdout, seed, n_folds, n_wanted)
    if is_one_enough:
        return [split_for_stopping(labels, holdout, seed)]
    folds = _keep_lone_classes(labels, deal_folds(labels, _N_SEARCH_FOLDS, seed))
    sizes = labels.row_partition.add_up(np.bincount(folds, minlength=_N_SEARCH_FOLDS + 1))
    usable = [fold for fold in range(_N_SEARCH_FOLDS) if 0 < sizes[fold] < labels.n_all_rows]
    return _prefer_two_classes(labels, holdout, split_by_folds(folds, usable))[:n_wanted]


def halve_training_rows(labels: Labels, splits: list[Split], seed: int) -> list[Split] | None:
    """Return the only split with half of each class's training rows held out too, or None if those are too few."""
    (kept, held), *others = splits
    if others or _count_units(own := labels.take(kept)) < _ENOUGH_HELD_ROWS:
        return None
    staying, leaving = hold_out(own, 0.5, seed + 1)
    return [(kept[staying], np.union1d(held, kept[leaving]))]


def can_judge_by_time(labels: Labels, holdout: Holdout) -> bool:
    """Whether the latest rows can judge a model that was trained on the others."""
    return _is_sound(labels, holdout, _drop_unseen_classes(labels, _split_latest(labels, holdout)))


def has_one_time(labels: Labels, holdout: Holdout) -> bool:
    """Whether the holdout goes by a time column in which no row is later than another."""
    return holdout.times is not None and np.count_nonzero(labels.row_partition.count_keys(holdout.times)) == 1


def split_forward(labels: Labels, holdout: Holdout, n_folds: int) -> list[Split]:
    """Return folds that each test one period, and train on all earlier rows. This is for a single process.

    The periods are those of scikit-learn's `TimeSeriesSplit`, moved back so that no time is cut in two. A period that
    cannot judge a model is left out. If none can, the only fold is the one that a fit would use.
    """
    latest = _split_as_told(labels, holdout)  # it refuses what a fit would refuse
    times = np.arange(1, labels.n_all_rows + 1) if holdout.times is None else holdout.times
    ordered = np.sort(times[times > 0])
    n_tested = max(len(ordered) // (n_folds + 1), 1)
    starts = np.unique(ordered[len(ordered) - n_tested :: -n_tested][:n_folds].clip(min=ordered[0] + 1))
    times = _move_to_group_starts(times, labels)
    splits = [_split_at(times, *period) for period in pairwise([*starts, ordered[-1] + 1])]
    are_counted = _mark_counted_rows(labels, holdout)
    splits = [
        split
        for split in (_drop_unseen_classes(labels, each) for each in splits)
        if all(are_counted[rows].any() for rows in split) and has_two_classes(labels, split[0])
    ]
    return _prefer_two_classes(labels, holdout, splits) or latest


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
    if holdout.times is not None:
        splits = [_hold_out_latest(labels, holdout)]
    elif holdout.method == "last":
        splits = [_hold_out_last(labels, holdout.fraction)]
    else:
        splits = list_splits(holdout.method, labels, "validation_split")
    splits = [_drop_unseen_classes(labels, split) for split in splits]
    if splits := [(kept, held) for kept, held in splits if any(labels.row_partition.gather(len(held)))]:
        return splits
    raise ValueError("validation_split holds out only classes that the other rows lack. Are the rows sorted by class?")


def _drop_unseen_classes(labels: Labels, split: Split) -> Split:
    """Drop the held-out rows whose class the others lack. A model would be judged by those rows alone."""
    if labels.strata is None:
        return split
    (kept, held), codes = split, labels.strata.astype(np.intp)
    return kept, held[_count_classes(codes[kept], labels)[codes[held]] > 0]


def _split_latest(labels: Labels, holdout: Holdout) -> Split:
    """Return the split that holds out the latest period, which is the fewest whole times with `fraction` of the rows.

    A row with no time counts as the earliest, so it is never held out. A group goes to the side of its earliest row.
    Either side may be empty.
    """
    assert holdout.times is not None
    counts = labels.row_partition.count_keys(holdout.times)
    n_before, n_wanted = np.append(0, np.cumsum(counts)), max(round(labels.n_all_rows * holdout.fraction), 1)
    earliest = int(np.argmax(counts > 0))
    start = max(int(np.searchsorted(n_before, n_before[-1] - n_wanted, "right")) - 1, earliest + 1)
    return _split_at(_move_to_group_starts(holdout.times, labels), start, len(counts))


def _split_scattered(labels: Labels, holdout: Holdout, seed: int, n_folds: int, n_wanted: int) -> list[Split]:
    """Deal the times into folds at random, and return the splits that hold out the first `n_wanted` of those.

    The rows of one time stay together, because they share its chance events, which no forecast can use. But the rows of
    the latest period are dealt one by one. Whatever is new in that period is then both trained on and judged.
    """
    assert holdout.times is not None
    partition, key = labels.row_partition, key_for(seed, Purpose.FOLDS)
    earlier, latest = _split_latest(labels, holdout)
    times = _move_to_group_starts(holdout.times, labels)[earlier]
    counts = partition.count_keys(times)
    distinct = np.flatnonzero(counts[1:]) + 1
    fold_of_time = np.full(len(counts), -1)  # a row with no time is never held out
    fold_of_time[distinct[np.argsort(random_for(key, distinct), kind="stable")]] = np.arange(len(distinct)) % n_folds
    folds = np.empty(len(labels.values), np.int64)
    folds[earlier] = fold_of_time[times]
    folds[latest] = random_for(key, labels.list_holdout_keys()[latest]) % n_folds
    splits = (_drop_unseen_classes(labels, each) for each in split_by_folds(folds, range(min(n_wanted, n_folds))))
    usable = [split for split in splits if partition.add_up(np.array(list(map(len, split)))).all()]
    return _prefer_two_classes(labels, holdout, usable or _split_as_told(labels, holdout))


def _split_at(times: np.ndarray, start: int, stop: int) -> Split:
    return np.flatnonzero(times < start), np.flatnonzero((times >= start) & (times < stop))


def _move_to_group_starts(times: np.ndarray, labels: Labels) -> np.ndarray:
    """Give each row the earliest time of its group, if there are groups."""
    if labels.groups is None:
        return times
    keys = labels.list_holdout_keys()
    return labels.row_partition.find_least(keys, times)[keys]


def _mark_counted_rows(labels: Labels, holdout: Holdout) -> np.ndarray:
    return np.isfinite(labels.values[:, 1]) if holdout.counts_events else np.ones(len(labels.values), bool)


def _is_sound(labels: Labels, holdout: Holdout, split: Split) -> bool:
    """Whether y varies on both sides of the split, and each has at least half of the rows that it is meant to have."""
    are_counted = _mark_counted_rows(labels, holdout)
    counts = np.array([np.count_nonzero(are_counted[rows]) for rows in (*split, slice(None))])
    n_kept, n_held, n_all = labels.row_partition.add_up(counts)
    is_ample = 2 * n_kept >= (1 - holdout.fraction) * n_all and 2 * n_held >= holdout.fraction * n_all
    return bool(is_ample) and all(has_two_classes(labels, rows) for rows in split)


def _hold_out_latest(labels: Labels, holdout: Holdout) -> Split:
    """Hold out the latest rows by a time column. Only a column that the user named can fail here."""
    split = _split_latest(labels, holdout)
    n_kept, n_held = labels.row_partition.add_up(np.array(list(map(len, split))))
    if labels.groups is not None and not (n_kept and n_held >= holdout.fraction * labels.n_all_rows / 10):
        raise ValueError(
            "A time column as validation_split needs some groups or queries to begin late, as each is held out whole. "
            "For a panel, leave groups out."
        )
    if not n_held:
        raise ValueError(
            "The column that validation_split names has only one time, so no rows are the latest. Give the rows of "
            "earlier times too."
        )
    return split


def _hold_out_last(labels: Labels, fraction: float) -> Split:
    """Hold out the last rows of the table. A group goes to the side of its first row."""
    places = labels.row_partition.number_rows(len(labels.values))
    first_held = labels.n_all_rows - max(round(labels.n_all_rows * fraction), 1)
    if labels.groups is not None:
        places = _move_to_group_starts(places, labels)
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
