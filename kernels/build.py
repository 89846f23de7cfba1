"""The files that gpuboost ships: each kernel's PTX, and a manifest of their parameters and limits."""

import importlib
import json

from kernels import toolchain
from kernels.sources import hash_sources

_STAGES = (
    "binning",
    "eval_scores",
    "gradients",
    "histograms",
    "impurity",
    "joint",
    "leaves",
    "levels",
    "linear",
    "matrix",
    "node_histograms",
    "numeric_splits",
    "partition",
    "parts",
    "predict",
    "ranking",
    "residuals",
    "roots",
    "routes",
    "settling",
    "shap",
    "sorting",
    "sparse_histograms",
    "splits",
    "thread_group",
    "tiles",
    "walked_leaves",
    "wide_histograms",
)


def import_stages() -> None:
    for stage in _STAGES:
        importlib.import_module(f"kernels.{stage}")
    toolchain.share_formulas()


def describe_kernels() -> str:
    kernels = sorted(toolchain.KERNELS.items())
    manifest = {
        "source_hash": hash_sources(),
        "max_registers": {name: kernel.max_registers for name, kernel in kernels if kernel.max_registers},
        "kernels": {name: dict(toolchain.list_parameters(kernel.annotations)) for name, kernel in kernels},
    }
    return json.dumps(manifest, indent=1) + "\n"


def build() -> dict[str, str]:
    """The text of each file."""
    import_stages()
    kernels = sorted(toolchain.KERNELS.items())
    files = {f"{name}.ptx": toolchain.compile_kernel(kernel) for name, kernel in kernels}
    return files | {"manifest.json": describe_kernels()}
