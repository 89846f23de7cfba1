"""Compiling every marked function on all cores, and linking a library for each level."""

import atexit
import gc
import multiprocessing
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import joblib

from gpuboost.compiler.linking import link
from gpuboost.compiler.lowering import lower, prepare_numba
from gpuboost.compiler.optimising import emit_object
from gpuboost.compiler.probe import compile_probe
from gpuboost.formulas.runtime.compiling import list_symbols
from gpuboost.native.levels import PROBE
from gpuboost.native.libraries import name_library
from gpuboost.native.platforms import Platform

_MOST_PROCESSES = 8  # each needs the memory for its own numba and LLVM


def build_libraries(folder: Path, platform: Platform, levels: Sequence[str]) -> None:
    names = {level: name_library(level, platform) for level in levels}  # now, as a source may be edited meanwhile
    objects = compile_all(list_symbols(), platform, [level for level in levels if level != PROBE])
    if PROBE in levels:
        objects[PROBE] = [compile_probe(platform)]
    folder.mkdir(parents=True, exist_ok=True)
    for level, codes in objects.items():
        (folder / names[level]).write_bytes(link(codes, platform, names[level]))


def compile_all(symbols: Sequence[str], platform: Platform, levels: Sequence[str]) -> dict[str, list[bytes]]:
    """Return the object code of these functions for each level."""
    if not levels:
        return {}
    n_processes = min(joblib.cpu_count(), _MOST_PROCESSES)
    with ProcessPoolExecutor(n_processes, multiprocessing.get_context("spawn"), _start_worker) as pool:
        compiled = list(pool.map(partial(_compile, platform=platform, levels=levels), symbols))
    return {level: [codes[level] for codes in compiled] for level in levels}


def _start_worker() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # This process is short-lived, and it would take seconds to free all that numba makes.
    gc.disable()
    atexit.register(os._exit, 0)
    prepare_numba()


def _end_with_parent() -> None:
    """A pool's worker would wait for ever for a parent that was killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _compile(symbol: str, platform: Platform, levels: Sequence[str]) -> dict[str, bytes]:
    module = lower(symbol)
    return {level: emit_object(module, platform, level) for level in levels}
