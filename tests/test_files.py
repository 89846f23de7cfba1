"""Replacing a file that is in use. `make check-windows` runs these where that is hard."""

import os
import stat
import threading

import pytest

from gpuboost import files


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").write_bytes(b"old")
    return tmp_path / "model"


def test_a_reader_that_soon_closes_the_file_does_not_stop_a_save(path):
    with path.open("rb") as reader:
        assert reader.read() == b"old"
        threading.Timer(0.3, reader.close).start()
        files.replace_file(path, [b"new"])
    assert path.read_bytes() == b"new" and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "nt", reason="only Windows refuses to replace a file that is open")
def test_a_reader_that_keeps_the_file_open_is_named_as_the_cause(path, monkeypatch):
    monkeypatch.setattr(files, "_PATIENCE_SECONDS", 0.1)
    with path.open("rb"), pytest.raises(PermissionError, match=r"kept it open.*old file is unchanged"):
        files.replace_file(path, [b"new"])
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")
def test_the_new_file_has_the_mode_of_the_old(path):
    path.chmod(0o600)
    files.replace_file(path, [b"new"])
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
