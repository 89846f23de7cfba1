"""A fit that its caller advances one round at a time, and whose settings may change between rounds."""

import os
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

import numpy as np

from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.boosters.base import Fitted, History, Setup
from gpuboost.boosting.monitoring import copy_history
from gpuboost.boosting.request import Request, Setting
from gpuboost.boosting.trainer import Trainer

OpenDevice = Callable[[str, int | None], AbstractContextManager[Backend]]  # takes a device's name and `n_jobs`

_inherited: list[ExitStack] = []  # a forked child must not call CUDA, so it never frees what its parent opened


class Stepper:
    """A trainer on all rows, together with the tables and the backend that it needs.

    It takes over what `clean_up` holds, and frees it all when it is closed or dropped. Unless `is_stepped` is true, a
    device may run ahead of the caller's steps, up to the request's number of rounds.
    """

    def __init__(self, request: Request, clean_up: ExitStack, open_device: OpenDevice, is_stepped: bool) -> None:
        self._request = request
        self._open_device = open_device
        self._is_stepped = is_stepped
        self._changes: Setting = {}
        self._fitted = request.data.earlier  # what `make_fitted` last returned, or the fit that is continued
        self._process_id = os.getpid()
        placer = clean_up.enter_context(open_device(request.config.device, request.config.n_jobs))
        self._fold = request.make_whole_fold(placer, clean_up)
        self._training = clean_up.enter_context(ExitStack())
        self._start_trainer()
        self._clean_up = clean_up.pop_all()
        weakref.finalize(self, _free, self._clean_up, self._process_id, None)

    def _start_trainer(self) -> None:
        """Start a trainer that continues `_fitted` on the rows that are placed. Such a restart changes no result."""
        self._training.close()  # each trainer has a backend of its own, so this frees all that the last one took
        request = self._request.with_setting(self._changes) if self._changes else self._request
        backend = self._training.enter_context(self._open_device(request.config.device, request.config.n_jobs))
        setup = Setup(request.config, request.data.table, self._fitted, is_stepped=self._is_stepped)
        self._trainer = self._training.enter_context(Trainer(setup, request.stopping, [backend], [self._fold]))
        self._rate = request.config.learning_rate
        self.n_rounds = self._trainer.n_rounds

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that started the fit. A fork has none of its threads or GPUs."""
        return os.getpid() != self._process_id

    def step(self) -> History:
        """Finish one more round, and return the history of the metrics."""
        next(iter(self._trainer))
        self.n_rounds += 1
        return self._trainer.monitor.history

    def change(self, setting: Setting) -> None:
        """Use these values of parameters from the next round on. They must not affect the bins or the objective."""
        self._changes |= setting
        if setting.keys() == {"learning_rate"}:
            self._is_stepped = True  # a rate that changes once is likely to change after every round
            if self._trainer.boosters[0].try_to_set_rate(rate := float(setting["learning_rate"])):
                self._rate = rate
                return
        self.make_fitted()
        self._start_trainer()

    def read_scores(self) -> list[np.ndarray]:
        """Return each measured table's scores as [score][row]. Without `is_stepped`, later rounds may be in them."""
        return [watch.tables[False].scores.read_scores() for watch in self._trainer.monitor.watches[0].values()]

    def make_fitted(self) -> Fitted | None:
        """Return the model of all finished rounds, or None if there are none."""
        if self.n_rounds > (0 if self._fitted is None else self._fitted.model.n_rounds):
            if self.is_inherited:  # calibrating a model scores the rows, which must not wait for the parent's threads
                self._trainer.boosters[0].backend = open_backend(self._request.config.device, 1)
            history = copy_history(self._trainer.monitor.history, stop=self.n_rounds)
            [fitted] = self._trainer.make_fitted(self.n_rounds)
            self._fitted = fitted._replace(history=history or None, learning_rate=self._rate)
        return self._fitted

    def close(self, error: BaseException | None = None) -> None:
        """Free the memory and the threads. If `error` ended the fit, a backend may raise a plainer one in its place."""
        _free(self._clean_up, self._process_id, error)


def _free(clean_up: ExitStack, process_id: int, error: BaseException | None) -> None:
    if os.getpid() != process_id:
        _inherited.append(clean_up)
    else:
        clean_up.__exit__(None if error is None else type(error), error, None if error is None else error.__traceback__)
