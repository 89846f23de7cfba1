import platform

import numpy as np
import pytest

from benchmarks.__main__ import main
from benchmarks.memory import HostPeak
from tests.benchmarks.marks import measures_memory

MIB = 2**20


@measures_memory
def test_the_peak_counts_freed_memory_but_not_the_input_or_earlier_peaks():
    np.ones(200 * MIB, np.uint8)
    held = np.ones(30 * MIB, np.uint8)
    with HostPeak() as peak:
        np.concatenate([held, held])
    assert peak.bytes == pytest.approx(60 * MIB, abs=10 * MIB)


def test_without_glibc_the_benchmark_points_to_the_container_and_writes_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("", ""))
    with pytest.raises(SystemExit, match=r"(?s)needs Linux.*docker compose"):
        main(["--quick", "--out", str(tmp_path / "results")])
    assert not list(tmp_path.iterdir())
