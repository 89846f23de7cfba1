"""The settings of one boosted model."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuboost.data.category_pairs import Pair
from gpuboost.formulas.layouts.workspace import FeatureChoice, Rules
from gpuboost.objectives.base import ObjectiveChoice
from gpuboost.trees.grower import Shape


class Dropout(NamedTuple):
    rate_drop: float = 0.1
    skip_drop: float = 0.0
    one_drop: bool = False
    normalize_type: str = "tree"
    sample_type: str = "uniform"


@dataclass(frozen=True, eq=False)
class Config:
    """The parameters that shape a model, with no "auto" left. The number of rounds is in a `Stopping`."""

    booster: str
    objective: ObjectiveChoice
    learning_rate: float
    rules: Rules
    features: FeatureChoice  # the constraints and the column sampling. A linear model reads only `directions`
    seed: int
    balances_total: bool

    # Only trees use these.
    max_bin: int
    shape: Shape
    gamma: float
    subsample: float
    gradient_rates: tuple[float, float] | None  # top_rate and other_rate, under one-side sampling
    column_fractions: tuple[float, float, float]  # colsample_bytree, colsample_bylevel and colsample_bynode
    has_vector_leaves: bool
    uses_target_statistics: bool
    pairs: tuple[Pair, ...]  # of categorical columns
    counts_categories: bool
    dropout: Dropout

    # These never change the model.
    devices: tuple[str, ...]  # "cpu" alone, or one or more "cuda:N", which take the folds in turn
    n_jobs: int | None

    @property
    def device(self) -> str:
        """The device of a fit that has only one fold."""
        return self.devices[0]
