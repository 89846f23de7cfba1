"""Turning an estimator's `device` parameter into the devices that do the work."""

import functools
import re
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from gpuboost.backends.cuda.runtime import cards, discovery
from gpuboost.backends.cuda.runtime.driver import GPU_REFUSALS
from gpuboost.warning import warn

DeviceChoice = str | Sequence[str]  # a name, or a list of numbered GPUs


class _Roster(NamedTuple):
    """The GPUs of a fit whose `device` is a list. One that is named twice counts as two."""

    named: list[str]
    remaining: list[str]  # the GPUs that have not refused any of the fit's work


# This is None except during a fit on a list of GPUs.
_roster: ContextVar[_Roster | None] = ContextVar("roster", default=None)


def is_device_name(device: object) -> bool:
    return isinstance(device, str) and re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device) is not None


def is_gpu_list(device: object) -> bool:
    if not (isinstance(device, list | tuple) and device):
        return False
    return all(is_device_name(each) and each.startswith("cuda:") for each in device)


def check_device_name(device: object) -> None:
    if not is_device_name(device):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or a numbered GPU such as "cuda:1", not {device!r}.')


def choose_device(
    device: DeviceChoice, *, gpu_is_faster: bool, data_device: int | None, fall_back: bool = False
) -> str:
    """Return "cpu" or "cuda:N". From a list, choose the GPU that holds the data, or else the first one.

    `data_device` is the GPU that holds the input, or None for host data. `fall_back` is for prediction: a fitted
    model runs on any machine, so the GPU that it names is only a preference.
    """
    if not isinstance(device, list | tuple):
        check_device_name(device)
    elif not is_gpu_list(device):
        raise ValueError(f'device must list one or more numbered GPUs, such as ["cuda:0", "cuda:1"], not {device!r}.')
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
    usable = [f"cuda:{index}" for index in range(n_usable)]
    home = None if data_device is None else f"cuda:{data_device}"
    named = [home or "cuda:0"] if device == "cuda" else _list_named(device)
    if fall_back:
        return home or next((each for each in named if each in usable), "cuda:0")
    if missing := [each for each in named if each not in usable]:
        raise ValueError(
            f"device={device!r} asks for {missing[0]}, but the usable GPUs are: {', '.join(usable)}. "
            "See gpuboost.devices()."
        )
    roster = _roster.get()  # within a fit on several GPUs, a table may move from any of them to another
    if home not in (None, *named, *(roster.named if roster else ())):
        advice = 'use device="cuda"' if isinstance(device, str) else f"add {home} to the list"
        raise ValueError(f"device={device!r}, but the data is on {home}. Move the data, or {advice}.")
    remaining = named if isinstance(device, str) else list_remaining(device)
    return home if home in remaining else remaining[0]


def list_devices(device: DeviceChoice, first: str) -> tuple[str, ...]:
    """Return `first`, which `choose_device` gave, followed by the other listed GPUs that this machine can use."""
    if isinstance(device, str) or first == "cpu":
        return (first,)
    usable = [f"cuda:{index}" for index in range(discovery.probe().n_usable)]
    others = [each for each in list_remaining(device) if each in usable]
    if first in others:
        others.remove(first)
    return (first, *others)


def list_remaining(gpus: Sequence[str]) -> list[str]:
    """Return the GPUs of a list, without those that have refused work in this fit."""
    named, roster = _list_named(gpus), _roster.get()
    return list(roster.remaining) if roster is not None and roster.named == named else named


def _list_named(gpus: DeviceChoice) -> list[str]:
    return [f"cuda:{int(each.removeprefix('cuda:'))}" for each in ([gpus] if isinstance(gpus, str) else gpus)]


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

# This is None outside `run_or_restart`.
_gpu_has_refused: ContextVar[bool | None] = ContextVar("gpu_has_refused", default=None)


def gpu_has_refused() -> bool:
    """Whether "auto" has to mean the CPU, because this work has failed on the GPU already."""
    return bool(_gpu_has_refused.get())


def run_or_restart(device: Any, work: Callable[[], Result], rewind: Callable[[], object] = lambda: None) -> Result:
    """Run `work`. If a GPU refuses it, warn, `rewind` and retry: on the CPU for "auto", or on a list's other GPUs.

    No check beforehand could replace this, because kernels are loaded and memory is taken all through a fit.
    """
    if is_gpu_list(device):
        return _run_on_remaining(_list_named(device), work, rewind)
    is_nested = _gpu_has_refused.get() is not None  # if so, the outer call restarts the whole work
    if is_nested or not (isinstance(device, str) and device == "auto"):
        return work()
    token = _gpu_has_refused.set(False)
    try:
        try:
            return work()
        except GPU_REFUSALS as error:
            warn_of_refusal(error)
        # Retry outside the handler, whose traceback would keep the first attempt's memory alive.
        _gpu_has_refused.set(True)
        rewind()
        return work()
    finally:
        _gpu_has_refused.reset(token)


def _run_on_remaining(named: list[str], work: Callable[[], Result], rewind: Callable[[], object]) -> Result:
    """Run `work`, and run it again without each GPU that refuses it."""
    # A part of a larger fit, such as the last fit of a grid search, uses that fit's roster but restarts on its own.
    roster = _roster.get()
    if roster is None or roster.named != named:
        roster = _Roster(named, list(named))
    token = _roster.set(roster)
    try:
        while True:
            n_at_start = len(roster.remaining)
            try:
                return work()
            except GPU_REFUSALS as error:
                if error.device in roster.remaining and len(roster.remaining) > 1:
                    others = list(roster.remaining)
                    others.remove(error.device)
                    leave_out(error.device, others, error)
                # A GPU that was left out during this attempt may have refused again because it holds the table. The
                # next attempt avoids that GPU, so only other refusals are final.
                elif error.device in roster.remaining or len(roster.remaining) == n_at_start:
                    raise
            rewind()
    finally:
        _roster.reset(token)


def leave_out(gpu: str, others: Sequence[str], error: BaseException) -> None:
    """Warn that a GPU has refused its work, and give it no more in this fit."""
    roster = _roster.get()
    if roster is not None and gpu in roster.remaining and len(roster.remaining) > 1:
        roster.remaining.remove(gpu)
    warn(f"gpuboost is giving the work of {gpu} to {', '.join(others)}. {error}")


def warn_of_refusal(error: Exception) -> None:
    warn(f"gpuboost is using the CPU. {error}")
