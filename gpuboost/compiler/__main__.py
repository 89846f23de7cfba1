"""Compile the CPU's code into shared libraries. Any platform can build them for any other."""

import argparse
import os
from pathlib import Path

from gpuboost.native.levels import list_shipped
from gpuboost.native.libraries import RECORDED_HASH, hash_sources
from gpuboost.native.platforms import HOST, Platform

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m gpuboost.compiler", description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the libraries")
    parser.add_argument("--platform", default=str(HOST), help="such as windows-x86_64")
    parser.add_argument("--level", help="build only this level, and not all that a wheel ships")
    parser.add_argument("--for-wheel", action="store_true", help="record the sources' hash beside the libraries")
    options = parser.parse_args()
    platform = Platform.parse(options.platform)
    for name in [name for name in os.environ if name.startswith("NUMBA_")]:
        del os.environ[name]  # numba reads these settings as it is imported, and they are meant for the user's code

    from gpuboost.compiler.building import build_libraries

    build_libraries(options.folder, platform, [options.level] if options.level else list_shipped(platform))
    if options.for_wheel:
        (options.folder / RECORDED_HASH.name).write_text(hash_sources())
