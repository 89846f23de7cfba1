"""gpuboost beside the installed peers on a GPU, within 8 minutes: ``python -m benchmarks.gpu_peers``.

These are defaults for ``python -m benchmarks``, whose options it takes.
"""

import sys

from benchmarks import __main__ as benchmark
from benchmarks.libraries import LIBRARIES, OURS
from benchmarks.workloads import GPU_FITS, catalogue

PEERS = ("xgboost", "falcata", "bonsai-gbt", "hessboost", "nvforest")
WORKLOADS = (*GPU_FITS, "gpu-predict", "gpu-shap", "cpu-threads")
_SECONDS = 470


def list_defaults() -> list[str]:
    """Leave out the workloads that no installed peer runs, so that runs with different peers do not repeat them."""
    peers = [name for name in PEERS if LIBRARIES[name].is_installed()]
    workloads = [name for name in WORKLOADS if not peers or any(map(catalogue()[name].admits, peers))]
    return [
        "--device=cuda",
        "--no-chart",
        f"--seconds={_SECONDS}",
        "--libraries",
        OURS,
        *peers,
        "--workloads",
        *workloads,
    ]


def main(command_line: list[str]) -> int:
    print("This runs: python -m benchmarks", *list_defaults(), *command_line, file=sys.stderr)
    return benchmark.main([*list_defaults(), *command_line])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
