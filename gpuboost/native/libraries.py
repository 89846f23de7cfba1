"""Where the shared libraries are kept: inside the package if a wheel shipped them, and otherwise in a cache.

A library's name has a hash of the sources that it was compiled from. Code from other sources could lay its records out
differently, and would then overwrite memory.
"""

import hashlib
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from gpuboost.files import replace_file
from gpuboost.native.platforms import HOST, Platform

PACKAGE = Path(__file__).parents[1]
BUILT = "gpuboost/native/built"
SHIPPED_FOLDER = PACKAGE.parent / BUILT
# Only a wheel has this file. With it, an install starts without reading its sources, and works if they are removed.
RECORDED_HASH = SHIPPED_FOLDER / "sources.txt"

_COMPILED_FOLDERS = ("backends/cpu/", "compiler/", "formulas/")
_OTHER_INPUTS = ("backends/protocol.py", "trees/forest.py")  # their constants and records are compiled in


def is_compiled(name: str, source: bytes) -> bool:
    """Whether the compiled code depends on the source file with this path and content."""
    return name.startswith(_COMPILED_FOLDERS) or name in _OTHER_INPUTS or b"\n@entry_point" in source


@cache
def hash_sources() -> str:
    """Return a hash of every source file that the compiled code depends on."""
    if RECORDED_HASH.exists():
        return RECORDED_HASH.read_text()
    digest = hashlib.sha256()
    for name, path in sorted((path.relative_to(PACKAGE).as_posix(), path) for path in PACKAGE.rglob("*.py")):
        source = path.read_bytes()
        if is_compiled(name, source):
            digest.update(source)
    return digest.hexdigest()[:16]


def name_library(level: str, platform: Platform = HOST) -> str:
    return f"{platform}-{level}-{hash_sources()}{platform.library_suffix}"


def list_shipped_copies(name: str) -> Iterator[Path]:
    """Yield each copy of a library in this package, or in another gpuboost on Python's path.

    A script inside a clone imports the clone's sources, which can then use the library of an installed wheel.
    """
    for folder in (SHIPPED_FOLDER, *(Path(each, BUILT).absolute() for each in sys.path)):
        if os.path.exists(folder / name):
            yield folder / name


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("GPUBOOST_CACHE_DIR") or Path(home, "gpuboost")).absolute()


def list_cached(name: str) -> Iterator[Path]:
    """Yield the cache's copies of a library that are whole. To load a damaged one could crash the process."""
    for path in cache_folder().glob(f"*-{name}"):
        if path == _place_in_cache(name, path.read_bytes()):
            yield path


def add_to_cache(library: Path) -> Path:
    content = library.read_bytes()
    cache_folder().mkdir(parents=True, exist_ok=True)
    replace_file(path := _place_in_cache(library.name, content), [content])
    return path


def _place_in_cache(name: str, content: bytes) -> Path:
    """The checksum covers the name too, so that a renamed library cannot pass for another level's."""
    return cache_folder() / f"{hashlib.sha256(name.encode() + content).hexdigest()[:16]}-{name}"
