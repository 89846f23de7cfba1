"""The base class of the losses for a time to an event. A score is a risk: a higher one means an earlier event."""

import numpy as np

from gpuboost.objectives.base import SURVIVAL, JointObjective


class Survival(JointObjective):
    task = SURVIVAL

    def check_targets(self, values: np.ndarray) -> None:
        if not np.isfinite(values[:, 1]).any():
            raise ValueError("y has no event: every row is censored, so no row is known to fail before another.")

    def find_survival(self, scores: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return each row's probability of outliving each time, as [row][time]."""
        raise NotImplementedError

    def find_medians(self, scores: np.ndarray) -> np.ndarray:
        """Return the first time at which each row's probability of survival is a half or less, or else infinity."""
        raise NotImplementedError
