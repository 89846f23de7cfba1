"""Everything that decides a boosting fit besides its rows, frozen, with no "auto" left."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpuboost.data.holdout import Holdout
from gpuboost.formulas.layouts.workspace import FeatureChoice, Rules
from gpuboost.objectives.base import ObjectiveChoice
from gpuboost.objectives.metrics import Metric
from gpuboost.trees.grower import Shape


class Dropout(NamedTuple):
    rate_drop: float = 0.1
    skip_drop: float = 0.0
    one_drop: bool = False
    normalize_type: str = "tree"
    sample_type: str = "uniform"


@dataclass(frozen=True, eq=False)
class Config:
    booster: str
    objective: ObjectiveChoice
    learning_rate: float
    rules: Rules
    seed: int
    balances_total: bool

    # When to stop.
    n_rounds: int  # the most
    chooses_rounds: bool  # on held-out rows, unless `patience` is given
    open_to_trial: tuple[str, ...]  # the "auto" parameters that held-out rows may change as well
    keeps_searched_trees: bool  # after a search on one split, only their leaves are fitted again
    patience: int | None
    ends_when_flat: bool  # patience also runs out over rounds that gain next to nothing
    holdout: Holdout
    metrics: list[Metric]  # the last decides
    names_metrics: bool  # the user does. The training rows are then measured, if no other table is
    callbacks: tuple[Callable[[Any], Any], ...]

    # Trees.
    max_bin: int
    shape: Shape
    gamma: float
    subsample: float
    gradient_rates: tuple[float, float] | None  # for one-side sampling
    column_fractions: tuple[float, float, float]  # for a tree, a level and a node
    features: FeatureChoice
    has_vector_leaves: bool
    uses_target_statistics: bool
    dropout: Dropout

    # These never change the model.
    devices: tuple[str, ...]  # "cpu" alone, or one or more "cuda:N", which take the folds in turn
    n_jobs: int | None
    shows_progress: bool
    progress_stream: Any = None  # the bar's file, if it is not stderr

    @property
    def device(self) -> str:
        """Where a single booster works."""
        return self.devices[0]
