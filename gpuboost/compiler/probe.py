"""The two instructions that tell what an x86-64 CPU can run. `native/levels.py` reads their answers.

They are in C because llvmlite can assemble only for the machine that it runs on, and Zig can for any.
"""

import tempfile
from pathlib import Path

from gpuboost.compiler.linking import name_target, run_zig
from gpuboost.native.platforms import Platform

_SOURCE = """
EXPORTED void cpuid(unsigned leaf, unsigned answer[4]) {
    __asm__("cpuid" : "=a"(answer[0]), "=b"(answer[1]), "=c"(answer[2]), "=d"(answer[3]) : "a"(leaf), "c"(0));
}

EXPORTED unsigned xgetbv(void) {
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}
"""


def compile_probe(platform: Platform) -> bytes:
    exported = "__declspec(dllexport)" if platform.system == "windows" else ""
    options = ["-target", name_target(platform), "-march=x86_64", "-O2", "-g0", f"-DEXPORTED={exported}"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe.c").write_text(_SOURCE)
        run_zig(folder, "cc", *options, "-c", "probe.c", "-o", "probe.o")
        return Path(folder, "probe.o").read_bytes()
