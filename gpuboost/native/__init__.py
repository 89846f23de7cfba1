"""The CPU's machine code: finding it, or having it compiled, and loading it. Nothing here imports numba."""
