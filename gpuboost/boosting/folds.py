"""The rows that a booster trains on, and the tables that it is measured on."""

from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

from gpuboost.backends.protocol import Backend
from gpuboost.boosting.boosters.base import Cells, Rows
from gpuboost.boosting.training_data import TrainingData
from gpuboost.data.binning.binned_table import BinnedTable
from gpuboost.data.holdout import Split
from gpuboost.data.labels import Labels
from gpuboost.data.schema import Schema


class Fold(NamedTuple):
    """The rows of one booster. A final fit has one fold, and a search or a cross-validation may have several."""

    training: Rows
    measured: dict[str, Rows]  # the tables whose metrics are recorded, by name
    judge: str | None = None  # the name of the table that decides the best round
    schema: Schema | None = None  # it replaces the table's, if the fold has learned text scores of its own

    @property
    def judged(self) -> Rows:
        assert self.judge is not None
        return self.measured[self.judge]


def place_all_rows(data: TrainingData, backend: Backend) -> Rows:
    return _make_training_rows(data, backend, data.table.place(backend, data.labels.kept_rows), data.labels)


def _make_training_rows(data: TrainingData, backend: Backend, cells: Cells, labels: Labels) -> Rows:
    if isinstance(data.table, BinnedTable) and data.table.as_predicted:
        return Rows(data.table.score_as_predicted(backend, cells, labels.given_rows), labels, cells)
    return Rows(cells, labels)


def make_split_folds(
    data: TrainingData, backends: Sequence[Backend], splits: Sequence[Split], name: str = "test"
) -> list[Fold]:
    """Return a fold for each split, judged by its held-out rows under `name`. The backends take the folds in turn."""
    placed = [(backend, data.table.place(backend, data.labels.kept_rows)) for backend in backends]
    folds = []
    for split, (backend, cells) in zip(splits, cycle(placed)):
        kept, held = (Rows(data.table.take(backend, cells, side), data.labels.take(side)) for side in split)
        if data.text_learner is None:
            schema, kept = None, _make_training_rows(data, backend, kept.cells, kept.labels)
        else:
            own = data.text_learner.score_fold(
                backend, data.table.schema, data.table.cuts, kept.cells, held.cells, kept.labels.given_rows
            )
            schema, kept = own.schema, Rows(own.kept, kept.labels, own.kept_out_of_fold)
            held = Rows(own.held, held.labels)
        folds.append(Fold(kept, {name: held}, name, schema))
    return folds
