"""The CUDA backend, which launches the PTX that `python -m kernels` builds."""
