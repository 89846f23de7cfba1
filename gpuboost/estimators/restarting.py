"""Starting a fit again on the CPU, when its device is "auto" and the GPU is full or taken."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils import check_random_state

from gpuboost.backends.fallback import run_or_restart

Fit = TypeVar("Fit", bound=Callable[..., Any])


def restarts_on_cpu(fit: Fit) -> Fit:
    """For a function whose first argument is the estimator, and which changes it only once it has succeeded."""

    @functools.wraps(fit)
    def fit_or_restart(estimator: Any, /, *arguments: Any, **keywords: Any) -> Any:
        work = functools.partial(fit, estimator, *arguments, **keywords)
        if not isinstance(estimator.random_state, np.random.RandomState | None):
            return run_or_restart(estimator.device, work)
        # The second attempt must draw the first one's seed, or the model would depend on the GPU's state.
        generator = check_random_state(estimator.random_state)
        rewind = functools.partial(generator.set_state, generator.get_state(legacy=False))
        return run_or_restart(estimator.device, work, rewind)

    return cast(Fit, fit_or_restart)
