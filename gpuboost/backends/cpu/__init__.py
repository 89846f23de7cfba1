"""The CPU backend: numba kernels on a pool of threads."""
