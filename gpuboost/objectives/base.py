"""What is being minimised: each objective's targets, starting scores and link."""

import math
import sys
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.opening import open_backend
from gpuboost.collective import ALONE, RowPartition
from gpuboost.data.sums import fixed_point, mean
from gpuboost.formulas.floats import log
from gpuboost.formulas.losses import GIVEN, HUBER, LOGISTIC, QUANTILE, SOFTMAX, SQUARED_ERROR, TWEEDIE
from gpuboost.objectives.leaf_refits import huber_centre, quantile

_MAX_TARGET = 1e300  # differences and sums of leaves must stay finite
_MAX_LOG_LINK_TARGET = 1e30  # derivatives are float32, and have the target's scale
_MIN_SHARE = 2.0**-60  # of a class that has no weight; and the mean of counts that are all zero

# Newton's step on a log link overshoots badly when a leaf's mean is far off. This is about a factor of 2.
_LOG_LINK_STEP_LIMIT = 0.7

_XGBOOST_NAMES = {
    "reg:squarederror": "squared_error",
    "reg:absoluteerror": "absolute_error",
    "reg:quantileerror": "quantile",
    "count:poisson": "poisson",
    "reg:gamma": "gamma",
    "reg:tweedie": "tweedie",
    "binary:logistic": "logistic",
    "multi:softprob": "softmax",
    "multi:softmax": "softmax",
}
_REGRESSION_NAMES = ("squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie")
_CLASSIFICATION_NAMES = ("log_loss", "logistic", "softmax")


class LossOptions(NamedTuple):
    """The estimator's parameters that belong to one objective each, and are named after it."""

    tweedie_variance_power: Any
    quantile_alpha: Any
    huber_slope: Any


class Target(NamedTuple):
    """Of the rows that take part."""

    values: np.ndarray  # float64, [row] or [row][output]; for classes, their positions
    weights: np.ndarray | None
    margins: np.ndarray | None  # [row][output], added to the scores
    row_partition: RowPartition = ALONE

    @property
    def n_all_rows(self) -> int:
        return self.row_partition.count(len(self.values))

    @property
    def top_weight(self) -> float:
        return 1.0 if self.weights is None else self.row_partition.extremes(self.weights)[1]

    def mean_of(self, values: np.ndarray) -> float:
        return mean(values, self.weights, self.row_partition)

    @property
    def by_output(self) -> np.ndarray:
        """The values as backends take them: [row] or [output][row]."""
        return np.ascontiguousarray(self.values.T)

    def split_outputs(self) -> list["Target"]:
        """One for each column of a table of values."""
        check_margin_width(self.margins, self.values.shape[1])
        return [
            Target(
                values, self.weights, None if self.margins is None else self.margins[:, [output]], self.row_partition
            )
            for output, values in enumerate(self.by_output)
        ]

    def take(self, rows: np.ndarray) -> "Target":
        weights, margins = (None if each is None else each[rows] for each in (self.weights, self.margins))
        return Target(self.values[rows], weights, margins, self.row_partition.take(rows))

    def start_scores(self, base_scores: np.ndarray) -> np.ndarray:
        """As [output][row]."""
        if self.margins is None:
            return np.repeat(base_scores[:, None], len(self.values), axis=1)
        return np.ascontiguousarray((base_scores + self.margins).T)


class Objective(NamedTuple):
    name: str
    code: int
    base_scores: np.ndarray  # [output]
    n_classes: int = 0  # 0 for regression
    residual_size: float = 1.0  # the largest at the start, where there is no link
    parameters: tuple[float, ...] = ()  # for each output: a Tweedie power, a quantile's level or Huber's slope
    step_limit: float = 0.0  # unless `max_delta_step` gives one
    function: Callable[[Any, Any], tuple[Any, Any]] | None = None
    is_multi_output: bool = False  # each output has a target of its own

    @property
    def has_several_quantiles(self) -> bool:
        return self.code == QUANTILE and len(self.parameters) > 1 and not self.is_multi_output

    @property
    def has_log_link(self) -> bool:
        return self.code == TWEEDIE

    @property
    def gradient_size(self) -> float:
        """Roughly the largest gradient of a row of weight 1."""
        if self.code == HUBER:
            return min(self.residual_size, self.parameters[0])
        return self.residual_size if self.code == SQUARED_ERROR else 1.0

    @property
    def huber_reach(self) -> float | None:
        """Huber's slope, but no wider than can matter: sums are kept in fractions of it."""
        return min(self.parameters[0], 2.0**10 * (self.residual_size or 1.0)) if self.code == HUBER else None

    def check_targets(self, values: np.ndarray, argument: str) -> None:
        least, greatest = ALONE.extremes(values)
        limit = _MAX_LOG_LINK_TARGET if self.has_log_link else _MAX_TARGET
        if max(-least, greatest) > limit:
            raise ValueError(f"{argument} must lie within ±{limit:g}, but reaches {max(least, greatest, key=abs):g}.")
        if self.has_log_link and (least < 0 or (least == 0 and self.parameters[0] == 2)):
            needed = "positive" if self.parameters[0] == 2 else "zero or more"
            raise ValueError(f"For objective={self.name!r}, {argument} must be {needed}, but holds {least:g}.")


def regression_objective(objective: Any, options: LossOptions, target: Target, base_score: Any) -> Objective:
    if target.values.ndim > 1:
        return _multi_output_objective(objective, options, target, base_score)
    name = _name_of(objective, _REGRESSION_NAMES, options)
    if name == "custom":
        base = 0.0 if base_score is None else _given_value(base_score)
        return Objective(name, GIVEN, np.array([base]), function=objective)
    if name not in ("poisson", "gamma", "tweedie"):
        return _without_link(name, options, target, base_score)
    power = options.tweedie_variance_power
    power = {"poisson": 1.0, "gamma": 2.0}.get(name, 1.5 if power is None else float(power))
    result = Objective(name, TWEEDIE, np.empty(1), parameters=(power,), step_limit=_LOG_LINK_STEP_LIMIT)
    result.check_targets(target.values, "y")
    if target.margins is not None and (size := np.abs(target.margins).max(initial=0)) > math.log(_MAX_LOG_LINK_TARGET):
        raise ValueError(
            f"For objective={name!r}, base_margin is the log of an exposure, but its size reaches {size:g}."
        )
    if base_score is None:
        base = (
            max(_best_rate(target, power), sys.float_info.min)
            if any(target.row_partition.gather(target.values.any()))
            else _MIN_SHARE
        )
    elif (base := _given_value(base_score)) < 1 / _MAX_LOG_LINK_TARGET:
        raise ValueError(f"For objective={name!r}, base_score must be positive, not {base_score!r}.")
    return result._replace(base_scores=np.array([log(base)]))


def _multi_output_objective(objective: Any, options: LossOptions, target: Target, base_score: Any) -> Objective:
    targets = target.split_outputs()
    bases = list(base_score) if np.ndim(base_score) else [base_score] * len(targets)
    if len(bases) != len(targets):
        raise ValueError(f"base_score has {len(bases)} entries, but y has {len(targets)} columns.")
    parts = [regression_objective(objective, options, *pair) for pair in zip(targets, bases, strict=True)]
    if parts[0].has_several_quantiles:
        raise ValueError(f"quantile_alpha must be a single level when y has {len(targets)} columns.")
    return parts[0]._replace(
        base_scores=np.concatenate([part.base_scores for part in parts]),
        residual_size=max(part.residual_size for part in parts),
        parameters=parts[0].parameters * len(parts),
        is_multi_output=True,
    )


def classification_objective(
    objective: Any, options: LossOptions, target: Target, n_classes: int, base_score: Any
) -> Objective:
    """Two classes have one score, the log odds of the second, unless softmax is named. Others have a score each."""
    name = _name_of(objective, _CLASSIFICATION_NAMES, options)
    if name == "logistic" and n_classes > 2:
        raise ValueError(f"objective={objective!r} is for two classes, but y has {n_classes}.")
    if base_score is not None:
        logs = [log(max(share, _MIN_SHARE)) for share in _given_shares(base_score, n_classes)]
    elif name == "custom" or target.margins is not None:
        logs = [0.0] * n_classes
    else:
        logs = [log(max(share, _MIN_SHARE)) for share in class_shares(target, n_classes)]
    code, base_scores = (LOGISTIC, [logs[1] - logs[0]]) if n_classes == 2 and name != "softmax" else (SOFTMAX, logs)
    if name == "custom":
        return Objective(name, GIVEN, np.array(base_scores), n_classes, function=objective)
    return Objective("logistic" if code == LOGISTIC else "softmax", code, np.array(base_scores), n_classes)


def class_shares(target: Target, n_classes: int) -> list[float]:
    codes = target.values.astype(np.intp)
    if target.weights is None:
        totals = np.bincount(codes, minlength=n_classes)
    else:
        totals = np.zeros(n_classes, np.int64)
        np.add.at(totals, codes, fixed_point(target.weights, target.row_partition)[0])
    totals = target.row_partition.add_up(totals)
    return (totals / totals.sum()).tolist()


def _name_of(objective: Any, names: tuple[str, ...], options: LossOptions) -> str:
    """None is the first of `names`."""
    if objective is None or callable(objective):
        name = names[0] if objective is None else "custom"
    elif not isinstance(objective, str) or (name := _XGBOOST_NAMES.get(objective, objective)) not in names:
        raise ValueError(f"objective must be one of {', '.join(map(repr, names))}, or a function, not {objective!r}.")
    for option, value in options._asdict().items():
        if value is not None and name != (owner := option.split("_")[0]):
            raise ValueError(f'{option} needs objective="{owner}", but objective is {objective!r}.')
    return name


def _read_levels(quantile_alpha: Any) -> tuple[float, ...]:
    given = np.asarray(0.5 if quantile_alpha is None else quantile_alpha, dtype=object)
    if given.size and given.ndim < 2 and all(_is_number(level) and 0 < level < 1 for level in given.flat):
        levels = tuple(map(float, given.flat))
        if levels == tuple(sorted(set(levels))):
            return levels
    raise ValueError(f"quantile_alpha must be above 0 and below 1, or a rising list of such, not {quantile_alpha!r}.")


def _without_link(name: str, options: LossOptions, target: Target, base_score: Any) -> Objective:
    if name == "squared_error":
        result = Objective(name, SQUARED_ERROR, np.empty(1))
    elif name == "huber":
        result = Objective(name, HUBER, np.empty(1), parameters=(float(options.huber_slope or 1),))
    else:
        levels = _read_levels(options.quantile_alpha)
        result = Objective(name, QUANTILE, np.empty(len(levels)), parameters=levels)
    n_outputs = len(result.base_scores)
    check_margin_width(target.margins, n_outputs)
    columns = [target.values] * n_outputs if target.margins is None else list(target.values - target.margins.T)
    for values in columns:
        result.check_targets(values, "y")
    lows, highs = zip(*map(target.row_partition.extremes, columns), strict=True)
    least, greatest = min(lows), max(highs)

    if base_score is not None:
        bases = [_given_value(base_score)] * n_outputs
    elif result.code == QUANTILE:
        pairs = zip(columns, result.parameters, strict=True)
        bases = [quantile(values, target.weights, level, target.row_partition) for values, level in pairs]
    elif reach := result._replace(residual_size=greatest - least).huber_reach:
        bases = [huber_centre(columns[0], target.weights, reach, target.row_partition)]
    else:
        # Around the middle, so that an offset costs no precision and a constant target is met exactly.
        middle = least / 2 + greatest / 2
        bases = [middle + target.mean_of(columns[0] - middle)]
    return result._replace(base_scores=np.array(bases), residual_size=max(greatest - min(bases), max(bases) - least))


def check_margin_width(margins: np.ndarray | None, n_outputs: int) -> None:
    if margins is not None and margins.shape[1] != n_outputs:
        raise ValueError(f"base_margin has {margins.shape[1]} columns, but the model has {n_outputs} scores a row.")


def _best_rate(target: Target, power: float) -> float:
    """The constant by which exp(margin) is best multiplied."""
    if target.margins is None:
        return target.mean_of(target.values)
    with open_backend("cpu", 1) as host:  # numpy's exp differs from machine to machine
        observed, expected = (host.exponentials((shift - power) * target.margins[:, 0]) for shift in (1.0, 2.0))
    return target.mean_of(target.values * observed) / target.mean_of(expected)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _given_value(base_score: Any) -> float:
    if _is_number(base_score) and abs(base_score) < math.inf and abs(int(base_score)) <= _MAX_TARGET:
        return float(base_score)
    raise ValueError(f"base_score must be a number within ±{_MAX_TARGET:g}, or None, not {base_score!r}.")


def _given_shares(base_score: Any, n_classes: int) -> list[float]:
    given = np.asarray(base_score, dtype=object)
    if all(_is_number(share) and 0 < share <= 1 for share in given.flat):
        shares = given.astype(np.float64)
        shares = np.array([1 - shares, shares]) if shares.ndim == 0 and n_classes == 2 else shares
        if shares.shape == (n_classes,) and (shares > 0).all() and math.isclose(shares.sum(), 1, rel_tol=1e-6):
            return shares.tolist()
    either = "the second class's probability, above 0 and below 1, or " if n_classes == 2 else ""
    raise ValueError(
        f"base_score must be {either}a positive probability for each of the {n_classes} classes, adding up to 1, "
        f"or None, not {base_score!r}."
    )
