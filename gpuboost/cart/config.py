"""Everything that decides the fit of a single tree, a forest or AdaBoost besides its rows.

Each field but `seed` is the estimator's parameter of that name, already checked. A field has a default if some
estimator lacks that parameter.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

from gpuboost.backends.choice import DeviceChoice
from gpuboost.limits import MAX_BIN


@dataclass(frozen=True, eq=False, kw_only=True)
class TreeConfig:
    criterion: str
    max_depth: int | None
    min_samples_split: float
    min_samples_leaf: float
    min_weight_fraction_leaf: float
    max_features: float | str | None
    max_leaf_nodes: int | None
    min_impurity_decrease: float
    ccp_alpha: float | str
    monotonic_cst: Any
    max_bin: int | None
    categorical_features: Any
    device: DeviceChoice
    n_jobs: int | None
    verbose: int
    seed: int
    splitter: str = "best"
    class_weight: Any = None
    prune_criterion: str | None = None
    ccp_folds: int | None = None
    ccp_rule: str = "least_error"
    missing: str = "learned"
    max_surrogates: int | None = None
    shuffles_lots: ClassVar[bool] = False  # if false, a tie between two splits goes to the first column

    @property
    def bin_limit(self) -> int:
        return int(self.max_bin or MAX_BIN)

    @property
    def balances_each_sample(self) -> bool:
        """Whether each tree of a forest balances the classes among the rows that it drew."""
        return isinstance(self.class_weight, str) and self.class_weight == "balanced_subsample"


@dataclass(frozen=True, eq=False, kw_only=True)
class ForestConfig(TreeConfig):
    n_estimators: int
    bootstrap: bool
    max_samples: float | None
    oob_score: Any
    warm_start: bool
    voting: str = "soft"
    shuffles_lots = True


@dataclass(frozen=True, eq=False, kw_only=True)
class AdaBoostConfig(TreeConfig):
    n_estimators: int
    learning_rate: float
    resample: bool
