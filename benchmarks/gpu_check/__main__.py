"""The command line."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.gpu_check.cases import list_cases
from benchmarks.gpu_check.check import STAGES, Check
from benchmarks.gpu_check.machine import CudaMachine
from gpuboost.backends.cuda.runtime import discovery


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu_check", description="Test the CUDA path on GPU 0, then time it."
    )
    parser.add_argument("--out", type=Path, default=Path("results"), help="the folder for gpu_check.json and the logs")
    parser.add_argument("--seconds", type=float, default=420, help="start nothing new after this long (default: 420)")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES, help="run only these")
    options = parser.parse_args()
    deadline = time.perf_counter() + options.seconds

    with tempfile.TemporaryDirectory() as cupy_cache:
        # Whatever CuPy compiles, here or in a child process, lands in this folder. It reads the setting on import.
        os.environ.update(CUPY_CACHE_DIR=cupy_cache, CUPY_CACHE_IN_MEMORY="0")
        n_usable, problem = discovery.probe()
        if n_usable == 0:
            print(f"FAILED: there is no usable GPU. {problem}", file=sys.stderr)
            return 1
        check = Check(CudaMachine(), list_cases(), deadline, options.out, Path(cupy_cache))
        return 0 if check.run(options.stages) else 1


if __name__ == "__main__":
    sys.exit(main())
