"""The CPU's machine code: finding it, having it compiled if there is none, and loading it. Nothing here imports numba."""
