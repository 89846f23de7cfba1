"""The processors that gpuboost can train on."""

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from gpuboost.backends.cores import usable_cores
from gpuboost.backends.cuda.runtime import cards, discovery, requirements

_HIDDEN = "CUDA does not see this GPU. Check CUDA_VISIBLE_DEVICES."


@dataclass(frozen=True, repr=False)
class Device:
    """A CPU or a GPU. A field that does not apply, or that the system does not report, is None."""

    device: str | None  # the value for an estimator's `device`; None for a GPU that CUDA gives no number
    name: str
    memory_bytes: int | None
    n_cores: int | None = None  # for a CPU, how many cores this process may use
    driver_version: str | None = None
    problem: str | None = None  # why it is not usable, and what to do about it

    @property
    def usable(self) -> bool:
        return self.problem is None

    def __repr__(self) -> str:
        facts = [
            self.name,
            self.n_cores and f"{self.n_cores} {'core' if self.n_cores == 1 else 'cores'}",
            self.memory_bytes and f"{self.memory_bytes / 2**30:.1f} GiB",
            self.driver_version and f"driver {self.driver_version}",
            self.problem and f"not usable: {self.problem}",
        ]
        return f"<{self.device or 'GPU'}: {', '.join(fact for fact in facts if fact)}>"


def devices() -> list[Device]:
    """List the CPU, then each NVIDIA GPU, usable or not.

    Each record has `device` (such as ``"cuda:0"``), `name`, `memory_bytes`, `n_cores`, `driver_version`, `usable`
    and `problem`, which says why a GPU is not usable. If CuPy is installed, this initialises CUDA.

    Examples
    --------
    >>> import gpuboost
    >>> gpuboost.devices()[0].device
    'cpu'
    """
    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if os.name == "posix" else None
    return [Device("cpu", _cpu_name(), memory_bytes, n_cores=usable_cores()), *_gpus()]


def _gpus() -> list[Device]:
    visible, problem = discovery.survey()
    installed = cards.installed_cards()
    driver_version = installed[0].driver_version if installed else None
    # Prefer CUDA's name and memory. Under MIG they describe the slice, while NVML's describe the whole card.
    numbered = [
        Device(
            f"cuda:{index}",
            gpu.name,
            gpu.memory_bytes,
            driver_version=driver_version,
            problem=problem or requirements.gpu_problem(visible, index),
        )
        for index, gpu in enumerate(visible)
    ]
    unnumbered = [
        Device(None, card.name, card.memory_bytes, driver_version=driver_version, problem=problem or _HIDDEN)
        for card in installed
        if not any(cards.same_bus_id(card.bus_id, gpu.bus_id) for gpu in visible)
    ]
    return numbered + unnumbered


def _cpu_name() -> str:
    description = Path("/proc/cpuinfo")  # on Linux, `platform` knows only the architecture
    model = re.search(r"^model name\s*: (.+)", description.read_text(), re.MULTILINE) if description.exists() else None
    return model[1].strip() if model else platform.processor() or platform.machine()
