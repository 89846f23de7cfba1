"""From an estimator's `device` parameter to the device that does the work."""

import functools
import re
import warnings

from gpuboost.backends.cuda import cards, runtime
from gpuboost.backends.fallback import gpu_has_refused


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

    n_usable, problem = runtime.probe()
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
    n_usable, problem = runtime.probe()
    if n_usable:
        return "cuda:0"
    _warn_once_of_idle_gpu(problem)
    return "cpu"


@functools.cache
def _warn_once_of_idle_gpu(problem: str | None) -> None:
    if installed := cards.installed_cards():
        warnings.warn(
            f'gpuboost is using the CPU, though this machine has a GPU ({installed[0].name}). {problem} device="cpu" '
            "silences this warning.",
            stacklevel=4,
        )
