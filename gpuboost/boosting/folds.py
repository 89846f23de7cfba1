"""The rows that a booster trains on, and the tables that it is measured on."""

from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

from gpuboost.backends.protocol import Backend
from gpuboost.boosting.boosters.base import Rows
from gpuboost.boosting.training_data import TrainingData
from gpuboost.data.holdout import Split


class Fold(NamedTuple):
    """The rows of one booster. A final fit has one fold, and a search or a cross-validation may have several."""

    training: Rows
    measured: dict[str, Rows]  # the tables whose metrics are recorded, by name
    judge: str | None = None  # the name of the table that decides the best round

    @property
    def judged(self) -> Rows:
        assert self.judge is not None
        return self.measured[self.judge]


def place_all_rows(data: TrainingData, backend: Backend) -> Rows:
    return Rows(data.table.place(backend, data.labels.kept_rows), data.labels)


def make_split_folds(
    data: TrainingData, backends: Sequence[Backend], splits: Sequence[Split], name: str = "test"
) -> list[Fold]:
    """Return a fold for each split, judged by its held-out rows under `name`. The backends take the folds in turn."""
    placed = [(backend, place_all_rows(data, backend).cells) for backend in backends]
    folds = []
    for split, (backend, cells) in zip(splits, cycle(placed)):
        kept, held = (Rows(data.table.take(backend, cells, side), data.labels.take(side)) for side in split)
        folds.append(Fold(kept, {name: held}, name))
    return folds
