"""The shipped PTX belongs to the sources beside it."""

import json
import shutil

import pytest

from gpuboost.backends.cuda.runtime.launcher import PTX_FOLDER
from kernels import sources

MANIFEST = json.loads((PTX_FOLDER / "manifest.json").read_text())


def test_the_ptx_was_built_from_these_sources():
    assert MANIFEST["source_hash"] == sources.hash_sources(), "run `make kernels`"


def test_the_manifest_lists_each_ptx_file():
    assert MANIFEST["kernels"].keys() == {path.stem for path in PTX_FOLDER.glob("*.ptx")}


@pytest.mark.parametrize(
    "edited", ["kernels/splits.py", "gpuboost/formulas/boosting/gains.py", "gpuboost/backends/cuda/arguments.py"]
)
def test_an_edit_changes_the_hash_and_a_move_does_not(tmp_path, monkeypatch, edited):
    before = sources.hash_sources()
    for folder in ("kernels", "gpuboost"):
        shutil.copytree(sources._ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__", "ptx"))
    monkeypatch.setattr(sources, "_ROOT", tmp_path)
    assert sources.hash_sources() == before
    (tmp_path / edited).write_text((tmp_path / edited).read_text() + "\n")
    assert sources.hash_sources() != before
