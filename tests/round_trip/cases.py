"""All that a seed decides."""

import copy
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_random_state

import gpuboost
from tests.round_trip.draws import Draws
from tests.round_trip.options import Context, draw_loss, draw_options, list_objectives
from tests.round_trip.scaling import Scaling, draw_scaling
from tests.round_trip.tables import Table, add_exposure, as_frame, draw_table, take_rows
from tests.round_trip.targets import draw_fit_arguments, draw_target

_PUBLIC = [getattr(gpuboost, name) for name in gpuboost.__all__]
ESTIMATORS = [each for each in _PUBLIC if isinstance(each, type) and issubclass(each, BaseEstimator)]
# The more ways out and objectives an estimator has, the more often it is drawn.
_CYCLE = [kind for kind in ESTIMATORS for _ in range(1 + hasattr(kind, "save") + len(list_objectives(kind)) // 2)]


@dataclass(frozen=True)
class Case:
    seed: int
    kind: type
    options: dict
    table: Table
    y: object
    arguments: dict  # of `fit`, besides X and y
    scaling: Scaling

    def draws(self, purpose):
        return Draws(self.seed, purpose)

    def make(self, **changes):
        return self.kind(**copy.deepcopy(self.options) | changes)

    def fit(self, estimator):
        self.seed_numpy()
        return estimator.fit(self.table.training, self.y, **self.arguments)

    def seed_numpy(self):
        """`random_state=None` draws from numpy's own generator."""
        check_random_state(None).seed(self.seed % 2**32)

    def describe(self):
        table, options = self.table, "".join(f"    {name}={value!r},\n" for name, value in self.options.items())
        return (
            f"Seed {self.seed}: {self.kind.__name__}(\n{options})\n"
            f"fit(X, y{''.join(f', {name}' for name in self.arguments)})\n"
            f"X is a {type(table.training).__name__} of {table.n_rows} rows, with {', '.join(table.kinds)}:\n"
            f"{as_frame(table.training).head().to_string()}\n"
            f"y starts with {np.asarray(self.y)[:5].tolist()}\n{self.scaling}"
        )


def draw_case(seed):
    cycle, place = divmod(seed, len(_CYCLE))
    kind, table = _CYCLE[place], draw_table(seed)
    turn = cycle * _CYCLE.count(kind) + _CYCLE[:place].count(kind)
    blank, loss = kind([]) if "Stacking" in kind.__name__ else kind(), draw_loss(seed, kind)
    has_classes = is_classifier(blank)
    if loss.get("objective") in ("poisson", "gamma", "tweedie") and Draws(seed, "has exposure").chance(0.6):
        table, loss["exposure"] = add_exposure(seed, table)
    all_y = draw_target(seed, blank, table.signal, next(iter(loss.values()), None))
    y = take_rows(all_y, slice(table.n_rows))
    options = draw_options(seed, turn, Context(kind, table, y, has_classes), loss)
    arguments = draw_fit_arguments(seed, blank, table, all_y, _count_scores(y, has_classes, options))
    if "exposure" in options:
        arguments = {name: value for name, value in arguments.items() if not name.startswith("base_margin")}
    return Case(seed, kind, options, table, y, arguments, draw_scaling(seed, options))


def _count_scores(y, has_classes, options):
    if has_classes:
        n_classes = len(np.unique(y))
        return n_classes if n_classes > 2 or options.get("objective") == "softmax" else 1
    if isinstance(y, np.ndarray) and y.ndim > 1:
        return y.shape[1]
    return 2 if options.get("objective") == "normal" else np.size(options.get("quantile_alpha"))
