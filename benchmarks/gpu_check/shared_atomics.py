"""The rate of 32-bit atomic adds to shared memory, which bounds that of a histogram: it makes two for each cell."""

from pathlib import Path

import numpy as np

from benchmarks.gpu_check.machine import Machine
from gpuboost.backends.cuda.runtime import discovery

N_TURNS = 4096
_ADDS_PER_TURN = 8
_THREADS = 1024
_LANES_PER_BANK = (1, 2, 8)


def measure_adds_per_second(machine: Machine) -> dict[int, float]:
    """On the whole GPU, by how many lanes of a warp meet in a bank."""
    rates = {}
    with discovery.open_driver(0) as driver:
        kernel = driver.load(Path(__file__).with_suffix(".ptx"), "shared_atomics")
        n_blocks = driver.limits.n_multiprocessors
        for stride in _LANES_PER_BANK:
            marks = []
            for _ in range(2):  # the second launch is queued while the first runs
                arguments = np.uint32(stride), np.uint32(N_TURNS)
                driver.launch(kernel, n_blocks, _THREADS, 4 * stride * _THREADS, arguments)
                marks.append(machine.mark(driver))
            driver.wait()
            rates[stride] = n_blocks * _THREADS * N_TURNS * _ADDS_PER_TURN / machine.seconds_between(*marks)
    return rates
