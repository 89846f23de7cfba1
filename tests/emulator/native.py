"""The C runtime, of which a process has one."""

import ctypes
import threading
from ctypes import c_char, c_char_p, c_uint32, c_uint64, c_void_p
from functools import cache

from tests.emulator.compiler import compile_runtime

# Guards the runtime and all counts. Re-entrant, because the garbage collector may free a buffer at any point.
lock = threading.RLock()


class Launch(ctypes.Structure):
    """Mirrors Launch in machine.h."""

    _fields_ = (
        ("program", c_void_p),
        ("parameters", c_char_p),
        ("variable_addresses", ctypes.POINTER(c_uint64)),
        ("seed", c_uint64),
        ("max_iterations", c_uint64),
        ("device", c_uint32),
        ("n_blocks", c_uint32),
        ("n_threads", c_uint32),
        ("dynamic_shared_bytes", c_uint32),
        ("counts_traffic", c_uint32),
        ("float64_operations", c_uint64),
        ("global_loads", c_uint64),
        ("global_bytes_read", c_uint64),
        ("global_bytes_written", c_uint64),
        ("global_atomics", c_uint64),
        ("warp_bytes", c_uint64),
        ("sector_bytes", c_uint64),
        ("shared_atomics", c_uint64),
        ("shared_atomic_instructions", c_uint64),
        ("shared_atomic_passes", c_uint64),
        ("fault_line", c_uint32),
        ("fault_block", c_uint32),
        ("fault_thread", c_uint32),
        ("fault", c_char * 256),
    )


@cache
def library() -> ctypes.CDLL:
    runtime = compile_runtime()
    runtime.map_buffer.argtypes = [c_uint64, c_uint64, c_void_p, c_void_p, c_uint32, c_uint32]
    runtime.unmap_buffer.argtypes = [c_uint64]
    runtime.run_launch.argtypes = [ctypes.POINTER(Launch)]
    return runtime
