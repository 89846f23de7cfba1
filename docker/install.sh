#!/bin/sh
# Install gpuboost and the newest peers into a new virtual environment. Run from the root of the repository.
set -eu
usage="usage: docker/install.sh cpu|cuda VENV [WHEEL]"
device=${1:?$usage}
venv=${2:?$usage}
package=${3:-.}

case $device in
cpu) set -- "$package" --group benchmark ;;
cuda)
    # Not the benchmark group: its xgboost-cpu installs the same files as xgboost.
    set -- "${package}[cuda13]" --group demo bonsai-gbt catboost falcata "hessboost[cuda]" lightgbm matplotlib xgboost
    # XGBoost's prediction makes CuPy compile a kernel, which takes NVRTC and the runtime's headers.
    set -- "$@" "cuda-toolkit[cudart,nvrtc]==13.0.*"
    ;;
*) echo "$usage" >&2 && exit 2 ;;
esac

python3 -m venv "$venv"
"$venv/bin/python" -m pip install "pip>=25.1" # The first with --group.
"$venv/bin/python" -m pip install "$@"
