import pytest

from benchmarks.memory import can_measure_host

measures_memory = pytest.mark.skipif(not can_measure_host(), reason="needs Linux's /proc and glibc's malloc_trim")
