"""Bundles of compiled code. A bundle is a SHA-256, then a ZIP archive of all functions' object code for one target."""

import hashlib
import io
import os
import zipfile
from functools import cache
from pathlib import Path

from gpuboost.files import replace_file
from gpuboost.native.targets import PLATFORM

Objects = dict[str, bytes]  # each function's object code, by its symbol

PACKAGE = Path(__file__).parents[1]
SHIPPED_FOLDER = PACKAGE / "native" / "built"

_COMPILED_FOLDERS = ("backends/cpu/", "compiler/", "formulas/")
_OTHER_INPUTS = ("backends/protocol.py", "trees/forest.py")  # their constants and records are compiled in
_DIGEST_BYTES = 32


def is_compiled(name: str, source: bytes) -> bool:
    """Whether the compiled code depends on the source file with this path and content."""
    return name.startswith(_COMPILED_FOLDERS) or name in _OTHER_INPUTS or b"\n@entry_point" in source


@cache
def hash_sources() -> str:
    """Return a hash of every source file that the compiled code depends on."""
    digest = hashlib.sha256()
    for name, path in sorted((path.relative_to(PACKAGE).as_posix(), path) for path in PACKAGE.rglob("*.py")):
        source = path.read_bytes()
        if is_compiled(name, source):
            digest.update(source)
    return digest.hexdigest()[:16]


def name_bundle(target: str) -> str:
    return f"{PLATFORM}-{target}-{hash_sources()}.bundle"


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("GPUBOOST_CACHE_DIR") or Path(home, "gpuboost"))


def read_bundle(path: Path) -> Objects | None:
    """Return a bundle's object code, or None if the file is absent, unreadable or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    digest, archived = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    if hashlib.sha256(path.name.encode() + archived).digest() != digest:
        return None
    with zipfile.ZipFile(io.BytesIO(archived)) as archive:
        return {symbol: archive.read(symbol) for symbol in archive.namelist()}


def write_bundle(path: Path, objects: Objects) -> None:
    """Write a bundle. Its digest covers the file's name, so a renamed bundle cannot pass for another target's."""
    archived = io.BytesIO()
    with zipfile.ZipFile(archived, "w") as archive:
        for symbol, code in sorted(objects.items()):
            archive.writestr(zipfile.ZipInfo(symbol), code)
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, [hashlib.sha256(path.name.encode() + archived.getvalue()).digest(), archived.getvalue()])
