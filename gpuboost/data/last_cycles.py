"""Finding where the last cycle of each calendar part begins among its date's bins. See `formulas/cycles.py`."""

import numpy as np

from gpuboost.backends.protocol import FeatureCuts
from gpuboost.data.schema import Schema
from gpuboost.formulas.layouts.records import MISSING_BIN, NONE
from gpuboost.formulas.layouts.workspace import LastCycles

_HOUR, _DAY = 3600, 86_400
# A cycle and one more value, in seconds. As in a whole table, a part needs two values that come round again.
_SPANS = {"hour": _DAY + _HOUR, "weekday": (7 + 1) * _DAY, "day": (31 + 1) * _DAY, "month": (366 + 31) * _DAY}


def find_last_cycles(schema: Schema, cuts: list[FeatureCuts]) -> LastCycles:
    parts = {schema.n_columns + place: each for place, each in enumerate(schema.derived) if each.kind in _SPANS}
    if not parts:
        return LastCycles()
    dates, first_bins = np.full(len(cuts), NONE, np.int32), np.zeros(len(cuts), np.int32)
    for feature, part in parts.items():
        if len(times := cuts[part.sources[0]].top_values):
            dates[feature] = part.sources[0]
            first_bins[feature] = MISSING_BIN + 1 + np.searchsorted(times, times[-1] - _SPANS[part.kind])
    return LastCycles(True, dates, first_bins)
