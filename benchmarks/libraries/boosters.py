"""boosters' gradient boosted trees."""

from importlib.metadata import version

import boosters
import numpy as np

from benchmarks.libraries.adapter import Adapter, Features


class Boosters(Adapter):
    version = version("boosters")
    sparsity_threshold = 0.9  # its default. Version 0.1.0 mispredicts the zeros of a column that is sparser than this

    def fit(self, X: Features, y: np.ndarray) -> None:
        settings = self.settings.for_softmax_hessian(1)
        strategies = boosters.GrowthStrategy
        config = boosters.GBDTConfig(
            objective=self._make_objective(),
            n_estimators=settings.rounds,
            learning_rate=settings.learning_rate,
            growth_strategy=strategies.Leafwise if settings.max_leaves else strategies.Depthwise,
            max_depth=settings.depth,
            n_leaves=settings.leaves,
            max_bins=settings.value_bins + 1,
            min_child_weight=settings.min_child_weight,
            min_samples_leaf=settings.min_rows,
            l1=0.0,
            l2=settings.reg_lambda,
            min_gain_to_split=0.0,
            subsample=1.0,
            colsample_bytree=1.0,
            sparsity_threshold=self.sparsity_threshold,
            seed=settings.seed,
        )
        self.model = boosters.GBDTModel.train(boosters.Dataset(X, y), config, n_threads=settings.threads)

    def _make_objective(self) -> boosters.Objective:
        if self.settings.task == "multiclass":
            return boosters.Objective.softmax(self.settings.classes)
        return boosters.Objective.logistic() if self.settings.task == "binary" else boosters.Objective.squared()

    def predict(self, X: Features) -> np.ndarray:
        predictions = self.model.predict(boosters.Dataset(X), n_threads=self.settings.threads)
        return predictions if self.settings.task == "multiclass" else predictions[:, 0]
