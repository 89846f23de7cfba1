"""Compiles C with `cc` and keeps the libraries, named by a hash of all that went into them."""

import ctypes
import fcntl
import hashlib
import os
import platform
import subprocess
from functools import cache
from pathlib import Path

_RUNTIME = Path(__file__).parent / "runtime"
_CACHE = Path(__file__).parents[2] / "build" / "emulator"
_FLAGS = ["-std=gnu11", "-shared", "-fPIC", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno"]


def compile_runtime() -> ctypes.CDLL:
    """Compile all files as one unit, which lets the compiler inline across them."""
    return _compile("runtime", _read("*.c"), _read("*.h"), "-O2")


def compile_kernel(name: str, source: str) -> ctypes.CDLL:
    # A kernel is one huge function, on which -O2 costs far more time than it saves.
    return _compile(name, source, _read("kernel.h") + _read("operations.h"), "-O1")


@cache
def _read(pattern: str) -> str:
    return "\n".join(path.read_text() for path in sorted(_RUNTIME.glob(pattern)))


def _compile(name: str, source: str, headers: str, optimization: str) -> ctypes.CDLL:
    command = [os.environ.get("CC", "cc"), optimization, *_FLAGS]
    digest = hashlib.sha256(repr((platform.machine(), command, headers, source)).encode()).hexdigest()
    library = _CACHE / f"{name[:40]}-{digest[:20]}.so"
    if not library.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        with library.with_suffix(".c").open("a") as source_file:
            # Parallel test processes want the same library: one builds it while the others wait.
            fcntl.flock(source_file, fcntl.LOCK_EX)
            if not library.exists():
                source_file.truncate(0)
                print(source, file=source_file, flush=True)
                _build(command, Path(source_file.name), library)
    return ctypes.CDLL(str(library))


def _build(command: list[str], source: Path, library: Path) -> None:
    unfinished = library.with_suffix(".part")
    result = subprocess.run([*command, "-I", _RUNTIME, source, "-o", unfinished, "-lm"], capture_output=True, text=True)
    if result.returncode != 0:
        raise RuntimeError(f"{command[0]} could not compile {source}:\n{result.stderr[:4000]}")
    unfinished.replace(library)
