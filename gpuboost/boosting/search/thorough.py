"""The search of a thorough fit. It tries a list of settings, some with generated columns, on the same folds."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from gpuboost.boosting import defaults
from gpuboost.boosting.boosters.constraints import may_derive
from gpuboost.boosting.folds import Fold, make_split_folds
from gpuboost.boosting.progress import SharedBar, show_nothing
from gpuboost.boosting.request import Request
from gpuboost.boosting.search.held_out import adapt_metrics, find_judge
from gpuboost.boosting.search.periods import try_latest_rows, try_scattered_times
from gpuboost.boosting.search.trials import Trial, find_round_factor, try_setting
from gpuboost.boosting.search.variants import VARIANTS, make_setting
from gpuboost.boosting.trainer import Scores, Trainer
from gpuboost.boosting.training_data import TrainingData
from gpuboost.data.binning.binned_table import BinnedTable
from gpuboost.data.dataset import Binning
from gpuboost.data.generating import generate_columns
from gpuboost.data.holdout import split_for_search
from gpuboost.data.tables.sparse import is_any_sparse
from gpuboost.objectives.base import make_objective

_ENOUGH_HELD_ROWS = 5000  # it takes more rows to tell settings apart than to find the rounds of one


class Entry(NamedTuple):
    """A variant that was tried."""

    request: Request  # it fits the variant to all rows
    trial: Trial
    has_generated_columns: bool


class ThoroughSearch:
    """Tries the variants on a table of `eval_set`, or else on held-out rows. `clean_up` frees the devices."""

    def __init__(self, request: Request, clean_up: ExitStack) -> None:
        judge, _ = find_judge(request)
        request = request.with_holdout_chosen() if judge is None else request
        self._request, self._clean_up, self.holdout = request, clean_up, request.holdout
        self.uses_eval_set = judge is not None
        self._evaluations = [] if judge is None else [request.data.evaluations[judge]]
        labels, seed = request.data.labels, request.config.seed
        splits = split_for_search(labels, request.holdout, seed, _ENOUGH_HELD_ROWS) if judge is None else []
        self._splits = splits
        self.has_rows = self.uses_eval_set or bool(self._splits)
        self._stopping, self.doubts = adapt_metrics(request, splits[0]) if splits else (request.stopping, ())
        self._backends = clean_up.enter_context(request.open_backends(max(len(self._splits), 1)))
        self._folds: dict[Any, list[Fold]] = {}  # by table, as the generated columns make a second one

    def try_variants(self, final: Request, X: Any, bar: SharedBar) -> list[Entry]:
        """Return an entry for each variant. Skip one that equals an earlier one once the user's parameters apply."""
        entries: list[Entry] = []
        wide = plain = final.data
        for stage, variant in enumerate(VARIANTS):
            bar.set_title(f"Trying setting {stage + 1} of {len(VARIANTS)} on {final.config.device}")
            if stage == 1:
                wide = self._add_columns(X, entries[0].trial.gains)
            request = final._replace(data=wide if variant.generates else plain)
            setting, is_wide = make_setting(request, variant), request.data is not plain
            if any((each.trial.setting, each.has_generated_columns) == (setting, is_wide) for each in entries):
                continue
            request = request.with_setting(setting)
            if request.stopping.is_automatic:
                limit = defaults.limit_rounds(final.parameters, request.config.learning_rate)
                request = request._replace(stopping=request.stopping._replace(n_rounds=limit))
            stopping = self._stopping._replace(n_rounds=request.stopping.n_rounds)
            trying = request._replace(stopping=stopping, show_progress=bar.make_part(stage, 1))
            wanted: Any = ["scores", "calibration", *(["gains"] if stage == 0 else [])]
            trial = try_setting(trying, setting, self._make_folds(request.data), wanted)
            assert trial is not None
            entries.append(Entry(request, trial, is_wide))
        return entries

    def check_rounds(self, entry: Entry) -> Entry:
        """Return the entry with more rounds, if the rows are held out by time and scattered times choose more."""
        if self.uses_eval_set or self.holdout.times is None:
            return entry
        request = entry.request._replace(holdout=self.holdout, show_progress=show_nothing)
        scattered = try_scattered_times(request, entry.trial.setting)
        if scattered.n_rounds <= entry.trial.n_rounds:
            return entry
        return entry._replace(trial=try_latest_rows(request, scattered))

    def score_held_rows(self, entry: Entry, n_rounds: int) -> Scores:
        """Return the held-out scores that match a fit of this variant to all rows for `n_rounds` rounds."""
        folds = self._make_folds(entry.request.data)
        stopping = self._stopping.fixed_at(max(round(n_rounds / find_round_factor(entry.request, folds)), 1))
        request = entry.request._replace(stopping=stopping, show_progress=show_nothing)
        trial = try_setting(request, entry.trial.setting, folds, ["scores"])
        assert trial is not None
        return trial.scores

    @contextmanager
    def open_evaluator(self) -> Iterator[Trainer]:
        """Yield a trainer that has run no round. It measures and calibrates any scores of the held-out rows."""
        folds = self._make_folds(self._request.data)
        with self._request.open_backends(len(folds)) as backends:
            yield self._request._replace(stopping=self._stopping).start(backends, folds)

    def _make_folds(self, data: TrainingData) -> Sequence[Fold]:
        if data.table not in self._folds and self._splits:
            self._folds[data.table] = make_split_folds(data, self._backends, self._splits)
        elif data.table not in self._folds:
            request = self._request._replace(data=data._replace(evaluations=self._evaluations))
            self._folds[data.table] = [request.make_whole_fold(self._backends[0], self._clean_up, judge=0)]
        return self._folds[data.table]

    def _add_columns(self, X: Any, gains: np.ndarray | None) -> TrainingData:
        """Return the data with columns generated from those of the highest gains, or unchanged if there are none."""
        parameters, data, config = self._request.parameters, self._request.data, self._request.config
        table = data.table
        assert isinstance(table, BinnedTable) and gains is not None
        if is_any_sparse(X):
            return data
        objective, labels = make_objective(config.objective, data.labels)
        is_allowed = may_derive(parameters["monotone_constraints"], parameters["interaction_constraints"], table.schema)
        binning = Binning(config.max_bin, None, config.device, config.n_jobs)
        responses = objective.list_responses(labels)
        wide = generate_columns(X, table, responses, gains[: table.schema.n_columns], is_allowed, binning)
        if wide is None:
            return data
        self._clean_up.callback(wide.release)
        return data._replace(table=wide)
