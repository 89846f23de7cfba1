"""A fit as the user asked for it: the parameters, the rows, the callbacks and the progress bar."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from gpuboost.backends.choice import list_devices
from gpuboost.backends.cuda.runtime.driver import GpuMemoryError
from gpuboost.backends.opening import open_backends
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.boosters.base import Journal, Rows, Setup
from gpuboost.boosting.config import Config
from gpuboost.boosting.defaults import make_config, make_stopping
from gpuboost.boosting.folds import Fold, place_all_rows
from gpuboost.boosting.monitoring import Callback, wants_stop
from gpuboost.boosting.progress import ShowProgress, show_bar, show_nothing
from gpuboost.boosting.stopping import Stopping
from gpuboost.boosting.trainer import Trainer
from gpuboost.boosting.training_data import TrainingData, naming_eval_set, probe_objective
from gpuboost.data.holdout import Holdout
from gpuboost.data.time_order import choose_holdout, read_method
from gpuboost.objectives.base import SURVIVAL, ObjectiveChoice, choose_objective
from gpuboost.objectives.units import adapt_to_units
from gpuboost.trees.forest import Forest

Setting = dict[str, Any]  # values for some parameters, such as those that the user left at "auto"
Result = TypeVar("Result")


class Request(NamedTuple):
    """Everything that is needed to start a `Trainer`, or a search that starts several."""

    parameters: Mapping[str, Any]  # as the user gave them, so some may be "auto"
    data: TrainingData
    config: Config
    stopping: Stopping
    holdout: Holdout
    callbacks: Sequence[Callback]
    show_progress: ShowProgress
    journal: Journal | None = None
    outlier_doubts: tuple[str, ...] | None = None  # None until `replace_outliers` has looked at the labels

    @property
    def has_given_patience(self) -> bool:
        """Whether the user asked for early stopping."""
        return bool(self.parameters["early_stopping_rounds"])

    def with_setting(self, setting: Setting) -> "Request":
        """Return the request with these parameters replaced. Its stopping rule stays as it is."""
        parameters, old = {**self.parameters, **setting}, self.config
        choice = choose_objective(self.data.task, parameters) if "objective" in setting else old.objective
        config = make_config(parameters, self.data, choice, old.seed, old.devices)
        return self._replace(parameters=parameters, config=config)

    def with_duplicates_marked(self) -> "Request":
        """Return the same request, with labels that keep the duplicates of a row together when rows are held out."""
        return self._replace(data=self.data._replace(labels=self.data.table.mark_duplicates(self.data.labels)))

    def with_holdout_chosen(self) -> "Request":
        """Return the request with "auto" decided. This reads the time columns, so call it only to hold rows out."""
        return self._replace(holdout=choose_holdout(self.holdout, self.data.table, self.data.labels))

    def open_backends(self, n_folds: int = 1) -> AbstractContextManager[Sequence[Backend]]:
        """Open the fit's devices, but no more of them than there are folds."""
        return open_backends(self.config.devices[:n_folds], self.config.n_jobs)

    def run_where_it_fits(self, work: Callable[["Request"], Result]) -> Result:
        """Return the result of a side task of the fit. If a GPU is too full for it, the CPU gives the same bits."""
        if self.data.labels.row_partition.collective is not None:  # all workers must use the same kind of device
            return work(self)
        with suppress(GpuMemoryError):
            return work(self)
        return work(self._replace(config=replace(self.config, devices=("cpu",))))

    def make_whole_fold(self, backend: Backend, clean_up: ExitStack, judge: int | None = None) -> Fold:
        """Return the fold that trains on all rows and is measured on `eval_set`. `judge` is a position in `eval_set`.

        With no `eval_set`, the training rows are measured if the user named a metric.
        """
        data, rows = self.data, place_all_rows(self.data, backend)
        measured = {"training": rows} if self.stopping.has_named_metrics and not data.evaluations else {}
        for index, (X, own) in enumerate(data.evaluations):
            with naming_eval_set(index):
                if X is data.table:  # the training rows themselves, which need no second binning
                    cells = rows.cells
                else:
                    cells = data.table.place_other(backend, X, own.rows, self.config.n_jobs, clean_up)
            measured[f"validation_{index}"] = Rows(cells, own)
        return Fold(rows, measured, None if judge is None else f"validation_{judge}")

    def start(self, backends: Sequence[Backend], folds: Sequence[Fold], given_trees: Sequence[Forest] = ()) -> Trainer:
        setup = Setup(self.config, self.data.table, self.data.earlier, self.journal, given_trees)
        return Trainer(setup, self.stopping, backends, folds)

    def boost(self, trainer: Trainer, title: str) -> None:
        """Run the trainer until its stopping rule or one of the user's callbacks ends the fit."""
        with trainer:
            for finished in self.show_progress(trainer, title):
                if wants_stop(self.callbacks, finished):
                    break


def make_request(
    parameters: Mapping[str, Any],
    data: TrainingData,
    seed: int,
    is_cv: bool = False,
    choice: ObjectiveChoice | None = None,
) -> Request:
    """Apply the rule for each "auto", and choose the devices. A `choice` replaces the objective of the parameters."""
    choice = choice or adapt_to_units(choose_objective(data.task, parameters), data.labels)
    objective = probe_objective(choice, data.labels)
    devices = list_devices(parameters["device"], data.table.choose_device(parameters["device"]))
    config = make_config(parameters, data, choice, seed, devices)
    stopping = make_stopping(parameters, objective, config.learning_rate, is_cv)
    if stopping.is_automatic:  # the limit is on the rounds that this fit adds
        stopping = stopping._replace(n_rounds=data.n_earlier_rounds + stopping.n_rounds)
    needs_two_classes = objective.n_classes > 1 and any(metric.needs_two_classes for metric in stopping.metrics)
    method = read_method(parameters["validation_split"], data.table.schema)
    holdout = Holdout(method, float(parameters["validation_fraction"]), needs_two_classes, data.task == SURVIVAL)
    show_progress = show_bar if parameters["verbose"] else show_nothing
    return Request(parameters, data, config, stopping, holdout, tuple(parameters["callbacks"] or ()), show_progress)
