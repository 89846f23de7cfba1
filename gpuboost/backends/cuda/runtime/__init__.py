"""Finding a GPU, its memory, and loading and launching kernels."""
