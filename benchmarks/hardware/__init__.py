"""The results of the latest runs on a real GPU, which lie in this folder. `tools.gpu_docs` turns them into the docs."""

import json
import shutil
from pathlib import Path
from typing import Any

from benchmarks.libraries import OURS
from benchmarks.results import Results

FOLDER = Path(__file__).parent
CHECK_FILE = "gpu_check.json"


def publish(path: Path, folder: Path = FOLDER) -> Path:
    """Keep a result of `gpu_check` or `gpu_peers`, in place of the last of that command with the same peers."""
    content = _read(path)
    if "entries" in content:
        peers = sorted({entry["library"] for entry in content["entries"]} - {OURS})
        name = f"{'_'.join(['peers', *peers])}.json"
    else:
        name = CHECK_FILE
    return Path(shutil.copyfile(path, folder / name))


def read_check(folder: Path = FOLDER) -> dict[str, Any] | None:
    return _read(folder / CHECK_FILE) if (folder / CHECK_FILE).exists() else None


def read_peer_runs(folder: Path = FOLDER) -> dict[str, Results]:
    """Return each file's run by the file's name, the newest first."""
    dates = {path: _read(path)["environment"]["Date"] for path in sorted(folder.glob("peers*.json"))}
    return {path.name: Results.load(path) for path in sorted(dates, key=dates.__getitem__, reverse=True)}


def _read(path: Path) -> dict[str, Any]:
    content = json.loads(path.read_text(encoding="utf-8"))
    if not isinstance(content, dict) or "emulated" not in content or "GPU" not in content.get("environment", ()):
        raise ValueError(f"{path} is not the result of a run on a GPU.")
    if content["emulated"]:
        raise ValueError(f"{path} comes from the emulator or the simulation of CUDA, so its figures are not a GPU's.")
    if content.get("quick"):
        raise ValueError(f"{path} comes from a run with --quick, whose tables are not those of the workloads.")
    return content
