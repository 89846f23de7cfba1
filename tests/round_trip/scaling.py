"""Settings under which a small table takes the paths of a large one, and a search for the rounds is soon over."""

from contextlib import contextmanager
from typing import NamedTuple

import pytest

from gpuboost.backends import tuning
from tests.models import shorten_searches
from tests.round_trip.draws import Draws

_MODEL_THRESHOLDS = {"min_coarse_rows": 0, "bin_sample_rows": 100, "min_refit_rows": 0}
_CPU_PATHS = {"min_node_byte_rows": 0, "walk_cost_factor": 1e12}


class Scaling(NamedTuple):
    thresholds: dict
    n_searched_rounds: int | None  # None leaves a search as it is

    @contextmanager
    def applied(self):
        with tuning.override(**self.thresholds), pytest.MonkeyPatch.context() as patches:
            if self.n_searched_rounds is not None:
                shorten_searches(patches, self.n_searched_rounds)
            yield


def draw_scaling(seed, options):
    draws = Draws(seed, "scaling")
    thresholds = {name: value for name, value in _MODEL_THRESHOLDS.items() if draws.chance(0.2)}
    is_whole = options.get("effort") != "thorough" and draws.chance(0.2)
    n_searched_rounds = None if is_whole else draws.pick(4, 12)
    thresholds |= {name: value for name, value in _CPU_PATHS.items() if draws.chance(0.4)}
    return Scaling(thresholds, n_searched_rounds)
