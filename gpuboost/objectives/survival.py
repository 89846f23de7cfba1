"""What the losses for a time to an event share. Their score is a risk: the higher, the sooner."""

import numpy as np

from gpuboost.objectives.base import SURVIVAL, JointObjective


class Survival(JointObjective):
    task = SURVIVAL

    def check_targets(self, values: np.ndarray) -> None:
        if not np.isfinite(values[:, 1]).any():
            raise ValueError("y has no event: every row is censored, so no row is known to fail before another.")

    def find_survival(self, scores: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The probability of outliving each time, as [row][time]."""
        raise NotImplementedError

    def find_medians(self, scores: np.ndarray) -> np.ndarray:
        """The first time at which that is a half or less, or infinity."""
        raise NotImplementedError
