"""Going over to the CPU when a GPU that was only preferred turns out to be full or taken."""

import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from gpuboost.backends.cuda.driver import GPU_REFUSALS

Result = TypeVar("Result")

# None outside `run_or_restart`.
_gpu_has_refused: ContextVar[bool | None] = ContextVar("gpu_has_refused", default=None)


def gpu_has_refused() -> bool:
    """Whether "auto" has to mean the CPU, because this work has failed on the GPU already."""
    return bool(_gpu_has_refused.get())


def run_or_restart(device: object, work: Callable[[], Result], rewind: Callable[[], object] = lambda: None) -> Result:
    """Run `work`. If `device` is "auto" and the GPU refuses the work, warn, `rewind` and run it again on the CPU.

    No check beforehand could replace this: kernels load and memory is taken all through a fit.
    """
    is_nested = _gpu_has_refused.get() is not None  # then the larger work starts again as a whole
    if is_nested or not (isinstance(device, str) and device == "auto"):
        return work()
    token = _gpu_has_refused.set(False)
    try:
        try:
            return work()
        except GPU_REFUSALS as error:
            warn_of_refusal(error)
        # Outside the handler, whose traceback would keep the first attempt's memory.
        _gpu_has_refused.set(True)
        rewind()
        return work()
    finally:
        _gpu_has_refused.reset(token)


def warn_of_refusal(error: Exception, depth: int = 0) -> None:
    """`depth` counts further frames between the user's call and this one."""
    warnings.warn(f"gpuboost is using the CPU. {error}", stacklevel=4 + depth)
