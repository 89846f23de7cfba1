"""Choosing the best level of x86-64 that this CPU can run. Every level gives the same results."""

import ctypes
import os
from collections.abc import Sequence

from gpuboost.native.platforms import X86_LEVELS, Platform

PROBE = "probe"  # a tiny library that runs on any x86-64 CPU, and that `compiler/probe.py` defines

_EBX, _ECX = 1, 2
# The features that the levels need, as bits of a register that the CPUID instruction fills for a leaf.
_CPUID_BITS = {
    (1, _ECX): {"sse3": 0, "ssse3": 9, "fma": 12, "cx16": 13, "sse4.1": 19, "sse4.2": 20, "movbe": 22, "popcnt": 23}
    | {"xsave": 27, "avx": 28, "f16c": 29},
    (7, _EBX): {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512cd": 28, "avx512bw": 30}
    | {"avx512vl": 31},
    (0x8000_0001, _ECX): {"sahf": 0, "lzcnt": 5},
}
# These features are of use only if the operating system saves their registers, which these bits of XCR0 tell.
_XCR0_BITS = {"avx": 0b110, "avx512f": 0b1110_0110}
# What each level needs beyond the one before it.
_NEEDED = (
    "cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3",
    "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "avx512bw avx512cd avx512dq avx512f avx512vl",
)


def list_shipped(platform: Platform) -> list[str]:
    """Return the libraries that a wheel has: one for each level, and the probe if there is a choice."""
    return [*platform.levels, PROBE] if platform.is_x86 else [*platform.levels]


def read_features(probe: ctypes.CDLL) -> set[str]:
    """Return the features of the levels that this CPU has and its operating system allows, by LLVM's names."""

    def ask(leaf: int) -> Sequence[int]:
        registers = (ctypes.c_uint32 * 4)()
        probe.cpuid(ctypes.c_uint32(leaf), registers)
        return list(registers)

    features = set()
    for (leaf, register), bits in _CPUID_BITS.items():
        if leaf <= ask(leaf & 0x8000_0000)[0]:  # the first leaf of each range tells the last one that the CPU knows
            answer = ask(leaf)[register]
            features |= {name for name, bit in bits.items() if answer >> bit & 1}
    saved = probe.xgetbv() if "xsave" in features else 0
    return features - {name for name, bits in _XCR0_BITS.items() if saved & bits != bits}


def choose_level(features: set[str]) -> str:
    """Return the best level for a CPU with these features, but none above GPUBOOST_CPU_LEVEL."""
    highest = os.environ.get("GPUBOOST_CPU_LEVEL") or X86_LEVELS[-1]
    if highest not in X86_LEVELS:
        raise ValueError(f"GPUBOOST_CPU_LEVEL is {highest!r}, but must be one of {', '.join(X86_LEVELS)}.")
    if missing := sorted(set(_NEEDED[0].split()) - features):
        raise RuntimeError(
            f"gpuboost needs a CPU of level {X86_LEVELS[0]} or higher, but this one lacks {', '.join(missing)}. "
            "If this is a virtual machine, let it use the host's type of CPU."
        )
    chosen = X86_LEVELS[0]
    for level, needed in zip(X86_LEVELS[1:], _NEEDED[1:], strict=True):
        if chosen == highest or not features.issuperset(needed.split()):
            break
        chosen = level
    return chosen
