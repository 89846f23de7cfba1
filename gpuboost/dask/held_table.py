"""The partitions of a table that one worker holds. Only one's X is in hand at a time, so Dask can spill the rest."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from gpuboost.collective import Collective, RowPartition
from gpuboost.dask.partitions import ROW_ARGUMENTS
from gpuboost.data.binning.batches import Batches
from gpuboost.data.dataset import read_batch
from gpuboost.data.labels import Inputs, Labels, WeightedRows, read_labels
from gpuboost.data.tables.placement import on_host
from gpuboost.data.tables.reading import count_rows
from gpuboost.data.targets import check_class_count, number_groups, read_given_weights, scale_weights
from gpuboost.objectives.base import Task


class HeldKeys(NamedTuple):
    keys: dict[int, Any]  # of Dask's results, by partition
    n_partitions: int  # on all workers


class HeldTable:
    def __init__(self, held: HeldKeys, load: Callable[[Any], Inputs], collective: Collective) -> None:
        self._held = held
        self._load = load
        self._collective = collective
        self.current: int | None = None  # the partition that is being read

    @contextmanager
    def naming_partitions(self) -> Iterator[None]:
        """An error's rows count within its partition."""
        try:
            yield
        except (TypeError, ValueError) as error:
            if self.current is None:
                raise
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"In partition {self.current}: {error}") from None

    def _visit(self, partitions: Iterable[int]) -> Iterator[int]:
        for self.current in sorted(partitions):
            yield self.current
        self.current = None

    def read(self, task: Task, classes: list[np.ndarray] | None) -> tuple[Batches, Labels]:
        """A partition counts only with its rows of positive weight, and a worker may be left with none."""
        parts, sizes = self._read_all_but_x()
        row_partition = RowPartition.of_parts(self._collective, sizes, self._held.n_partitions)
        if row_partition.count(0) == 0:
            raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
        kept_rows, weights, row_partition = self._weigh(parts, sizes, row_partition)

        def read_parts(known: list[np.ndarray] | None) -> dict[int, Labels]:
            return {
                index: read_labels(
                    parts[index], sizes[index], task.read_target, known, WeightedRows(kept_rows[index], None)
                )
                for index in self._visit(kept_rows)
            }

        own = read_parts(classes)
        if task.has_classes and classes is None:
            found = self._collective.gather([each.classes[0] for each in own.values() if each.classes])
            classes = [np.unique(np.concatenate([each for lists in found for each in lists]))]
            check_class_count(len(classes[0]))
            if not all(np.array_equal(each.classes or [], classes) for each in own.values()):
                own = read_parts(classes)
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
            weights=weights,
            margins=self._join([each.margins for each in own.values() if each.margins is not None]),
            row_partition=row_partition,
            groups=queries if groups is None else groups,
            holdout_keys=queries if groups is None else groups,
            queries=queries,
        )

        def read_batches() -> Iterator[tuple[Any, np.ndarray | None]]:
            for index in self._visit(kept_rows):
                yield read_batch(self._load(self._held.keys[index]).X), kept_rows[index]

        return Batches(read_batches, len(labels.values), row_partition), labels

    def _read_all_but_x(self) -> tuple[dict[int, Inputs], dict[int, int]]:
        """Of the partitions that have rows, with their numbers."""
        parts, sizes = {}, {}
        for index in self._visit(self._held.keys):
            part = self._load(self._held.keys[index])
            X = read_batch(part.X)
            n_rows = 0 if X is None else count_rows(X)
            for name, given in zip(ROW_ARGUMENTS, part[1:], strict=True):
                if given is not None and len(given) != n_rows:
                    raise ValueError(f"X has {n_rows:,} rows, but {name} has {len(given):,}. Partition them alike.")
            if n_rows:
                # A column of a frame may be a view that keeps the whole of it in memory.
                part = copy.deepcopy(part._replace(X=None))
                parts[index] = part._replace(queries=None if part.queries is None else (part.queries, None))
                sizes[index] = n_rows
        return parts, sizes

    def _weigh(
        self, parts: dict[int, Inputs], sizes: dict[int, int], row_partition: RowPartition
    ) -> tuple[dict[int, np.ndarray | None], np.ndarray | None, RowPartition]:
        """Each part's rows of positive weight, their weights as scaled over all, and where they lie among all."""
        given = {
            index: read_given_weights(on_host(parts[index].sample_weight), sizes[index])
            for index in self._visit(parts)
            if parts[index].sample_weight is not None
        }
        has_weights = any(row_partition.gather(bool(given)))
        weights = scale_weights(np.concatenate([np.empty(0), *given.values()]), row_partition) if has_weights else None
        if weights is None:
            return dict.fromkeys(parts), None, row_partition
        row_partition = row_partition.take(np.flatnonzero(weights))
        weights = weights[weights > 0]
        kept = {index: None if each.all() else np.flatnonzero(each) for index, each in given.items() if each.any()}
        return kept, None if row_partition.extremes(weights) == (1, 1) else weights, row_partition

    def _number_across(self, parts: dict[int, Any], kept_rows: dict[int, np.ndarray | None]) -> np.ndarray | None:
        """Groups or queries, as they first appear among all rows. A part has the user's labels and its own numbers."""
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
        """With the columns that the other workers have, even if this one has no rows. None if no worker has any."""
        shapes = {shape for shapes in self._collective.gather([each.shape[1:] for each in arrays]) for shape in shapes}
        return np.concatenate([np.empty((0, *shapes.pop())), *arrays]) if shapes else None
