"""The work that every worker would repeat at its start. The server from which the workers are forked does it once."""

import gc

import dask.array  # noqa: F401

import gpuboost.dask  # noqa: F401
import tests.dask.clusters
import tests.emulator
import tests.models  # noqa: F401
from gpuboost.formulas.runtime.compiling import list_symbols
from gpuboost.native.loading import find_address

for symbol in list_symbols():
    find_address(symbol, list_symbols)
gc.freeze()  # a worker's garbage collector would otherwise copy all this memory by visiting it
