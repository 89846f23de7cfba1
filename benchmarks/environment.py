"""The hardware and software that a run was made on."""

import datetime
import hashlib
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np

from gpuboost.backends.hardware import Device
from gpuboost.native.loading import find_level

_ROOT = Path(__file__).parent.parent


def describe(cpu: Device, gpu: Device | None, threads: int, repeats: int) -> dict[str, str]:
    graphics = {} if gpu is None else {"GPU": f"{gpu.name}, {_size(gpu)}, driver {gpu.driver_version}"}
    if gpu is not None:
        import cupy

        graphics |= {"CuPy": cupy.__version__, "Kernels": hash_kernels()}
    return graphics | {
        "CPU": f"{cpu.name}, {cpu.n_cores} cores, {_size(cpu)}",
        "CPU level": find_level(),
        "Threads": str(threads),
        "Processes per figure": str(repeats),
        "System": platform.platform(),
        "Python": f"{platform.python_version()}, numpy {np.__version__}",
        "Commit": _commit(),
        "Date": datetime.date.today().isoformat(),
    }


def is_emulated() -> bool:
    """Whether the GPU of this process may be the emulator, or the simulation of CUDA, which runs on the emulator."""
    return "tests.emulator" in sys.modules


def hash_kernels() -> str:
    """Identify the shipped PTX, even in a copy of the checkout that has no git history."""
    paths = sorted((_ROOT / "gpuboost/backends/cuda/ptx").glob("*.ptx"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def _size(device: Device) -> str:
    return f"{(device.memory_bytes or 0) / 2**30:.0f} GiB"


def _commit() -> str:
    # Through the shell, a missing git is no different from a missing repository.
    git = subprocess.run("git describe --always --dirty", shell=True, cwd=_ROOT, capture_output=True, text=True)
    return git.stdout.strip() or "unknown"
