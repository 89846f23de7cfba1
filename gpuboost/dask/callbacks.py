"""The user's callbacks run on the client, once for each round, while the workers wait for their answer."""

from collections.abc import Sequence

from gpuboost.boosting.boosters.base import Fitted, History
from gpuboost.boosting.monitoring import Callback, Round, merge_histories, wants_stop
from gpuboost.collective import Collective
from gpuboost.dask.station import Station


class WorkerCallback:
    """A worker's stand-in for all the user's callbacks. It sends the client only the values that are new."""

    def __init__(self, station: Station, collective: Collective) -> None:
        self._station = station
        self._collective = collective
        self._n_sent = 0

    def __call__(self, finished: Round) -> bool:
        news = {
            table: {name: values[self._n_sent :] for name, values in by_metric.items()}
            for table, by_metric in finished.evals_result.items()
        }
        self._n_sent = finished.iteration + 1
        return any(self._collective.gather(self._station.ask("round", Round(finished.iteration, news))))


class ClientCallbacks:
    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self._callbacks = callbacks
        self._history: History = {}
        self._last_iteration = -1
        self._stops = False

    def show(self, news: Round) -> bool:
        """Whether to stop. A round that is replayed after a loss gets the answer that it had."""
        if news.iteration > self._last_iteration:
            for table, by_metric in news.evals_result.items():
                for name, values in by_metric.items():
                    self._history.setdefault(table, {}).setdefault(name, []).extend(values)
            self._last_iteration = news.iteration
            self._stops = wants_stop(self._callbacks, Round(news.iteration, self._history))
        return self._stops and news.iteration == self._last_iteration

    def add_history(self, fitted: Fitted) -> Fitted:
        """Return the fit with any entries that the callbacks added to its history."""
        return fitted._replace(history=merge_histories(fitted.history or {}, self._history) or None)
