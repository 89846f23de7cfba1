"""The files that gpuboost ships: each kernel's PTX, and a manifest of their parameters and limits."""

import importlib
import json
from collections.abc import Sequence
from pathlib import Path

from kernels import toolchain
from kernels.sources import hash_sources


def import_stages() -> None:
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py")):
        importlib.import_module(f"kernels.{path.stem}")
    toolchain.share_formulas()


def describe_kernels(is_complete: bool = True) -> str:
    """Return the manifest. After a partial build it has no hash, so that the tests ask for a full build."""
    kernels = sorted(toolchain.KERNELS.items())
    manifest = {
        "source_hash": hash_sources() if is_complete else None,
        "max_registers": {name: kernel.max_registers for name, kernel in kernels if kernel.max_registers},
        "kernels": {name: dict(toolchain.list_parameters(kernel.annotations)) for name, kernel in kernels},
    }
    return json.dumps(manifest, indent=1) + "\n"


def build(names: Sequence[str] = ()) -> dict[str, str]:
    """Compile the named kernels, or else all of them, and return the text of each file."""
    import_stages()
    files = {
        f"{name}.ptx": toolchain.compile_kernel(toolchain.KERNELS[name]) for name in names or sorted(toolchain.KERNELS)
    }
    return files | {"manifest.json": describe_kernels(is_complete=not names)}
