"""How many CPU threads to use."""

import functools
import os

import joblib


def usable_cores() -> int:
    """Return the number of cores that this process may use, given its affinity and its container's quota."""
    return _count_cores(os.getpid())


@functools.cache
def _count_cores(process_id: int) -> int:
    """Count the cores. This reads several files, so it is cached, but for each process, as a fork may have fewer."""
    return joblib.cpu_count()


def count_threads(n_jobs: int | None) -> int:
    """Return the number of threads for `n_jobs`. A negative value counts back from all cores, as in joblib."""
    n_jobs = n_jobs or -1
    return n_jobs if n_jobs > 0 else max(usable_cores() + 1 + n_jobs, 1)
