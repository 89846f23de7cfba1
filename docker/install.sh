#!/bin/sh
# Install gpuboost and the newest peers into a new virtual environment. Run from the root of the repository.
set -eu
usage="usage: docker/install.sh cpu|cuda VENV"
device=${1:?$usage}
venv=${2:?$usage}

case $device in
cpu) set -- . --group benchmark ;;
# Not the benchmark group: its xgboost-cpu installs the same files as xgboost.
cuda) set -- ".[cuda13]" --group demo bonsai-gbt catboost falcata "hessboost[cuda]" lightgbm matplotlib xgboost ;;
*) echo "$usage" >&2 && exit 2 ;;
esac

python3 -m venv "$venv"
"$venv/bin/python" -m pip install "pip>=25.1" # The first with --group.
"$venv/bin/python" -m pip install "$@"
# The benchmark runs the checkout, which takes the machine code that the install built.
cp -R "$venv"/lib/python*/site-packages/gpuboost/native/built gpuboost/native/
