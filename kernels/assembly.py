"""Checking what NVIDIA's assembler makes of the PTX, which needs no GPU."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

ARCHITECTURES = ("sm_75", "sm_80", "sm_90", "sm_120")

# These kernels run for every tree. Each has a ceiling on its registers, which decides how many blocks fit together.
HOT_KERNELS = {
    "add_leaves",
    "advance_one_output",
    "choose_splits",
    "compute_derivatives",
    "fill_roots",
    "fill_sampled_roots",
    "fill_tiles",
    "histograms",
    "partition",
    "search_limited_numbers",
    "search_numbers",
    "search_other_features",
    "sum_leaves",
    "three_plane_histograms",
    "walk_to_leaves",
    "wide_histograms",
}
_SLOW_CODE = {
    "a compare-and-swap loop": r"\bATOM[SG]?\.\S*CAS",
    "a 64-bit integer division": r"__cuda_sm\d+_(?:div|rem)_[su]64",
    "local memory": r"\b(?:LDL|STL)\b",
}


def count_allowed_registers(ptx_path: Path) -> int | None:
    ceiling = re.search(r"^\.maxnreg (\d+)", ptx_path.read_text(), re.M)
    return int(ceiling[1]) if ceiling else None


def find_faults(ptx_path: Path, architecture: str, ptxas: Path, nvdisasm: Path | None) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder) / "kernel.cubin"
        report = _run(ptxas, "--verbose", f"--gpu-name={architecture}", f"--output-file={cubin}", ptx_path)
        spills = re.findall(r"(\d+) bytes spill", report)
        if not spills or any(map(int, spills)):
            yield f"{ptx_path.stem} spills registers on {architecture}:\n{report}"
            return
        if ptx_path.stem not in HOT_KERNELS:
            return
        ceiling = count_allowed_registers(ptx_path)
        n_registers = int(re.findall(r"Used (\d+) registers", report)[0])
        if ceiling is None or n_registers > ceiling:
            yield f"{ptx_path.stem} has {n_registers} registers on {architecture}, and its ceiling is {ceiling}."
        if nvdisasm:
            disassembly = _run(nvdisasm, cubin)
            for fault, pattern in _SLOW_CODE.items():
                if re.search(pattern, disassembly):
                    yield f"{ptx_path.stem} has {fault} on {architecture}."


def _run(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True).stdout
