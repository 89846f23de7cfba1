"""Random binned tables at sizes just off those of a warp, a block, a chunk and a tile."""

import numpy as np
import pytest

from gpuboost.formulas.layouts.workspace import Rules
from tests.backends.stepping import NO_PENALTY, Task

_PENALTIES = Rules(reg_lambda=1.5, reg_alpha=0.2, max_delta_step=0.0, min_hessian=1.25, min_rows=1.0)
_STEP_LIMIT = NO_PENALTY._replace(reg_lambda=0.5, max_delta_step=0.3)
_COUNTED = NO_PENALTY._replace(min_rows=9.0)
_SMALL_PIECES = {
    "flush_rows": 100,
    "min_rows_per_histogram_block": 64,
    "histogram_threads": 128,
    "partition_threads": 32,
    "shard_rows": 90,
    "min_partial_rows": 1,
}
_FEW_BINS = [2, 3, 3, 2, 5, 17, 16, 256, 3, 129, 2, 4]  # neighbours that share bytes on the CPU


def random_task(n_rows, n_features, n_bins, *, n_classes=0, has_weights=False, **options):
    """Every other feature has missing values. `n_bins` is repeated over the features."""
    generator = np.random.default_rng([n_rows, n_features])
    n_bins = np.resize(n_bins, n_features).tolist()
    columns = np.array([generator.integers(feature % 2, count, n_rows) for feature, count in enumerate(n_bins)])
    columns[::2, generator.random(n_rows) < 0.1] = 0
    columns[:, -1] = np.array(n_bins) - 1
    signal = np.sin(4 * columns[0] / n_bins[0]) + columns[-1] / n_bins[-1] + generator.normal(size=n_rows) / 2
    task = Task(
        columns, n_bins, np.floor(2 * signal) % n_classes if n_classes else signal, n_classes=n_classes, **options
    )
    task.scores = generator.normal(size=(task.n_outputs, n_rows)) / 2
    task.weights = generator.uniform(0.05, 1.95, n_rows) if has_weights else None
    return task


_SHAPES = {
    "one row": (1, 1, 2, {}),
    "under a warp": (31, 3, 256, {}),
    "over a warp, two tiles": (33, 33, 2, {"n_classes": 2}),
    "wide bins": (255, 3, 700, {"rules": _STEP_LIMIT}),
    "wide bins, counted": (257, 3, [700, 5], {"rules": _COUNTED, "categorical": (1,), "settings": _SMALL_PIECES}),
    "over a chunk": (2049, 1, 256, {"has_weights": True, "rules": _PENALTIES}),
    "two full tiles": (257, 33, 256, {"max_depth": 2, "settings": {"n_candidates": 7}}),
    "counted, many flushes": (2049, 3, 256, {"has_weights": True, "rules": _COUNTED, "settings": _SMALL_PIECES}),
    "shared bytes": (257, 33, _FEW_BINS, {"n_classes": 2, "settings": _SMALL_PIECES}),
    "shared bytes, counted": (255, 12, _FEW_BINS, {"rules": _COUNTED, "categorical": (4, 6)}),
    "levels": (2049, 3, [256, 33, 7], {"categorical": (0, 1, 2), "rules": _PENALTIES}),
    "small nodes": (257, 3, [256, 40], {"categorical": (1,), "max_depth": 5, "settings": {"small_node_rows": 40}}),
    "five trees": (255, 3, 33, {"n_classes": 5, "has_weights": True, "settings": _SMALL_PIECES}),
}

each_task = pytest.mark.parametrize(
    "task",
    [
        pytest.param(random_task(*sizes, is_fine=is_fine, **options), id=f"{name}, {'fine' if is_fine else 'coarse'}")
        for name, (*sizes, options) in _SHAPES.items()
        for is_fine in (False, True)
    ],
)
