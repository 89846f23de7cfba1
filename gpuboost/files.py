"""Writing a file so that the old one stays whole if the write fails or the process is killed."""

import os
import shutil
import time
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

FilePath = str | os.PathLike[str]

_PATIENCE_SECONDS = 5  # for a reader on Windows to close the old file


def replace_file(path: FilePath, parts: Iterable[Any]) -> None:
    """Write these pieces of bytes to a temporary file beside `path`, and then rename it to `path`."""
    if os.path.exists(path) and not os.path.isfile(path):  # renaming would replace a pipe or a device by a file
        with open(path, "wb") as stream:
            stream.writelines(parts)
        return
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {os.fspath(path)!r}: its folder does not exist.")
    draft = target.with_name(f".gpuboost-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        (_rename_on_windows if os.name == "nt" else _rename)(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _rename(draft: Path, target: Path) -> None:
    if target.exists():
        shutil.copymode(target, draft)
    draft.replace(target)


def _rename_on_windows(draft: Path, target: Path) -> None:
    """Windows replaces no file that is open, as it is while a server loads the model or a virus scanner reads it."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return os.replace(draft, target)
        except PermissionError as error:
            if time.monotonic() > deadline:
                raise PermissionError(
                    f"Cannot replace {target}: it is read-only, or a program has kept it open for {_PATIENCE_SECONDS} "
                    "seconds. The old file is unchanged. Close it, or save under another name."
                ) from error
        time.sleep(0.02)
