"""Write a bundle for each target that a wheel ships: ``python -m gpuboost.compiler FOLDER``."""

import sys
from pathlib import Path

from gpuboost.formulas.runtime.compiling import list_symbols
from gpuboost.native.building import compile_all
from gpuboost.native.bundles import name_bundle, write_bundle
from gpuboost.native.targets import SHIPPED_TARGETS

if __name__ == "__main__":
    for target, objects in compile_all(list_symbols(), SHIPPED_TARGETS).items():
        write_bundle(Path(sys.argv[1], name_bundle(target)), objects)
