"""XGBoost's callbacks. While a fit runs, the booster that they are given has attributes but no trees."""

from collections.abc import Callable, Sequence
from typing import Any

from gpuboost.xgboost.metrics import is_maximised
from gpuboost.xgboost.parameters import refuse

EvalsLog = dict[str, dict[str, list[Any]]]  # by table and metric. In `cv`, a value is a mean and a deviation


class TrainingCallback:
    """Subclass this. Returning True from either method of an iteration stops the fit."""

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
        sign = -1 if (is_maximised(name) if self.maximize is None else self.maximize) else 1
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


def __getattr__(name: str) -> Any:
    raise AttributeError(f"gpuboost.xgboost does not support callback.{name}.")


class Callbacks:
    """Those of one fit, with its log."""

    def __init__(self, given: Sequence[Any] | None, verbose: Any, patience: int | None, maximize: bool | None) -> None:
        self._callbacks = list(given or ())
        for each in self._callbacks:
            if not hasattr(each, "after_iteration"):
                refuse(f"the callback {each!r}", "Subclass callback.TrainingCallback.")
        self.monitor = EvaluationMonitor(period=int(verbose or 1))
        self._callbacks += [self.monitor] if verbose else []
        self._callbacks += [EarlyStopping(rounds=patience, maximize=maximize)] if patience else []
        self.log: EvalsLog = {}

    def __bool__(self) -> bool:
        return bool(self._callbacks)

    def start(self, model: Any) -> bool:
        """Whether to stop before the first round."""
        for each in self._callbacks:
            each.before_training(model)
        return any(each.before_iteration(model, 0, self.log) for each in self._callbacks)

    def show_round(self, model: Any, epoch: int, values: dict[tuple[str, str], Any], is_last: bool) -> bool:
        """Whether to stop. `values` are by table and metric."""
        for (table, name), value in values.items():
            self.log.setdefault(table, {}).setdefault(name, []).append(value)
        if any(each.after_iteration(model, epoch, self.log) for each in self._callbacks):
            return True
        return not is_last and any(each.before_iteration(model, epoch + 1, self.log) for each in self._callbacks)

    def finish(self, model: Any) -> Any:
        for each in self._callbacks:
            model = each.after_training(model)
        return model
