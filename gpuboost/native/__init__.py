"""Finding and loading the shared library that holds the CPU's machine code. Nothing here imports numba."""
