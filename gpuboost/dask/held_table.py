"""The partitions of a table that one worker holds. X is loaded a partition at a time, so Dask can spill the rest."""

import copy
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.protocol import Bins
from gpuboost.boosting.training_data import naming_place
from gpuboost.collective import Collective, RowPartition
from gpuboost.dask.partitions import ROW_ARGUMENTS
from gpuboost.dask.whole_queries import join_queries
from gpuboost.data.labels import Inputs, Labels, TargetReader, WeightedRows, read_labels
from gpuboost.data.schema import Schema
from gpuboost.data.tables.batches import Batches, Result, bring_batch_to_host
from gpuboost.data.tables.names import read_header
from gpuboost.data.tables.placement import on_host
from gpuboost.data.tables.reading import count_rows
from gpuboost.data.targets import check_class_count, number_groups, read_given_weights, scale_weights


class HeldKeys(NamedTuple):
    keys: dict[int, Any]  # of Dask's results, by partition
    n_partitions: int  # on all workers


def _naming_partition(index: int) -> AbstractContextManager[None]:
    return naming_place(f"partition {index}")


class HeldTable(Batches):
    """A RowSource, and after `read` also its own Batches. An error names its partition, and counts rows within it."""

    def __init__(self, held: HeldKeys, load: Callable[[Any], Inputs], collective: Collective) -> None:
        self._held = held
        self._load = load
        self._collective = collective
        self._kept_rows: dict[int, np.ndarray | None] = {}  # of each partition that has rows
        self._move_bins: Callable[[Bins], Bins] | None = None

    def map(self, read: Callable[[Any, np.ndarray | None], Result], skips_weightless: bool = True) -> Iterator[Result]:
        for index, kept in self._kept_rows.items():
            if kept is None or len(kept) or not skips_weightless:
                with _naming_partition(index):
                    result = read(bring_batch_to_host(self._load(self._held.keys[index]).X), kept)
                yield result

    def move_rows(self, bins: Bins) -> Bins:
        bins = bins if self._move_bins is None else self._move_bins(bins)
        self._move_bins = None  # it holds two indices for each row
        return bins

    def read(self, read_target: TargetReader, classes: list[np.ndarray] | None) -> tuple[Batches, Labels]:
        """Read all but the values of X. Only rows of positive weight count, so a worker may be left with none."""
        parts, sizes = self._read_all_but_x()
        row_partition = RowPartition.of_parts(self._collective, sizes, self._held.n_partitions)
        if row_partition.count(0) == 0:
            raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
        self._kept_rows, self.weights, self.row_partition = self._weigh(parts, sizes, row_partition)
        kept_rows = {index: kept for index, kept in self._kept_rows.items() if kept is None or len(kept)}

        def read_part(index: int, known: list[np.ndarray] | None) -> Labels:
            with _naming_partition(index):
                return read_labels(parts[index], sizes[index], read_target, known, WeightedRows(kept_rows[index], None))

        own = {index: read_part(index, classes) for index in kept_rows}
        found = self._collective.gather([each.classes[0] for each in own.values() if each.classes and not classes])
        if any(found):
            classes = [np.unique(np.concatenate([each for lists in found for each in lists]))]
            check_class_count(len(classes[0]))
            if not all(np.array_equal(each.classes or [], classes) for each in own.values()):
                own = {index: read_part(index, classes) for index in kept_rows}
        queries = self._number_across(
            {index: (parts[index].queries, each.queries) for index, each in own.items()}, kept_rows
        )
        groups = self._number_across(
            {index: (parts[index].groups, each.holdout_keys) for index, each in own.items()}, kept_rows
        )
        labels = Labels(
            values=self._join([each.values for each in own.values()]),
            n_outputs=max(self._collective.gather(max((each.n_outputs for each in own.values()), default=1))),
            classes=classes,
            weights=self.weights,
            margins=self._join([each.margins for each in own.values() if each.margins is not None]),
            row_partition=self.row_partition,
            groups=queries if groups is None else groups,
            holdout_keys=queries if groups is None else groups,
            queries=queries,
        )
        self.n_rows = len(labels.values)
        if queries is not None:
            labels, self._move_bins = join_queries(labels, self._collective)
        return self, labels

    def _read_all_but_x(self) -> tuple[dict[int, Inputs], dict[int, int]]:
        """Return the inputs and the number of rows of each partition that has rows. Also find the table's header."""
        parts, sizes, headers = {}, {}, dict[int, Schema]()
        for index, key in sorted(self._held.keys.items()):
            with _naming_partition(index):
                part = self._load(key)
                X = bring_batch_to_host(part.X)
                n_rows = 0 if X is None else count_rows(X)
                for name, given in zip(ROW_ARGUMENTS, part[1:], strict=True):
                    if given is not None and len(given) != n_rows:
                        raise ValueError(f"X has {n_rows:,} rows, but {name} has {len(given):,}. Partition them alike.")
                if n_rows and not headers:
                    headers[index] = read_header(X)
            if n_rows:
                # A column of a frame may be a view that keeps the whole of it in memory.
                part = copy.deepcopy(part._replace(X=None))
                parts[index] = part._replace(queries=None if part.queries is None else (part.queries, None))
                sizes[index] = n_rows
        everyones = ChainMap(*self._collective.gather(headers))
        self.header = everyones.get(min(everyones, default=0))
        return parts, sizes

    def _weigh(
        self, parts: dict[int, Inputs], sizes: dict[int, int], row_partition: RowPartition
    ) -> tuple[dict[int, np.ndarray | None], np.ndarray | None, RowPartition]:
        """Return each part's rows of positive weight, their scaled weights, and where those rows lie among all."""
        given = {}
        for index, part in parts.items():
            if part.sample_weight is not None:
                with _naming_partition(index):
                    given[index] = read_given_weights(on_host(part.sample_weight), sizes[index])
        has_weights = any(row_partition.gather(bool(given)))
        weights = scale_weights(np.concatenate([np.empty(0), *given.values()]), row_partition) if has_weights else None
        if weights is None:
            return dict.fromkeys(parts), None, row_partition
        row_partition = row_partition.take(np.flatnonzero(weights))
        weights = weights[weights > 0]
        kept = {index: None if each.all() else np.flatnonzero(each) for index, each in given.items()}
        return kept, None if row_partition.extremes(weights) == (1, 1) else weights, row_partition

    def _number_across(self, parts: dict[int, Any], kept_rows: dict[int, np.ndarray | None]) -> np.ndarray | None:
        """Number the groups or queries in the order in which they first appear among all workers' rows.

        Each entry of `parts` has the user's labels for a partition, and the numbers that they got within it.
        """
        examples = {}
        for index, (given, numbers) in parts.items():
            if given is not None:
                firsts, kept = np.unique(numbers, return_index=True)[1], kept_rows[index]
                labels = np.asarray(on_host(given[0] if isinstance(given, tuple) else given))
                examples[index] = labels[firsts if kept is None else kept[firsts]]
        everyones = dict(sorted(pair for each in self._collective.gather(examples) for pair in each.items()))
        if not everyones:
            return None
        joined = np.concatenate(list(everyones.values()))
        numbers = number_groups(joined, len(joined), None)
        starts = dict(zip(everyones, accumulate(map(len, everyones.values()), initial=0), strict=False))
        return np.concatenate([numbers[:0], *(numbers[starts[index] + parts[index][1]] for index in examples)])

    def _join(self, arrays: list[Any]) -> Any:
        """Concatenate the arrays. A worker with none gets no rows of the others' shape, or None if none has any."""
        shapes = {shape for shapes in self._collective.gather([each.shape[1:] for each in arrays]) for shape in shapes}
        return np.concatenate([np.empty((0, *shapes.pop())), *arrays]) if shapes else None
