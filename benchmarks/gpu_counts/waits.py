"""How often the host waits for the device. It depends on the shape of the trees, so the tables can be short."""

from typing import Any
from unittest import mock

from benchmarks.gpu_counts.cases import CASES
from gpuboost import GradientBoostingRegressor
from gpuboost.boosting.boosters.trees import TreeBooster
from tests.emulator import emulated_gpu

_SHORT = CASES["tall"]._replace(n_rows=200, n_features=4)
_SEARCHED = CASES["default"]._replace(n_rows=20_000, n_features=2)  # the fewest rows that need only one fold


def _count_waits(model: Any, *table: Any) -> int:
    with emulated_gpu() as gpu:
        model.set_params(device="cuda", random_state=0, verbose=0).fit(*table)
    return gpu.counters.waits


def count_round_waits(**parameters: Any) -> float:
    """Over 32 more rounds."""
    models = (GradientBoostingRegressor(n_estimators=n, **_SHORT.parameters, **parameters) for n in (1, 33))
    shorter, longer = (_count_waits(model, *_SHORT.make_table()) for model in models)
    return (longer - shorter) / 32


def count_default_waits() -> float:
    """All of a default fit's, over its rounds in the search and after it."""
    with mock.patch.object(TreeBooster, "queue_round", autospec=True, side_effect=TreeBooster.queue_round) as queue:
        return _count_waits(GradientBoostingRegressor(), *_SEARCHED.make_table()) / queue.call_count
