"""What the shipped PTX needs from a machine, and what to tell a user whose machine lacks it."""

from typing import NamedTuple

MINIMUM_COMPUTE_CAPABILITY = (7, 5)
MINIMUM_DRIVER_VERSION = 12020  # CUDA 12.2 (driver 535) is the first that reads PTX 8.2
MINIMUM_CUPY_VERSION = (14, 1)

# These are values of cudaError_t.
_INITIALIZATION_ERROR = 3
_INSUFFICIENT_DRIVER = 35
_NO_DEVICE = 100

# The advice never installs by name alone, as `gpuboost` on PyPI is another project.
_HOW_TO_INSTALL = (
    'In a checkout of gpuboost run `pip install ".[cuda13]"`, or from anywhere '
    '`pip install "gpuboost[cuda13] @ git+<URL of the repository>"`, then restart Python. '
    "With a driver older than 580 (see `nvidia-smi`), write cuda12 for cuda13."
)

FORKED = (
    "CUDA cannot start in this process, because it was forked from one that had used CUDA. "
    'Start workers with spawn: `multiprocessing.get_context("spawn")`.'
)


class VisibleGpu(NamedTuple):
    name: str
    memory_bytes: int
    compute_capability: tuple[int, int]
    bus_id: str


class Installation(NamedTuple):
    """What CUDA says about this machine."""

    cupy_version: str
    driver_version: int  # the newest CUDA that the driver runs, as 1000 * major + 10 * minor; 0 with no driver
    gpus: tuple[VisibleGpu, ...]  # in CUDA's order
    error_code: int = 0
    error_message: str = ""


def import_problem(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
        return f"CuPy is not installed. {_HOW_TO_INSTALL}"
    return f"CuPy is installed but cannot be imported: {error}\n{_HOW_TO_INSTALL}"


def installation_problem(installation: Installation) -> str | None:
    """Return why no GPU at all can be used, or None if there is no such problem."""
    if tuple(map(int, installation.cupy_version.split(".")[:2])) < MINIMUM_CUPY_VERSION:
        return f"CuPy {installation.cupy_version} is too old: gpuboost needs 14.1 or newer. {_HOW_TO_INSTALL}"
    version = f"{installation.driver_version // 1000}.{installation.driver_version % 1000 // 10}"
    if installation.driver_version == 0:
        return "There is no NVIDIA driver. Install version 535 or newer; in a container, pass `--gpus all`."
    if installation.driver_version < MINIMUM_DRIVER_VERSION:
        return f"The NVIDIA driver supports only CUDA {version}. Install version 535 (CUDA 12.2) or newer."
    if installation.error_code == _INSUFFICIENT_DRIVER:
        return (
            f"The NVIDIA driver supports CUDA {version}, and this CuPy was built for a newer one. "
            "Update the driver, or uninstall CuPy and install gpuboost with the cuda12 extra."
        )
    if installation.error_code == _INITIALIZATION_ERROR:
        return (
            f"CUDA could not start ({installation.error_message}). The usual cause is a fork after CUDA was used: "
            "start workers with spawn."
        )
    if installation.error_code not in (0, _NO_DEVICE):
        return f"CUDA could not start ({installation.error_message})."
    if not installation.gpus:
        return "CUDA finds no GPU. If there is one, check CUDA_VISIBLE_DEVICES."
    return None


def gpu_problem(gpus: tuple[VisibleGpu, ...], index: int) -> str | None:
    """Return why this GPU cannot be used, or None. Only the GPUs before the first one that is too old are usable."""
    too_old = [i for i in range(index + 1) if gpus[i].compute_capability < MINIMUM_COMPUTE_CAPABILITY]
    if not too_old:
        return None
    culprit = too_old[-1]
    major, minor = gpus[culprit].compute_capability
    problem = (
        f"cuda:{culprit} ({gpus[culprit].name}) has compute capability {major}.{minor}, "
        "and gpuboost needs 7.5 (Turing) or newer."
    )
    if any(gpu.compute_capability >= MINIMUM_COMPUTE_CAPABILITY for gpu in gpus[culprit:]):
        problem += " Hide it with CUDA_VISIBLE_DEVICES to use the GPUs after it."
    return problem
