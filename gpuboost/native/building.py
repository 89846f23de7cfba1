"""Compiling on all cores. numba runs in separate processes, so that it cannot affect the user's process."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import joblib

from gpuboost.native.bundles import PACKAGE, Objects

START_OF_ANSWERS = b"gpuboost: the object code follows\n"

_MOST_PROCESSES = 8  # each needs the memory for its own numba and LLVM


def compile_all(symbols: Sequence[str], targets: Sequence[str]) -> dict[str, Objects]:
    """Return the object code of these functions for each target. Each process takes the next function when free."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment["PYTHONPATH"] = os.pathsep.join([str(PACKAGE.parent), *filter(None, sys.path)])
    command = [sys.executable, "-P", "-m", "gpuboost.compiler.worker", *targets]
    n_processes = min(joblib.cpu_count(), _MOST_PROCESSES)
    pending = iter(symbols)
    with ExitStack() as clean_up:
        pool = clean_up.enter_context(ThreadPoolExecutor(n_processes))
        futures = []
        for _ in range(n_processes):
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
            clean_up.enter_context(process)
            clean_up.callback(process.kill)
            futures.append(pool.submit(_take_symbols, process, pending))
        compiled = {symbol: codes for future in futures for symbol, codes in future.result().items()}
    return {target: {symbol: codes[target] for symbol, codes in compiled.items()} for target in targets}


def _take_symbols(process: Any, pending: Iterator[str]) -> dict[str, dict[str, bytes]]:
    """Have one process compile symbols until none is pending, and return the code by symbol and target."""
    for line in process.stdout:  # Python may print as it starts, from a sitecustomize or a wrapper script
        if line.endswith(START_OF_ANSWERS):
            break
    compiled = {}
    for symbol in pending:
        try:
            os.write(process.stdin.fileno(), f"{symbol}\n".encode())
            compiled[symbol] = pickle.load(process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise RuntimeError(f"The process that compiled {symbol} ended with status {process.wait()}.") from None
    return compiled
