"""Growing trees one step at a time on either device, and looking at the memory in between."""

from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cuda.runtime.memory import download
from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Bins, Order, Problem, Step
from gpuboost.formulas.boosting.losses import LOGISTIC, SOFTMAX, SQUARED_ERROR
from gpuboost.formulas.layouts.workspace import Loss, Rules

NO_PENALTY = Rules(reg_lambda=0.0, reg_alpha=0.0, max_delta_step=0.0, min_hessian=0.0, min_rows=1.0)


def backend_for(device, n_threads=2):
    return open_backend("cuda:0" if device == "cuda" else "cpu", n_threads)


@dataclass
class Task:
    """A binned table and what to learn from it."""

    columns: np.ndarray  # [feature][row]
    n_bins: list[int]  # [feature], with the missing bin
    targets: np.ndarray
    is_fine: bool = True
    categorical: tuple[int, ...] = ()
    n_classes: int = 0
    weights: np.ndarray | None = None
    scores: np.ndarray | None = None  # [output][row]; by default the base scores
    base_score: float = 0.0  # of the first output; output i has i + 1 times as much
    gradient_factor: float = 1.0
    rules: Rules = NO_PENALTY
    max_depth: int = 3
    settings: dict = field(default_factory=dict)

    @property
    def n_rows(self):
        return len(self.targets)

    @property
    def n_outputs(self):
        return self.n_classes if self.n_classes > 2 else 1

    def bins(self):
        is_categorical = np.isin(np.arange(len(self.n_bins)), self.categorical)
        bins = Bins(None, self.n_rows, np.cumsum([0, *self.n_bins], dtype=np.int64), is_categorical)
        return bins._replace(columns=np.ascontiguousarray(self.columns, bins.dtype))

    def problem(self):
        code = {0: SQUARED_ERROR, 2: LOGISTIC}.get(self.n_classes, SOFTMAX)
        weights = np.empty(0, np.float32) if self.weights is None else self.weights.astype(np.float32)
        loss = Loss(code, self.gradient_factor, self.weights is not None, 0, self.targets.astype(np.float64), weights)
        base_scores = self.base_score * np.arange(1.0, self.n_outputs + 1)
        return Problem(loss, base_scores, self.rules, self.max_depth, self.rules.min_rows > 1, watches_outliers=True)


@contextmanager
def stepping(device, task):
    settings = {"min_coarse_rows": 2**31 if task.is_fine else 0, "min_cells_per_thread": 1} | task.settings
    with tuning.override(**settings), backend_for(device) as backend:
        yield (CudaStepper if device == "cuda" else CpuStepper)(backend, task)


class Stepper:
    def __init__(self, backend, task):
        self.backend, self.task = backend, task
        self.bins = backend.import_bins(task.bins())
        self.growth = backend.start_growth(self.bins, task.problem())
        self.work, self.scratch = self.growth.work, self.growth.scratch
        if task.scores is not None:
            self.write(self.work.scores, task.scores.ravel())

    def run(self, *steps):
        self.growth.run(steps)

    def start_trees(self, rounding_key=0, first_output=0):
        n_trees = min(self.growth.trees_per_batch, self.task.n_outputs - first_output)
        self.growth.set_order(Order(rounding_key, first_output, n_trees))
        self.run(Step.DERIVATIVES, Step.START_TREES)

    def search_levels(self):
        """Yields each level's node numbers once it has been searched. The last level is not partitioned."""
        for depth in range(self.task.max_depth):
            if depth:
                self.run(Step.PARTITION)
            self.run(Step.HISTOGRAMS, Step.SPLITS)
            yield self.level()

    def level(self):
        progress = self.read(self.work.progress, 1)[0]
        return range(progress["level_start"], progress["level_stop"])

    def trees(self):
        return self.growth.read_trees().trees.copy()

    def nodes(self):
        return self.growth.read_trees().nodes.copy()

    def scores(self):
        return self.read(self.work.scores, (self.task.n_outputs, self.task.n_rows))

    def derivatives(self):
        """[output][gradient, hessian][row]"""
        return self.read(self.work.derivatives, (self.task.n_outputs, self.task.n_rows, 2)).transpose(0, 2, 1)

    def leaf_of_row(self):
        return self.read(self.work.leaf_of_row, (len(self.trees()), self.task.n_rows))

    def histograms(self, slot):
        """[feature][lane][bin]"""
        n_channels, offsets = self.work.sizes.n_channels, self.bins.bin_offsets
        sums = self.read(self.scratch.pool, (slot + 1, n_channels * offsets[-1]))[slot]
        return [part.reshape(n_channels, -1) for part in np.split(sums, n_channels * offsets[1:-1])]


class CpuStepper(Stepper):
    def read(self, array, shape):
        return array[: np.prod(shape)].reshape(shape).copy()

    def write(self, array, values):
        array[:] = np.reshape(values, array.shape)

    def entries(self, node):
        ranges = self.scratch.ranges.reshape(self.scratch.n_shards, -1, 2)[:, node]
        entries = self.work.entries.reshape(-1, self.task.n_rows)[self.nodes()["tree"][node]]
        return np.concatenate([entries[start:stop] for start, stop in ranges])

    def histograms(self, slot):
        scratch, n_channels, n_bins = self.scratch, self.work.sizes.n_channels, np.diff(self.bins.bin_offsets)
        tiles, found = scratch.tiles, []
        for tile, most_bins in enumerate(tiles.side_by_side_bins):
            sums = scratch.pool[slot * scratch.slot_sums + scratch.tile_starts[tile] :]
            first, stop = tiles.byte_features[[tile * tiles.width, min((tile + 1) * tiles.width, tiles.n_bytes)]]
            if most_bins:
                lanes = sums[: most_bins * 8].reshape(most_bins, 2, 4).T
                found += [lane[:, :count] for lane, count in zip(lanes, n_bins[first:stop], strict=True)]
            else:
                parts = np.split(sums, n_channels * np.cumsum(n_bins[first:stop]))[:-1]
                found += [part.reshape(n_channels, -1) for part in parts]
        return [np.diff(running_totals, prepend=0) for running_totals in found]


class CudaStepper(Stepper):
    def read(self, pointer, shape):
        return download(self.backend._driver, pointer, shape)

    def write(self, pointer, values):
        self.backend._driver.upload(pointer.address, values)

    def entries(self, node):
        start = int(self.read(self.scratch.starts.advanced(node), 1)[0])
        return self.read(self.work.entries.advanced(start), int(self.nodes()["n_rows"][node]))
