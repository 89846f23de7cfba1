"""How many CPU threads to use."""

import functools
import os

import joblib


def usable_cores() -> int:
    """The cores that this process may use, given its affinity and its container's quota."""
    return _count_cores(os.getpid())


@functools.cache
def _count_cores(process_id: int) -> int:
    """Counted once a process: it reads several files, and a forked worker may be pinned to fewer cores."""
    return joblib.cpu_count()


def count_threads(n_jobs: int | None) -> int:
    """A negative `n_jobs` counts back from all cores, as in joblib."""
    n_jobs = n_jobs or -1
    return n_jobs if n_jobs > 0 else max(usable_cores() + 1 + n_jobs, 1)
