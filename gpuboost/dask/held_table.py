"""The partitions of a table that one worker holds. X is loaded a partition at a time, so Dask can spill the rest."""

import copy
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.protocol import Bins
from gpuboost.boosting.training_data import naming_place
from gpuboost.collective import Collective, RowPartition
from gpuboost.dask.partitions import ROW_ARGUMENTS
from gpuboost.dask.whole_queries import join_queries
from gpuboost.data.exposures import ExposureReader
from gpuboost.data.labels import Inputs, Labels, TargetReader, WeightedRows, read_classes, read_labels
from gpuboost.data.schema import Schema
from gpuboost.data.tables.batches import Batches, Result, bring_batch_to_host
from gpuboost.data.tables.names import read_header
from gpuboost.data.tables.placement import on_host
from gpuboost.data.tables.reading import count_rows
from gpuboost.data.targets import abridge_labels, join_labels, number_groups, read_given_weights, scale_weights


class HeldKeys(NamedTuple):
    keys: dict[int, Any]  # of Dask's results, by partition
    n_partitions: int  # on all workers


def _read_each(indices: Iterable[int], read: Callable[[int], Result]) -> dict[int, Result]:
    results = {}
    for index in indices:
        with naming_place(f"partition {index}"):
            results[index] = read(index)
    return results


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
                with naming_place(f"partition {index}"):
                    result = read(bring_batch_to_host(self._load(self._held.keys[index]).X), kept)
                yield result

    def move_rows(self, bins: Bins) -> Bins:
        bins = bins if self._move_bins is None else self._move_bins(bins)
        self._move_bins = None  # it holds two indices for each row
        return bins

    def read(
        self, read_target: TargetReader, classes: list[np.ndarray] | None, exposures: ExposureReader | None = None
    ) -> tuple[Batches, Labels]:
        """Read all but the values of X. Only rows of positive weight count, so a worker may be left with none."""
        parts, sizes = self._read_all_but_x()
        indices = np.fromiter(sizes, np.int64)
        row_partition = RowPartition.of_parts(self._collective, indices, list(sizes.values()), self._held.n_partitions)
        if row_partition.count(0) == 0:
            raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
        if exposures is not None:
            self._weigh(parts, sizes, row_partition)  # only rows of positive weight settle how an exposure is read
            parts = self._apply_exposures(parts, exposures)
        self._weigh(parts, sizes, row_partition)
        kept_rows = {index: kept for index, kept in self._kept_rows.items() if kept is None or len(kept)}

        def abridge_y(index: int) -> np.ndarray:
            return abridge_labels(on_host(parts[index].y), sizes[index], kept_rows[index])

        def read_part(index: int) -> Labels:
            part = parts[index]
            part = part if part.queries is None else part._replace(queries=(part.queries, None))
            return read_labels(part, sizes[index], read_target, classes, WeightedRows(kept_rows[index], None))

        if classes is None and read_target is read_classes:
            abridged = join_labels(self._gather(_read_each(kept_rows, abridge_y)).values())
            classes = read_classes(abridged, len(abridged), None, None).classes
        own = _read_each(kept_rows, read_part)
        queries = self._number_across({index: (parts[index].queries, each.queries) for index, each in own.items()})
        groups = self._number_across({index: (parts[index].groups, each.holdout_keys) for index, each in own.items()})
        labels = Labels(
            values=self._join({index: each.values for index, each in own.items()}),
            n_outputs=max(self._gather({index: each.n_outputs for index, each in own.items()}).values()),
            classes=classes,
            weights=self.weights,
            margins=self._join({index: each.margins for index, each in own.items() if each.margins is not None}),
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
            with naming_place(f"partition {index}"):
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
                parts[index], sizes[index] = copy.deepcopy(part._replace(X=None)), n_rows
        self.header = next(iter(self._gather(headers).values()), None)
        return parts, sizes

    def _apply_exposures(self, parts: dict[int, Inputs], exposures: ExposureReader) -> dict[int, Inputs]:
        """Return the parts with the margins and weights that follow from their exposures. This loads X again."""
        assert self.header is not None
        exposures.note_header(self.header)
        exposures.learn(self)

        def apply(index: int) -> Inputs:
            X = bring_batch_to_host(self._load(self._held.keys[index]).X)
            return exposures.apply(parts[index]._replace(X=X), is_whole=False)._replace(X=None)

        applied = _read_each(parts, apply)
        exposures.require_some(any(self._collective.gather(any(each.sample_weight.any() for each in applied.values()))))
        return applied

    def _weigh(self, parts: dict[int, Inputs], sizes: dict[int, int], row_partition: RowPartition) -> None:
        """Note each part's rows of positive weight, their scaled weights, and where those rows lie among all."""
        self._kept_rows, self.row_partition = dict.fromkeys(parts), row_partition
        if not any(row_partition.gather(any(part.sample_weight is not None for part in parts.values()))):
            return
        given = _read_each(parts, lambda index: read_given_weights(on_host(parts[index].sample_weight), sizes[index]))
        if (weights := scale_weights(np.concatenate([np.empty(0), *given.values()]), row_partition)) is not None:
            self._kept_rows = {index: None if each.all() else np.flatnonzero(each) for index, each in given.items()}
            self.row_partition = row_partition.take(np.flatnonzero(weights))
            weights = weights[weights > 0]
            self.weights = None if self.row_partition.extremes(weights) == (1, 1) else weights

    def _number_across(self, parts: dict[int, Any]) -> np.ndarray | None:
        """Number the groups or queries in the order in which they first appear among all workers' rows.

        Each entry of `parts` has the user's labels for a partition, and the numbers that they got within it.
        """
        examples = {}
        for index, (given, numbers) in parts.items():
            if given is not None:
                firsts, kept = np.unique(numbers, return_index=True)[1], self._kept_rows[index]
                examples[index] = np.asarray(on_host(given))[firsts if kept is None else kept[firsts]]
        if not (everyones := self._gather(examples)):
            return None
        joined = np.concatenate(list(everyones.values()))
        numbers = number_groups(joined, len(joined), None)
        starts = dict(zip(everyones, accumulate(map(len, everyones.values()), initial=0), strict=False))
        return np.concatenate([numbers[:0], *(numbers[starts[index] + parts[index][1]] for index in examples)])

    def _join(self, arrays: dict[int, np.ndarray]) -> Any:
        """Concatenate the arrays. A worker with none gets no rows of the others' shape, or None if none has any."""
        shapes = self._gather({index: each.shape[1:] for index, each in arrays.items()})
        return np.concatenate([np.empty((0, *shapes[min(shapes)])), *arrays.values()]) if shapes else None

    def _gather(self, own: dict[int, Result]) -> dict[int, Result]:
        """Return all workers' entries, in the order of their partitions."""
        return dict(sorted(ChainMap(*self._collective.gather(own)).items()))
