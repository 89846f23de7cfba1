"""The kinds of CPU that code is built for. A target is a set of instructions, so its code runs on any maker's CPU."""

import platform
import sys

# The features that each level of the x86-64 psABI adds to the one before, by LLVM's names.
_X86_LEVELS = {
    "x86-64": "",
    "x86-64-v2": "cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512bw avx512cd avx512dq avx512f avx512vl",
}
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")

PLATFORM = f"{sys.platform}-{platform.machine().lower()}"
# The first level is not shipped, because numpy's wheels already need the second.
SHIPPED_TARGETS = tuple(_X86_LEVELS)[1:] if _IS_X86 else ("generic",)


def list_usable_targets(features: set[str]) -> list[str]:
    """Return the targets whose code a CPU with these features can run, the best first."""
    usable: list[str] = []
    for level, needed in _X86_LEVELS.items():
        if not features.issuperset(needed.split()):
            break
        usable.insert(0, level)
    return usable


def list_host_targets() -> list[str]:
    from llvmlite import binding

    if not _IS_X86:
        return ["generic"]
    # LLVM leaves out a feature whose registers the operating system does not keep.
    return list_usable_targets({name for name, is_there in binding.get_host_cpu_features().items() if is_there})
