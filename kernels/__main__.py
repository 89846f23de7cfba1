"""Compile the kernels to the PTX that gpuboost ships, or check that the committed PTX is what they give."""

import argparse
import sys
from pathlib import Path

from gpuboost.backends.cuda.runtime.launcher import PTX_FOLDER
from kernels.assembly import ARCHITECTURES, find_faults
from kernels.build import build


def main() -> None:
    parser = argparse.ArgumentParser("python -m kernels", description=__doc__)
    parser.add_argument("names", nargs="*", help="only these kernels, while you work on them; the default is all")
    parser.add_argument("--check", action="store_true", help="write nothing; fail if the committed files differ")
    parser.add_argument("--ptxas", type=Path, help="assemble for each GPU generation, and fail on a register spill")
    parser.add_argument("--nvdisasm", type=Path, help="with --ptxas: fail on slow instructions in the hot kernels")
    options = parser.parse_args()

    built = build(options.names)
    paths = [path for path in PTX_FOLDER.iterdir() if path.name in built or not options.names]
    committed = {path.name: path.read_text() for path in paths}
    faults = []
    for name in sorted(built.keys() | committed.keys()):
        if built.get(name) == committed.get(name):
            continue
        if options.check:
            faults.append(f"{name} is out of date: run `make kernels`.")
        elif name in built:
            (PTX_FOLDER / name).write_text(built[name])
        else:
            (PTX_FOLDER / name).unlink()
    if options.ptxas:
        for name in sorted(built.keys() - {"manifest.json"}):
            for architecture in ARCHITECTURES:
                faults += find_faults(PTX_FOLDER / name, architecture, options.ptxas, options.nvdisasm)
    if faults:
        sys.exit("\n".join(faults))
    print(f"{len(built) - 1} kernels are up to date.")


main()
