"""What was asked of the emulated GPU, in counts. They stand in for timings where there is no hardware."""

from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class KernelCounters:
    runs: int = 0
    float64_operations: int = 0  # one per lane and instruction, even for a division; moves and selections are left out
    global_loads: int = 0  # one per lane and instruction
    global_bytes_read: int = 0  # by loads; an atomic counts only as an atomic
    global_bytes_written: int = 0
    global_atomics: int = 0
    # These two cover global loads, stores and atomics, and stay 0 unless the GPU's `counts_traffic` is set.
    warp_bytes: int = 0  # per warp instruction, the distinct bytes that its lanes name
    sector_bytes: int = 0  # the same in whole 32-byte sectors, as if there were no cache
    shared_atomics: int = 0  # one per lane
    shared_atomic_instructions: int = 0  # one per warp
    shared_atomic_passes: int = 0  # per warp instruction, the most lanes on one bank


@dataclass
class Counters:
    direct_launches: int = 0
    graph_replays: int = 0
    kernels_run: int = 0  # directly or in a graph
    waits: int = 0  # each download and wait, and each mark that a fetch waited for
    allocations: int = 0  # each allocate and new_array
    bytes_uploaded: int = 0
    bytes_downloaded: int = 0
    kernels: defaultdict[str, KernelCounters] = field(default_factory=lambda: defaultdict(KernelCounters))

    def reset(self) -> None:
        vars(self).update(vars(Counters()))
