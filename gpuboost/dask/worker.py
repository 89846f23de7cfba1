"""A worker's part of a fit. It bins the partitions that it holds, and runs the ordinary fit on them."""

import pickle
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from distributed import get_worker, secede

from gpuboost.boosting.boosters.base import Fitted
from gpuboost.boosting.monitoring import Round, copy_history
from gpuboost.boosting.progress import show_bar
from gpuboost.boosting.request import make_request
from gpuboost.boosting.training import train
from gpuboost.boosting.training_data import read_training_data
from gpuboost.dask.held_table import HeldTable
from gpuboost.dask.mesh import Mesh
from gpuboost.dask.station import Station
from gpuboost.objectives.base import Task
from gpuboost.warning import diverting_warnings


class Job(NamedTuple):
    """What to fit, which is the same for every worker and attempt. The parameter `random_state` is the seed."""

    task: Task
    parameters: dict[str, Any]
    has_callbacks: bool
    earlier: Fitted | None


class _WorkerCallback:
    """A stand-in for the user's callbacks, which run on the client. It sends the new values, and awaits the answer."""

    def __init__(self, station: Station, collective: Mesh) -> None:
        self._station = station
        self._collective = collective
        self._n_sent = 0

    def __call__(self, finished: Round) -> bool:
        news = Round(finished.iteration, copy_history(finished.evals_result, start=self._n_sent))
        self._n_sent = finished.iteration + 1
        return any(self._collective.gather(self._station.ask("round", news)))


def fit_on_worker(job: Job, held_keys: bytes, attempt: str, finished_rounds: list[bytes]) -> None:
    """Run this worker's part of one attempt, and mail the model to the client.

    `held_keys` is a pickled list of HeldKeys: those of the training table, then those of each pair of `eval_set`.
    """
    secede()  # this waits for other workers, so it must not keep them from a thread
    if (station := get_worker().extensions.get(attempt)) is None:
        return
    with station.attended(finished_rounds), ExitStack() as clean_up:
        collective = Mesh(station.links.rank, station.links.size, station.links.swap)
        parameters = job.parameters | {"n_jobs": job.parameters["n_jobs"] or get_worker().state.nthreads}
        parameters["callbacks"] = [_WorkerCallback(station, collective)] if job.has_callbacks else None
        training, *eval_sets = (HeldTable(each, station.load, collective) for each in pickle.loads(held_keys))
        with diverting_warnings(station.warnings.append):
            data = read_training_data(job.task, parameters, training, clean_up, eval_sets, job.earlier)
        station.post("binned")
        request = make_request(parameters, data, parameters["random_state"])._replace(journal=station)
        if "cpu" in collective.gather(request.config.device):  # a CPU and a GPU lay their sums out differently
            request = request._replace(config=replace(request.config, devices=("cpu",)))
        if parameters["verbose"]:
            to_client = SimpleNamespace(write=partial(station.post, "progress"), encoding="utf-8")
            request = request._replace(show_progress=partial(show_bar, stream=to_client))
        station.post("fitted", train(request))
