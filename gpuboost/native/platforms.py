"""The platforms that code is built for. The build hook reads this file alone, so it imports nothing of gpuboost."""

import platform
import sys
import sysconfig
from typing import NamedTuple

X86_LEVELS = ("x86-64-v2", "x86-64-v3", "x86-64-v4")  # of the x86-64 psABI; numpy's wheels need the first too

_LIBRARY_SUFFIXES = {"linux": ".so", "macos": ".dylib", "windows": ".dll"}


class Platform(NamedTuple):
    system: str  # "linux", "macos" or "windows"
    architecture: str  # such as "x86_64" or "aarch64"

    @staticmethod
    def parse(name: str) -> "Platform":
        """Return this machine's platform, or one that gets a wheel, by its name."""
        known = {str(each): each for each in (*PLATFORMS, HOST) if each.system in _LIBRARY_SUFFIXES}
        if name not in known:
            raise ValueError(f"gpuboost cannot be built for {name!r}, but only for {', '.join(known)}.")
        return known[name]

    def __str__(self) -> str:
        return f"{self.system}-{self.architecture}"

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"

    @property
    def levels(self) -> tuple[str, ...]:
        """The sets of instructions that each get a library of their own, from the lowest up."""
        return X86_LEVELS if self.is_x86 else ("generic",)

    @property
    def library_suffix(self) -> str:
        return _LIBRARY_SUFFIXES[self.system]

    @property
    def wheel_tag(self) -> str:
        """The code uses only Python's stable ABI, so one wheel serves every version of Python."""
        if self.system == "windows":
            # The DLL imports from python3.dll, which free-threaded Python lacks. pip refuses an abi3 wheel there.
            return f"cp311-abi3-win_{'amd64' if self.is_x86 else 'arm64'}"
        if self.system == "macos":
            return f"py3-none-macosx_11_0_{'x86_64' if self.is_x86 else 'arm64'}"
        return f"py3-none-manylinux_2_17_{self.architecture}.manylinux2014_{self.architecture}"  # two names of one tag


def _find_host() -> Platform:
    # Windows on ARM emulates an x86-64 Python, to which `platform.machine` gives the real machine's name.
    machine = sysconfig.get_platform().removeprefix("win-") if sys.platform == "win32" else platform.machine()
    system = {"win32": "windows", "darwin": "macos"}.get(sys.platform, sys.platform)
    return Platform(system, {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine))


HOST = _find_host()
PLATFORMS = (
    Platform("linux", "x86_64"),
    Platform("linux", "aarch64"),
    Platform("windows", "x86_64"),
    Platform("macos", "aarch64"),
)
