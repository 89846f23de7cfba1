"""Finding, compiling and loading the CPU's machine code. Nothing here imports numba."""
