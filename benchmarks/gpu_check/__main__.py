"""The command line."""

import argparse
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks import environment
from benchmarks.gpu_check.check import STAGES, Check
from benchmarks.gpu_check.child import Child
from benchmarks.gpu_check.jobs import list_jobs
from benchmarks.gpu_check.machine import CudaMachine
from benchmarks.gpu_check.tables import list_tables
from gpuboost.backends.cores import usable_cores
from gpuboost.backends.cuda.runtime import discovery
from gpuboost.backends.hardware import devices


def main(command_line: list[str]) -> int:
    tables = list_tables()
    jobs = {job.name: job for job in list_jobs(tables)}
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu_check", description="Test the CUDA path on GPU 0, and time it."
    )
    parser.add_argument("--out", type=Path, default=Path("results"), help="the folder for gpu_check.json and the logs")
    parser.add_argument("--seconds", type=float, default=465, help="end after this long (default: %(default)s)")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES, help="run only these")
    parser.add_argument("--jobs", nargs="+", choices=list(jobs), default=list(jobs), help="run only these")
    options = parser.parse_args(command_line)

    with tempfile.TemporaryDirectory() as scratch, closing(Child(CudaMachine)) as child:
        # Whatever CuPy compiles, in any of the check's processes, lands in this folder. It reads the setting on import.
        os.environ.update(CUPY_CACHE_DIR=str(Path(scratch, "cupy")), CUPY_CACHE_IN_MEMORY="0")
        n_usable, problem = discovery.probe()
        if n_usable == 0:
            print(f"FAILED: there is no usable GPU. {problem}", file=sys.stderr)
            return 1
        cpu, gpu, *_ = devices()
        machine = environment.describe(cpu, gpu, usable_cores(), 1)
        print(*(f"{name}: {value}" for name, value in machine.items()), sep="\n")
        facts = {"environment": machine, "emulated": environment.is_emulated()}
        check = Check(child, tables, [jobs[name] for name in options.jobs], facts, options.out, Path(scratch))
        return 0 if check.run(options.stages, options.seconds) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
