"""The work that every worker would repeat at its start. The server from which the workers are forked does it once."""

import gc

import dask.array  # noqa: F401

import gpuboost.dask  # noqa: F401
import tests.dask.clusters
import tests.emulator
import tests.models  # noqa: F401
from gpuboost.native.loading import load_library

load_library()
gc.freeze()  # a worker's garbage collector would otherwise copy all this memory by visiting it
