"""The benchmark's command line."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.libraries import LIBRARIES
from benchmarks.results import STARTUP
from benchmarks.workloads import QUICK_WORKLOADS, Workload, catalogue
from gpuboost.backends.hardware import Device


class Options(NamedTuple):
    workloads: list[Workload]
    startup: bool
    libraries: list[str]
    gpu: Device | None
    threads: int
    repeats: int
    quick: bool
    chart: bool
    out: Path
    seconds: float

    @property
    def device(self) -> str:
        return "cpu" if self.gpu is None else "cuda"


def parse(command_line: Sequence[str], devices: list[Device]) -> Options:
    """Check the command line against what this machine has, and fill in the defaults."""
    parser = _parser(cores=devices[0].n_cores or 1)
    arguments = parser.parse_args(command_line)
    try:
        gpu = _gpu(arguments.device, devices[1:])
        libraries = _libraries(arguments.libraries, gpu is not None)
        startup, workloads = _workloads(arguments, gpu is not None)
    except ValueError as error:
        parser.error(str(error))
    repeats = arguments.repeats or (1 if arguments.quick else 3)
    output = arguments.chart, arguments.out
    return Options(
        workloads, startup, libraries, gpu, arguments.threads, repeats, arguments.quick, *output, arguments.seconds
    )


def _parser(cores: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Measure gpuboost beside its peers.")
    add = parser.add_argument
    add("--workloads", nargs="+", metavar="NAME", help=f"from {', '.join([STARTUP, *catalogue()])} and those of --data")
    add("--libraries", nargs="+", metavar="NAME", choices=list(LIBRARIES), help="from %(choices)s; default: installed")
    add("--repeats", type=_positive_integer, help="processes per figure; default: 3, or 1 with --quick")
    add("--device", choices=["cpu", "cuda"], help="default: cuda if the first GPU is usable")
    add("--threads", type=_positive_integer, default=cores, help="default: every usable core")
    add("--data", type=Path, metavar="DIR", help="a folder with UCI's higgs, covertype or year, or the flights")
    add("--seconds", type=_positive_integer, default=math.inf, help="end after this long, and keep what is measured")
    add("--quick", action="store_true", help="fewer workloads, on a twentieth of the rows")
    add("--no-chart", dest="chart", action="store_false", help="leave out the chart, which needs matplotlib")
    add("--out", type=Path, default=Path("results"), metavar="DIR", help="default: %(default)s")
    return parser


def _positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a positive integer, got {text}")
    return int(text)


def _gpu(device: str | None, gpus: list[Device]) -> Device | None:
    if device != "cpu" and gpus and gpus[0].usable:
        return gpus[0]
    if device == "cuda":
        raise ValueError(f"--device cuda: {gpus[0].problem if gpus else 'this machine has no NVIDIA GPU'}")
    return None


def _libraries(names: list[str] | None, has_gpu: bool) -> list[str]:
    able = [name for name, library in LIBRARIES.items() if has_gpu or "cpu" in library.devices]
    for name in names or []:
        if name not in able:
            raise ValueError(f"--libraries: {name} runs on a GPU only")
        if not LIBRARIES[name].is_installed():
            raise ValueError(f"--libraries: {name} is not installed")
    return [name for name in able if name in (names or able) and LIBRARIES[name].is_installed()]


def _workloads(arguments: argparse.Namespace, has_gpu: bool) -> tuple[bool, list[Workload]]:
    """Return whether to measure start-up, and the workloads."""
    able = {name: workload for name, workload in catalogue(arguments.data).items() if has_gpu or not workload.needs_gpu}
    names = arguments.workloads or [STARTUP, *(QUICK_WORKLOADS if arguments.quick else able)]
    for name in names:
        if name not in (STARTUP, *able):
            raise ValueError(
                f"--workloads: no {name} for this device and --data; there are {STARTUP}, {', '.join(able)}"
            )
    workloads = [able[name] for name in dict.fromkeys(names) if name != STARTUP]
    return STARTUP in names, [workload.shrunk() for workload in workloads] if arguments.quick else workloads
