"""From an estimator's `device` parameter to the device that does the work."""

import functools
import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from gpuboost.backends.cuda.runtime import cards, discovery
from gpuboost.backends.cuda.runtime.driver import GPU_REFUSALS
from gpuboost.warning import warn


def is_device_name(device: object) -> bool:
    return isinstance(device, str) and re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device) is not None


def check_device_name(device: object) -> None:
    if not is_device_name(device):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or a numbered GPU such as "cuda:1", not {device!r}.')


def choose_device(device: str, *, gpu_is_faster: bool, data_device: int | None, fall_back: bool = False) -> str:
    """Return "cpu" or "cuda:N".

    `data_device` is the GPU that holds the input, or None for host data. `fall_back` is for prediction: a fitted
    model runs on any machine, so the GPU that it names is only a preference.
    """
    check_device_name(device)
    if device == "cpu" or (device == "auto" and gpu_has_refused()):
        return "cpu"
    if device == "auto":
        if data_device is not None:
            return f"cuda:{data_device}"
        return _gpu_if_usable() if gpu_is_faster else "cpu"

    n_usable, problem = discovery.probe()
    if n_usable == 0:
        if fall_back:
            return "cpu"
        raise RuntimeError(f"device={device!r} needs a usable NVIDIA GPU. {problem}")
    index = (data_device or 0) if device == "cuda" else int(device.removeprefix("cuda:"))
    if fall_back:
        if data_device is not None:
            return f"cuda:{data_device}"
        return f"cuda:{index if index < n_usable else 0}"
    if index >= n_usable:
        usable = ", ".join(f"cuda:{number}" for number in range(n_usable))
        raise ValueError(
            f"device={device!r} asks for cuda:{index}, but the usable GPUs are: {usable}. See gpuboost.devices()."
        )
    if data_device not in (None, index):
        raise ValueError(
            f'device={device!r}, but the data is on cuda:{data_device}. Move the data, or use device="cuda".'
        )
    return f"cuda:{index}"


def _gpu_if_usable() -> str:
    n_usable, problem = discovery.probe()
    if n_usable:
        return "cuda:0"
    _warn_once_of_idle_gpu(problem)
    return "cpu"


@functools.cache
def _warn_once_of_idle_gpu(problem: str | None) -> None:
    if installed := cards.installed_cards():
        warn(
            f'gpuboost is using the CPU, though this machine has a GPU ({installed[0].name}). {problem} device="cpu" '
            "silences this warning."
        )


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


def warn_of_refusal(error: Exception) -> None:
    warn(f"gpuboost is using the CPU. {error}")
