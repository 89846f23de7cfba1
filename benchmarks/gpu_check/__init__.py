"""Prove the CUDA path on a real GPU, then time it: `python -m benchmarks.gpu_check`."""

SANITIZER_TOOLS = ("memcheck", "racecheck")
