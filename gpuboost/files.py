"""Writing a file so that the old one stays whole if the write fails or the process is killed."""

import os
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

FilePath = str | os.PathLike[str]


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
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
