"""What the `gpu` fixture gives under `--hardware` and `--simulation`."""

import weakref

import cupy
import numpy as np
from numpy.lib.array_utils import byte_bounds


class RealGpu:
    def __init__(self, monkeypatch):
        # The device's own figure moves with loaded modules and other processes, so count the drivers' blocks.
        blocks = self._blocks = weakref.WeakSet()

        class CountedMemory(cupy.cuda.Memory):
            def __init__(self, size):
                super().__init__(size)
                blocks.add(self)

        monkeypatch.setattr(cupy.cuda, "Memory", CountedMemory)

    @property
    def allocated_bytes(self):
        """Device memory that gpuboost has taken during this test and not given back."""
        return sum(block.size for block in self._blocks)

    def to_device(self, array):
        """A CuPy array with the same strides. It copies every byte that `array` spans, so nothing is compiled."""
        if array.size == 0:
            return cupy.empty(array.shape, array.dtype)
        low, high = byte_bounds(array)
        memory = cupy.empty(high - low, np.uint8).data
        memory.copy_from_host(low, high - low)
        return cupy.ndarray(array.shape, array.dtype, memory + (array.ctypes.data - low), array.strides)
