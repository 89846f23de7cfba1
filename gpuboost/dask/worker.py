"""A worker's part of a fit: bin the partitions that it holds, and run the ordinary fit on them."""

import pickle
import re
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from distributed import get_worker, secede

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.boosting.booster import Fitted
from gpuboost.boosting.progress import show_bar
from gpuboost.boosting.request import make_request
from gpuboost.boosting.training import train
from gpuboost.boosting.training_data import (
    Evaluation,
    TrainingData,
    check_like_training,
    check_objective,
    naming_eval_set,
)
from gpuboost.collective import Collective
from gpuboost.dask.callbacks import WorkerCallback
from gpuboost.dask.held_table import HeldTable
from gpuboost.dask.mesh import Mesh
from gpuboost.dask.station import ProgressStream
from gpuboost.dask.whole_queries import join_queries
from gpuboost.data.binning.batches import Batches
from gpuboost.data.binning.binned_table import BinnedTable, bin_batches_on_cuts, bin_in_batches
from gpuboost.data.binning.new_values import warn_of_values_beyond
from gpuboost.data.binning.recalling import recall_categories
from gpuboost.data.labels import Labels, WeightedRows
from gpuboost.data.schema import Schema
from gpuboost.data.tables.batch_schema import merge_surveys, survey_batch
from gpuboost.data.tables.reading import read_without_digests
from gpuboost.data.tables.unseen import IN_WARM_START
from gpuboost.objectives.base import Task
from gpuboost.warning import diverting_warnings


class Job(NamedTuple):
    """The same for every worker and attempt. `random_state` among the parameters is the seed."""

    task: Task
    parameters: dict[str, Any]
    has_callbacks: bool
    earlier: Fitted | None


class _Partitions:
    """Each pass loads them one at a time, so that Dask can spill the rest."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return iter(self._batches.read())


def fit_on_worker(job: Job, held_keys: bytes, attempt: str, finished_rounds: list[bytes]) -> None:
    """`held_keys` are those of the training table and of each to watch. The model goes to the client by mail."""
    secede()  # this waits for other workers, so it must not keep them from a thread
    if (station := get_worker().extensions.get(attempt)) is None:
        return
    with station.attended(finished_rounds):
        collective = Mesh(station.links.rank, station.links.size, station.links.swap)
        parameters = job.parameters | {"n_jobs": job.parameters["n_jobs"] or get_worker().state.nthreads}
        parameters["callbacks"] = [WorkerCallback(station, collective)] if job.has_callbacks else None
        tables = [HeldTable(each, station.load, collective) for each in pickle.loads(held_keys)]
        doubts: dict[str, str] = {}  # many partitions would say the same, but for the figures

        def note_doubt(message: str) -> None:
            places = [f"In partition {each.current}: " for each in tables if each.current is not None]
            doubts.setdefault(re.sub(r"\d+%|such as .*", "", message), "".join([*places, message]))

        with diverting_warnings(note_doubt):
            data = _read_training_data(job._replace(parameters=parameters), tables, collective)
        doubts = dict(ChainMap(*collective.gather(doubts)))
        station.post("binned")
        request = make_request(parameters, data, parameters["random_state"])._replace(journal=station)
        if "cpu" in collective.gather(request.config.device):  # a CPU and a GPU lay their sums out differently
            request = request._replace(config=replace(request.config, devices=("cpu",)))
        if parameters["verbose"]:
            request = request._replace(show_progress=partial(show_bar, stream=ProgressStream(station.post)))
        fitted = train(request)
        station.post("fitted", fitted._replace(doubts=(*doubts.values(), *fitted.doubts)))


def _read_training_data(job: Job, tables: list[HeldTable], collective: Collective) -> TrainingData:
    task, parameters, _, earlier = job
    with tables[0].naming_partitions():
        batches, labels = tables[0].read(
            task, None if earlier is None or earlier.classes is None else [earlier.classes]
        )
        if earlier is None:
            schema = _learn_schema(batches, parameters, collective)
            table = bin_in_batches(batches, schema, labels.weights, int(parameters["max_bin"]), parameters["n_jobs"])
        else:
            parts, known = _Partitions(batches), (earlier.schema, earlier.cuts, earlier.max_bin)
            schema, cuts = recall_categories(parts, labels.weights, batches.row_partition, *known)
            for X, _ in parts:
                warn_of_values_beyond(CpuBackend(1), read_without_digests(X, schema, IN_WARM_START), schema, cuts)
            table = bin_batches_on_cuts(batches, schema, cuts, labels.weights, parameters["n_jobs"])
    table, labels = _join_any_queries(table, labels, collective)
    objective = check_objective(task, parameters, labels)
    if earlier is not None:
        objective.continuing(earlier.objective)
    evaluations = []
    for index, held in enumerate(tables[1:]):
        with naming_eval_set(index), held.naming_partitions():
            batches, own = held.read(task, labels.classes)
            check_like_training(own, labels, objective)
            binned = bin_batches_on_cuts(batches, table.schema, table.cuts, own.weights, parameters["n_jobs"])
            evaluations.append(Evaluation(*_join_any_queries(binned, own, collective)))
    return TrainingData(task, table, labels, evaluations, earlier)


def _learn_schema(batches: Batches, parameters: dict[str, Any], collective: Collective) -> Schema:
    survey = None
    for X, kept in batches.read():
        survey = survey_batch(X, kept, parameters["categorical_features"], survey, parameters["monotone_constraints"])
    schema = merge_surveys(collective.gather(survey))
    return schema if parameters["calendar_parts"] else replace(schema, derived=())


def _join_any_queries(table: BinnedTable, labels: Labels, collective: Collective) -> tuple[BinnedTable, Labels]:
    if labels.queries is None:
        return table, labels
    bins, labels = join_queries(table.bins, labels, collective)
    return replace(table, bins=bins, rows=WeightedRows(None, labels.weights)), labels
