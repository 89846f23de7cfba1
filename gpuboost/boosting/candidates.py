"""Cross-validating the candidates of a grid search, all on the same splits."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gpuboost.backends.dealing import dealing, divide, is_called_off
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.cross_validation import cross_validating, make_folds, tabulate_history
from gpuboost.boosting.folds import Fold
from gpuboost.boosting.request import Request
from gpuboost.data.holdout import Split


class Verdict(NamedTuple):
    at_best: dict[str, Any]  # the best iteration, and each column of the history at that iteration
    doubts: tuple[str, ...]


def try_candidates(requests: Sequence[Request], splits: Sequence[Split]) -> list[Verdict]:
    """Return each candidate's verdict. With several GPUs, each takes whole candidates.

    The GPUs divide the folds instead if some would be idle, or if a user's function must see the candidates in order.
    """
    data, devices = requests[0].data, requests[0].config.devices
    if not 1 < len(devices) <= len(requests) or any(map(_calls_user, requests)):
        with requests[0].open_backends(len(splits)) as backends:
            folds = make_folds(data, backends, splits)
            return [_judge(request, folds) for request in requests]

    def judge_each(backend: Backend, runs: Iterator[range]) -> Generator[Verdict, None, None]:
        folds = make_folds(data, [backend], splits)
        for [index] in runs:
            config = replace(requests[index].config, devices=(backend.name,))
            yield _judge(requests[index]._replace(config=config, callbacks=[lambda _: is_called_off()]), folds)

    with dealing(devices, divide(range(len(requests)), len(requests)), judge_each) as judged:
        verdicts = dict(judged)
    return [verdicts[index] for index in range(len(requests))]


def _calls_user(request: Request) -> bool:
    has_own_objective = request.config.objective.function is not None
    return has_own_objective or bool(request.callbacks) or any(each.calls_user for each in request.stopping.metrics)


def _judge(request: Request, folds: list[Fold]) -> Verdict:
    with cross_validating(request, folds) as trainer:
        at_best = {name: each[trainer.best.iteration].item() for name, each in tabulate_history(trainer).items()}
    return Verdict({"best_iteration": at_best.pop("iteration"), **at_best}, trainer.list_doubts())
