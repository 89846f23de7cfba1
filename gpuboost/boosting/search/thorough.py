"""The search of a thorough fit. It tries members that see different columns, all on the same folds."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

from gpuboost.backends.protocol import Backend
from gpuboost.boosting.boosters.base import Rows
from gpuboost.boosting.boosters.constraints import may_derive
from gpuboost.boosting.folds import Fold, make_split_folds
from gpuboost.boosting.progress import SharedBar, show_nothing
from gpuboost.boosting.request import Request, Setting
from gpuboost.boosting.search.categories import is_open, name_pairs, suggest_counts, suggest_pairs
from gpuboost.boosting.search.held_out import adapt_metrics, find_judge, thin_out
from gpuboost.boosting.search.periods import try_latest_rows, try_scattered_times
from gpuboost.boosting.search.standard import make_first_setting, try_rate_and_sampling
from gpuboost.boosting.search.trials import Trial, Wanted, challenge, find_round_factor, try_setting
from gpuboost.boosting.search.variants import PAIRS, VARIANTS, Variant, double_rate, vary_depth
from gpuboost.boosting.trainer import Scores, Trainer
from gpuboost.boosting.training_data import list_responses
from gpuboost.data.appending import Appendix
from gpuboost.data.binning.binned_table import BinnedTable
from gpuboost.data.generating import Generator, Options
from gpuboost.data.holdout import split_for_search

_WANTED: list[Wanted] = ["scores", "calibration"]


class Entry(NamedTuple):
    """A variant that was tried."""

    request: Request  # it fits the variant to all rows
    trial: Trial
    columns: str = ""  # the kind of generated columns that it sees
    appendix: Appendix | None = None


class ThoroughSearch:
    """Tries the variants on a table of `eval_set`, or else on held-out rows. `clean_up` frees the devices."""

    def __init__(self, request: Request, clean_up: ExitStack) -> None:
        judge, _ = find_judge(request)
        request = request.with_holdout_chosen() if judge is None else request
        self._request, self.holdout = request, request.holdout
        self.uses_eval_set = judge is not None
        self._evaluations = [] if judge is None else [request.data.evaluations[judge]]
        labels, seed = request.data.labels, request.config.seed
        splits = split_for_search(labels, request.holdout, seed) if judge is None else []
        self.has_rows = self.uses_eval_set or bool(splits)
        self._stopping, self.doubts = adapt_metrics(request, splits[0]) if splits else (request.stopping, ())
        self._stopping, splits = thin_out(request, self._stopping, splits) if splits else (self._stopping, splits)
        self._backends = clean_up.enter_context(request.open_backends(max(len(splits), 1)))
        self._folds = make_split_folds(request.data, self._backends, splits) if splits else []
        self._folds += [self._make_whole_fold(request, self._backends[0], clean_up)] if self.uses_eval_set else []

    def try_variants(self, final: Request, X: Any, bar: SharedBar) -> list[Entry]:
        """Return the entry of the user's own columns, and one for each variant that this table allows."""
        bar.set_title(f"Trying member 1 of {len(VARIANTS) + 1} on {final.config.device}")
        trying, folds = final._replace(stopping=self._stopping, show_progress=show_nothing), self._folds
        wanted: list[Wanted] = [*_WANTED, "gains"]
        first = try_rate_and_sampling(trying, make_first_setting(final), folds, wanted)
        first = challenge(trying, first, suggest_pairs(final, folds[0]), folds, wanted)
        entries, generator = [Entry(final.with_setting(first.setting), first)], self._make_generator(X, first)
        for stage, variant in enumerate(VARIANTS, 1):
            bar.set_title(f"Trying member {stage + 1} of {len(VARIANTS) + 1} on {final.config.device}")
            if (entry := self._plan(entries[0], variant, generator)) is not None:
                trying = entry.request._replace(stopping=self._stopping, show_progress=bar.make_part(stage, 1))
                entries.append(entry._replace(trial=self._try(entry, trying)))
        return entries

    def _plan(self, first: Entry, variant: Variant, generator: Generator | None) -> Entry | None:
        """Return the variant's entry before its trial, or None if it has nothing that the first lacks."""
        request, appendix = first.request, None
        setting = vary_depth(request, first.trial, variant)
        if generator is not None and variant.columns == PAIRS:
            setting = setting | self._choose_categories(generator)
        elif variant.columns:
            if generator is None or (appendix := generator.make_appendix(variant.columns)) is None:
                return None
            request = request._replace(data=request.data._replace(table=appendix.table))
        if appendix is None and setting == first.trial.setting:
            return None
        setting = double_rate(request, setting)
        return Entry(request.with_setting(setting), Trial(setting, 0), variant.columns, appendix)

    def _choose_categories(self, generator: Generator) -> Setting:
        request = self._request
        pairs = generator.list_pairs() if is_open(request, "category_pairs") else []
        setting = name_pairs(request, pairs)
        return setting | suggest_counts(request.with_setting(setting))

    def _try(self, entry: Entry, request: Request) -> Trial:
        with ExitStack() as clean_up:  # the folds with generated columns last only as long as their trial
            backends = clean_up.enter_context(request.open_backends(len(self._folds)))
            if entry.appendix is None:
                folds = self._folds
            elif self.uses_eval_set:
                folds = [self._make_whole_fold(request, backends[0], clean_up)]
            else:
                folds = list(map(partial(_widen_fold, entry.appendix), self._folds, cycle(backends)))
            trial = try_setting(request, entry.trial.setting, folds, _WANTED)
        assert trial is not None
        return trial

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
        stopping = self._stopping.fixed_at(max(round(n_rounds / find_round_factor(entry.request, self._folds)), 1))
        return self._try(entry, entry.request._replace(stopping=stopping, show_progress=show_nothing)).scores

    @contextmanager
    def open_evaluator(self) -> Iterator[Trainer]:
        """Yield a trainer that has run no round. It measures and calibrates any scores of the held-out rows."""
        with self._request.open_backends(len(self._folds)) as backends:
            yield self._request._replace(stopping=self._stopping).start(backends, self._folds)

    def _make_whole_fold(self, request: Request, backend: Backend, clean_up: ExitStack) -> Fold:
        data = request.data._replace(evaluations=self._evaluations)
        return request._replace(data=data).make_whole_fold(backend, clean_up, judge=0)

    def _make_generator(self, X: Any, first: Trial) -> Generator | None:
        parameters, data, config = self._request.parameters, self._request.data, self._request.config
        table = data.table
        assert isinstance(table, BinnedTable) and first.gains is not None
        if table.bins.is_sparse or table.schema.was_sparse:
            return None
        is_allowed = may_derive(parameters["monotone_constraints"], parameters["interaction_constraints"], table.schema)
        respond, gains = partial(list_responses, config.objective), first.gains[: table.schema.n_columns]
        options = Options(is_allowed, config.uses_target_statistics, config.max_bin, config.n_jobs)
        return Generator(X, table, data.labels, respond, gains, options)


def _widen_fold(appendix: Appendix, fold: Fold, backend: Backend) -> Fold:
    """Return the fold with generated columns. Only its training rows teach those that are fitted to the target."""
    table, training = appendix.table, fold.training
    columns = appendix.learn(kept := table.find_rows(training.labels.given_rows))

    def widen(rows: Rows) -> Rows:
        places = table.find_rows(rows.labels.given_rows)
        return Rows(appendix.append(backend, rows.cells, places, columns.as_predicted), rows.labels)

    wide = widen(training)
    if columns.out_of_fold or training.out_of_fold is not None:
        cells = columns.as_predicted | columns.out_of_fold
        wide = wide._replace(out_of_fold=appendix.append(backend, training.as_unseen().cells, kept, cells))
    own = (fold.schema or table.schema).derived[: len(table.schema.derived) - len(columns.derived)]
    measured = {name: widen(rows) for name, rows in fold.measured.items()}
    return Fold(wide, measured, fold.judge, replace(table.schema, derived=own + columns.derived))
