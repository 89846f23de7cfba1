"""A hash of the files that decide the PTX. It needs no toolchain, so a test can tell when the PTX is stale."""

import hashlib
from pathlib import Path

_ROOT = Path(__file__).parent.parent


def hash_sources() -> str:
    paths = [*_ROOT.glob("kernels/**/*.py"), *_ROOT.glob("gpuboost/formulas/**/*.py")]
    paths += _ROOT.glob("gpuboost/backends/cuda/*arguments.py")
    paths += [_ROOT / "gpuboost/compiler" / name for name in ("intrinsics.py", "signatures.py")]
    return hashlib.sha256("".join(path.read_text() for path in sorted(paths)).encode()).hexdigest()
