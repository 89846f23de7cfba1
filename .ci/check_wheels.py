"""Inspect the libraries of the wheels that the arguments name, with other tools than those that built them."""

import re
import subprocess
import sys
import tempfile
import zipfile
from email import message_from_bytes
from pathlib import Path

from packaging import tags
from packaging.utils import parse_wheel_filename

from gpuboost.compiler.linking import ALLOWED_IMPORTS
from gpuboost.formulas.runtime.compiling import list_symbols
from gpuboost.native.levels import PROBE, list_shipped
from gpuboost.native.libraries import name_library
from gpuboost.native.platforms import Platform

# For each platform, a tag that pip looks for on the oldest supported system, and objdump's name for its kind of file.
PLATFORMS = {
    "manylinux_2_17_x86_64": ("linux-x86_64", "elf64-x86-64"),
    "manylinux_2_17_aarch64": ("linux-aarch64", "elf64-littleaarch64"),
    "win_amd64": ("windows-x86_64", "coff-x86-64"),
    next(tags.mac_platforms((11, 0), "arm64")): ("macos-aarch64", "mach-o arm64"),
}
FUSED = re.compile(r"\t(v?fn?m(?:add|sub)\w*|fn?ml[as]\w*|fcmla|fmad|fmsb)\b")  # on x86-64 and on ARM
MULTIPLIES = re.compile(r"\t(?:v?mul[sp]d|fmul)\b")
UNDEFINED = {
    "linux": ("-T", r"\*UND\*.* (\w+)$"),
    "macos": ("-t", r"\*UND\* _?(\w+)$"),
    "windows": ("-p", r"^ +\d+  (\w+)$"),
}


def dump(library: Path, *options: str) -> str:
    return subprocess.run(["llvm-objdump", *options, library], check=True, capture_output=True, text=True).stdout


def check_library(library: Path, platform: Platform, file_format: str, is_probe: bool) -> None:
    code = dump(library, "--disassemble", *["--mcpu=apple-m1"] * (platform.system == "macos"))
    assert f"file format {file_format}" in code, f"{library.name} is for another platform"
    assert "<unknown>" not in code, f"{library.name} has instructions that this objdump cannot read"
    assert not (fused := set(FUSED.findall(code))), f"{library.name} has fused multiply-adds: {fused}"
    option, pattern = UNDEFINED[platform.system]
    undefined = set(re.findall(pattern, listing := dump(library, option), re.MULTILINE))
    assert not (foreign := undefined - ALLOWED_IMPORTS[platform.system]), f"{library.name} needs {foreign}"
    versions = [int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", listing)]
    assert max(versions, default=0) <= 17, f"{library.name} needs a newer glibc than its tag says"
    if not is_probe:
        assert MULTIPLIES.search(code) and "PyObject_GetBuffer" in undefined, "objdump's output was misread"
        assert not (absent := [name for name in list_symbols() if name not in listing]), f"not exported: {absent}"
        print(f"{library.name}: no fused multiply-add, and {len(undefined)} undefined symbols, all allowed")


def check_wheel(path: Path) -> None:
    [tag] = [each for each in parse_wheel_filename(path.name)[3] if "2014" not in each.platform]  # an older name
    name, file_format = PLATFORMS[tag.platform]
    platform = Platform.parse(name)
    for minor in (11, 14):
        version, where = (3, minor), [tag.platform]
        assert tag in [*tags.cpython_tags(version, [f"cp3{minor}"], where), *tags.compatible_tags(version, None, where)]
    with zipfile.ZipFile(path) as wheel, tempfile.TemporaryDirectory() as folder:
        [metadata] = [message_from_bytes(wheel.read(each)) for each in wheel.namelist() if each.endswith("/METADATA")]
        required = [each for each in metadata.get_all("Requires-Dist", []) if "extra ==" not in each]
        assert required and not re.search("numba|llvmlite|ziglang", " ".join(required)), required
        levels = list_shipped(platform)
        members = {f"gpuboost/native/built/{name_library(level, platform)}": level for level in levels}
        assert {each for each in wheel.namelist() if "/built/" in each} == {
            *members,
            "gpuboost/native/built/sources.txt",
        }
        for member, level in members.items():
            check_library(Path(wheel.extract(member, folder)), platform, file_format, level == PROBE)


if __name__ == "__main__":
    assert sys.argv[1:], "Name the wheels to check."
    for argument in sys.argv[1:]:
        check_wheel(Path(argument))
