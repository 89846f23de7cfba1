"""The range of every parameter, in one table."""

import math
import sys
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple, cast

import numpy as np

from gpuboost.backends.choice import check_device_name
from gpuboost.data.binning import MAX_BIN
from gpuboost.limits import MAX_ROWS


class Range(NamedTuple):
    kind: type
    least: float = -math.inf
    most: float = math.inf
    excluded: float | None = None
    allows_none: bool = False
    words: tuple[str, ...] = ()
    allows_share: bool = False  # a float above 0 and up to 1, in place of a count

    def contains(self, value: Any) -> bool:
        if value is None:
            return self.allows_none
        if isinstance(value, str):
            return value in self.words
        if self.allows_share and isinstance(value, float | np.floating):
            return bool(0 < value <= 1)
        if not isinstance(value, self.kind) or isinstance(value, bool):
            return False
        number = int(value) if isinstance(value, Integral) else float(cast(Real, value))
        return self.least <= number <= self.most and abs(number) <= sys.float_info.max and number != self.excluded

    def describe(self) -> str:
        words = "an integer" if self.kind is Integral else "a finite number"
        if self.most < math.inf:
            words += f" from {self.least:,} to {self.most:,}"
            words += "" if self.excluded is None else f" other than {self.excluded}"
        elif self.least > -math.inf:
            words += f" above {self.least}" if self.least == self.excluded else f" of at least {self.least}"
        elif self.excluded is not None:
            words += f" other than {self.excluded}"
        words += ", or a share above 0.0 and up to 1.0" if self.allows_share else ""
        words += "".join(f', or "{word}"' for word in self.words)
        return words + (", or None" if self.allows_none else "")


_RANGES = {
    "n_estimators": Range(Integral, 1, words=("auto",)),
    "learning_rate": Range(Real, 0, excluded=0, words=("auto",)),
    "max_depth": Range(Integral, 0, MAX_ROWS, allows_none=True, words=("auto",)),
    "max_bin": Range(Integral, 2, MAX_BIN),
    "min_child_weight": Range(Real, 0),
    "min_samples_leaf": Range(Integral, 1, MAX_ROWS, words=("auto",)),
    "reg_lambda": Range(Real, 0),
    "reg_alpha": Range(Real, 0),
    "gamma": Range(Real, 0),
    "max_delta_step": Range(Real, 0, allows_none=True),
    "max_leaves": Range(Integral, 0, MAX_ROWS, excluded=1, allows_none=True),
    "subsample": Range(Real, 0, 1, excluded=0, words=("auto",)),
    "colsample_bytree": Range(Real, 0, 1, excluded=0),
    "colsample_bylevel": Range(Real, 0, 1, excluded=0),
    "colsample_bynode": Range(Real, 0, 1, excluded=0, words=("auto",)),
    "tweedie_variance_power": Range(Real, 1, 2, allows_none=True),
    "huber_slope": Range(Real, 0, excluded=0, allows_none=True),
    "top_rate": Range(Real, 0, 1, excluded=0, allows_none=True),
    "other_rate": Range(Real, 0, 1, excluded=0, allows_none=True),
    "rate_drop": Range(Real, 0, 1, allows_none=True),
    "skip_drop": Range(Real, 0, 1, allows_none=True),
    "early_stopping_rounds": Range(Integral, 1, allows_none=True),
    "validation_fraction": Range(Real, 0, 1, excluded=0),
    "n_jobs": Range(Integral, excluded=0, allows_none=True),
    "random_state": Range(Integral, 0, 2**63 - 1, allows_none=True),
    "verbose": Range(Integral, 0),
}
_CHOICES: dict[str, tuple[str | None, ...]] = {
    "grow_policy": ("depthwise", "lossguide"),
    "booster": ("gbtree", "dart", "gblinear"),
    "multi_strategy": ("one_output_per_tree", "multi_output_tree", None),
    "normalize_type": ("tree", "forest", None),
    "sample_type": ("uniform", "weighted", None),
}
_OTHER_FORMS: dict[str, tuple[type, ...]] = {"verbose": (bool, np.bool_), "random_state": (np.random.RandomState,)}


def check_parameters(parameters: Mapping[str, Any]) -> None:
    """Those that are not here, such as `base_score` and `objective`, are checked against the data."""
    check_device_name(parameters["device"])
    check_choices(parameters, _CHOICES)
    if not isinstance(parameters.get("one_drop"), bool | np.bool_ | None):
        raise ValueError(f"one_drop must be True, False or None, not {parameters['one_drop']!r}.")
    for name in ("warm_start", "bootstrap", "resample", "target_statistics"):
        if not isinstance(parameters.get(name, False), bool | np.bool_):
            raise ValueError(f"{name} must be True or False, not {parameters[name]!r}.")
    callbacks = parameters.get("callbacks")
    if callbacks is not None and not (isinstance(callbacks, list | tuple) and all(map(callable, callbacks))):
        raise ValueError(f"callbacks must be a list of functions, or None, not {callbacks!r}.")
    if isinstance(fraction := parameters.get("validation_fraction"), Real) and fraction == 1:
        raise ValueError("validation_fraction must be below 1, to leave rows to train on.")
    check_ranges(parameters, _RANGES)
    if "sampling_method" in parameters:
        read_gradient_rates(parameters)


def check_choices(parameters: Mapping[str, Any], table: Mapping[str, tuple[str | None, ...]]) -> None:
    for name, choices in table.items():
        if name in parameters and not (isinstance(parameters[name], str | None) and parameters[name] in choices):
            *others, last = ("None" if choice is None else f'"{choice}"' for choice in choices)
            listing = f"{', '.join(others)} or {last}" if others else last
            raise ValueError(f"{name} must be {listing}, not {parameters[name]!r}.")


def check_ranges(parameters: Mapping[str, Any], table: Mapping[str, Range]) -> None:
    for name, allowed in table.items():
        if name not in parameters or isinstance(parameters[name], _OTHER_FORMS.get(name, ())):
            continue
        if not allowed.contains(parameters[name]):
            raise ValueError(f"{name} must be {allowed.describe()}, not {parameters[name]!r}.")


def read_gradient_rates(parameters: Mapping[str, Any]) -> tuple[float, float] | None:
    """`top_rate` and `other_rate`, or None if rows are sampled uniformly."""
    method, top_rate, other_rate = (parameters[name] for name in ("sampling_method", "top_rate", "other_rate"))
    if method not in ("uniform", "goss"):
        raise ValueError(f'sampling_method must be "uniform" or "goss", not {method!r}.')
    if method == "uniform":
        if top_rate is not None or other_rate is not None:
            raise ValueError('top_rate and other_rate need sampling_method="goss".')
        return None
    if parameters["subsample"] not in (1, "auto"):
        raise ValueError('subsample must be 1 with sampling_method="goss", which takes top_rate and other_rate.')
    rates = float(top_rate or 0.2), float(other_rate or 0.1)
    if sum(rates) > 1 or rates[0] == 1:
        raise ValueError(f"top_rate and other_rate must add up to at most 1, but are {rates[0]} and {rates[1]}.")
    return rates
