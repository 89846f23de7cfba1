"""Cross-validating the candidates of a grid search, all on the same splits."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gpuboost.backends.dealing import dealing, divide, is_called_off
from gpuboost.backends.opening import open_backends
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.config import Config
from gpuboost.boosting.cross_validation import cross_validating, make_folds, tabulate_history
from gpuboost.boosting.folds import Fold
from gpuboost.boosting.training_data import TrainingData
from gpuboost.data.holdout import Split


class Verdict(NamedTuple):
    at_best: dict[str, Any]  # the best iteration, and the columns of the history there
    doubts: tuple[str, ...]


def try_candidates(configs: Sequence[Config], data: TrainingData, splits: Sequence[Split]) -> list[Verdict]:
    """Return each candidate's verdict. Several GPUs take whole candidates.

    They divide the folds instead if some would be idle, or if a user's function must see the candidates in order.
    """
    devices = configs[0].devices
    if not 1 < len(devices) <= len(configs) or any(map(_calls_user, configs)):
        with open_backends(devices[: len(splits)], configs[0].n_jobs) as backends:
            folds = make_folds(data, backends, splits)
            return [_judge(config, data, folds) for config in configs]

    def judge_each(backend: Backend, runs: Iterator[range]) -> Generator[Verdict, None, None]:
        folds = make_folds(data, [backend], splits)
        for [index] in runs:
            config = replace(configs[index], devices=(backend.name,), callbacks=(lambda _: is_called_off(),))
            yield _judge(config, data, folds)

    with dealing(devices, divide(range(len(configs)), len(configs)), judge_each) as judged:
        verdicts = dict(judged)
    return [verdicts[index] for index in range(len(configs))]


def _calls_user(config: Config) -> bool:
    has_own_objective = config.objective.function is not None
    return has_own_objective or bool(config.callbacks) or any(metric.calls_user for metric in config.metrics)


def _judge(config: Config, data: TrainingData, folds: list[Fold]) -> Verdict:
    with cross_validating(config, data, folds) as fold_set:
        at_best = {name: each[fold_set.best.iteration].item() for name, each in tabulate_history(fold_set).items()}
    return Verdict({"best_iteration": at_best.pop("iteration"), **at_best}, fold_set.list_doubts())
