"""XGBoost's callbacks. The booster that they are given has all the rounds that are finished."""

import pickle
from collections.abc import Callable, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from gpuboost.files import FilePath, replace_file
from gpuboost.limits import check_limit
from gpuboost.parameters.ranges import Range, check_value
from gpuboost.xgboost.parameters import refuse

EvalsLog = dict[str, dict[str, list[Any]]]  # by table and metric. In `cv`, each value is (mean, deviation)

_MAXIMISED = ("auc", "pre", "map", "ndcg")


class TrainingCallback:
    """The base class of callbacks. The fit stops when `before_iteration` or `after_iteration` returns True."""

    EvalsLog = EvalsLog

    def before_training(self, model: Any) -> Any:
        return model

    def after_training(self, model: Any) -> Any:
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return False


class EarlyStopping(TrainingCallback):
    """Stop once a metric has not improved by over `min_delta` for `rounds`.

    It watches the last metric of the last table, unless they are named. `save_best` drops the rounds after the best.
    """

    def __init__(
        self,
        *,
        rounds: int,
        metric_name: str | None = None,
        data_name: str | None = None,
        maximize: bool | None = None,
        save_best: bool = False,
        min_delta: float = 0.0,
    ) -> None:
        if min_delta < 0:
            raise ValueError(f"min_delta must be 0 or more, not {min_delta!r}.")
        self.rounds = rounds
        self.metric_name = metric_name
        self.data = data_name
        self.maximize = maximize
        self.save_best = save_best
        self.min_delta = min_delta

    def before_training(self, model: Any) -> Any:
        if self.save_best and hasattr(model, "cvfolds"):
            refuse("save_best in cv", "It returns no model.")
        self._first_round = model.num_boosted_rounds()
        self._best: tuple[int, float] | None = None
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        if not evals_log:
            raise ValueError("Must have at least 1 validation dataset for early stopping.")
        by_metric = evals_log[_choose("data_name", self.data, evals_log)]
        name = _choose("metric_name", self.metric_name, by_metric)
        score = by_metric[name][-1]
        score = score[0] if isinstance(score, tuple) else score
        is_maximised = name != "mape" and name.startswith(_MAXIMISED)
        sign = -1 if (is_maximised if self.maximize is None else self.maximize) else 1
        if self._best is None or sign * score + self.min_delta < sign * self._best[1]:
            self._best = epoch, score
            model.set_attr(best_iteration=self._first_round + epoch, best_score=score)
        return epoch - self._best[0] >= self.rounds

    def after_training(self, model: Any) -> Any:
        if not self.save_best or self._best is None:
            return model
        kept = model[: model.best_iteration + 1]
        kept.set_attr(best_iteration=model.best_iteration, best_score=model.best_score)
        return kept


def _choose(argument: str, name: str | None, logged: dict[str, Any]) -> str:
    if name is not None and name not in logged:
        raise ValueError(f"{argument} must be one of {', '.join(map(repr, logged))}, not {name!r}.")
    return name or list(logged)[-1]


class EvaluationMonitor(TrainingCallback):
    """Print the metrics of every `period`-th round, and of the last."""

    def __init__(
        self, rank: int = 0, period: int = 1, show_stdv: bool = False, logger: Callable[[str], Any] = print
    ) -> None:
        self.period = period
        self.show_stdv = show_stdv
        self._logger = logger
        self._unshown: str | None = None

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        cells = [
            f"{table}-{name}:{self._show(values[-1])}"
            for table, by_metric in evals_log.items()
            for name, values in by_metric.items()
        ]
        self._unshown = "\t".join([f"[{epoch}]", *cells]) if cells else None
        if epoch % self.period == 0:
            self.after_training(model)
        return False

    def after_training(self, model: Any) -> Any:
        if self._unshown is not None:
            self._logger(self._unshown)
        self._unshown = None
        return model

    def _show(self, value: Any) -> str:
        if not isinstance(value, tuple):
            return f"{value:.5f}"
        return f"{value[0]:.5f}+{value[1]:.5f}" if self.show_stdv else f"{value[0]:.5f}"


class LearningRateScheduler(TrainingCallback):
    """Change the learning rate after each round, by a function of the round's number or by a list.

    As in XGBoost, the first round has the rate in the parameters, and the rate for round `i` is used in round `i + 1`.
    """

    _rate: float | None = None

    def __init__(self, learning_rates: Callable[[int], float] | Sequence[float]) -> None:
        if not callable(learning_rates) and not isinstance(learning_rates, Sequence):
            raise TypeError(f"learning_rates must be a function or a list, not a {type(learning_rates).__name__}.")
        self.learning_rates = learning_rates if callable(learning_rates) else learning_rates.__getitem__

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        if epoch and self._rate == 0:  # a schedule may end at 0, as no round uses its last rate
            refuse(f"the rate of 0 that LearningRateScheduler has for round {epoch - 1}", "Give a small positive rate.")
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._rate = self.learning_rates(epoch)
        model.set_param("learning_rate", self._rate)
        return False


class TrainingCheckPoint(TrainingCallback):
    """Save the model every `interval` rounds, as `name_i.ubj` or `name_i.pkl`, where `i` counts rounds from 0."""

    default_format = "ubj"

    def __init__(self, directory: FilePath, name: str = "model", as_pickle: bool = False, interval: int = 100) -> None:
        check_value("interval", interval, Range(Integral, 1))
        self._directory = Path(directory)
        self._name = name
        self._as_pickle = as_pickle
        self._interval = interval

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        if epoch and epoch % self._interval == 0:
            stem = f"{self._name}_{model.num_boosted_rounds() - 1}"
            if self._as_pickle:
                replace_file(self._directory / f"{stem}.pkl", [pickle.dumps(model)])
            else:
                model.save_model(self._directory / f"{stem}.{self.default_format}")
        return False


def __getattr__(name: str) -> Any:
    raise AttributeError(f"gpuboost.xgboost does not support callback.{name}.")


class Loop:
    """The rounds of one call of `train` or `cv`, with their callbacks and the log of metrics that those are shown."""

    def __init__(self, n_rounds: int, given: Any, verbose: Any, patience: int | None, maximize: bool | None) -> None:
        self._n_rounds, self._callbacks = n_rounds, list(given or ())
        for each in self._callbacks:
            if not hasattr(each, "after_iteration"):
                refuse(f"the callback {each!r}", "Subclass callback.TrainingCallback.")
        check_value("num_boost_round", n_rounds, Range(Integral, 0))
        if not self._callbacks and not patience:
            check_limit("With no early stopping or callback, num_boost_round is", int(n_rounds), "", "MAX_ESTIMATORS")
        self.monitor = EvaluationMonitor(period=int(verbose or 1))
        self._callbacks += [self.monitor] if verbose else []
        self._callbacks += [EarlyStopping(rounds=patience, maximize=maximize)] if patience else []
        self.has_schedule = any(isinstance(each, LearningRateScheduler) for each in self._callbacks)
        self.log: EvalsLog = {}
        self.series: dict[tuple[str, str], list[Any]] = {}  # the same values, in the order in which they are measured

    def run(self, model: Any, add_round: Callable[[], dict[tuple[str, str], Any]]) -> bool:
        """Return whether a callback stopped the fit after a round. `add_round` returns values by table and metric."""
        for each in self._callbacks:
            each.before_training(model)
        for epoch in range(self._n_rounds):
            if any(each.before_iteration(model, epoch, self.log) for each in self._callbacks):
                break
            for (table, name), value in add_round().items():
                self.log.setdefault(table, {}).setdefault(name, []).append(value)
                self.series[table, name] = self.log[table][name]
            if any(each.after_iteration(model, epoch, self.log) for each in self._callbacks):
                return True
        return False

    def finish(self, model: Any) -> Any:
        """Return the model after each callback's `after_training`, which may replace it."""
        for each in self._callbacks:
            model = each.after_training(model)
        return model
