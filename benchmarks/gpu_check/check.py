"""The stages of the check, their share of the time, and the verdict."""

import json
import shutil
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.gpu_check import suite
from benchmarks.gpu_check.fits import Fits
from benchmarks.gpu_check.machine import Machine
from benchmarks.workloads import Workload
from gpuboost.backends.cuda import runtime

STAGES = ("smoke", "tests", "sanitizer", "times", "sweep")

# Shares of the time that is left when each begins.
_TESTS_SHARE = 0.5
_SANITIZER_SHARE = 0.15


class Check:
    def __init__(
        self, machine: Machine, workloads: Sequence[Workload], deadline: float, out: Path, cupy_cache: Path
    ) -> None:
        self._machine = machine
        self._workloads = workloads
        self._deadline = deadline
        self._out = out
        self._cupy_cache = cupy_cache
        self._fits: dict[str, Fits] = {}
        self._failures: list[str] = []
        self._not_run: list[str] = []
        self._results: dict[str, Any] = {
            "machine": machine.description,
            "passed": False,
            "failures": self._failures,
            "not_run": self._not_run,
        }

    def run(self, stages: Sequence[str]) -> bool:
        """A failure does not stop the later stages: time on a GPU is too scarce to learn one thing a run."""
        self._out.mkdir(parents=True, exist_ok=True)
        for stage in STAGES:
            if stage not in stages:
                self._not_run.append(f"{stage}: not asked for")
                continue
            _say(f"\n== {stage}: {self._machine.description}")
            try:
                getattr(self, f"_{stage}")()
            except Exception as error:
                traceback.print_exc()
                self._failures.append(f"{stage}: {error!r}")
            self._save()
        if compiled := list(self._cupy_cache.iterdir()):
            self._failures.append(f"CuPy compiled {len(compiled)} kernels of its own")
        self._results["passed"] = not self._failures
        self._save()
        _say("", *(f"not run: {what}" for what in self._not_run), *(f"FAILED: {what}" for what in self._failures))
        _say(f"{'FAILED' if self._failures else 'PASSED'}. The results and logs are in {self._out}.")
        return not self._failures

    def _smoke(self) -> None:
        keys = np.random.default_rng(0).integers(0, 2**64, 10_000, np.uint64)
        found = np.empty_like(keys)
        with runtime.open_driver(0) as driver:
            buffer = driver.allocate(keys.nbytes)
            driver.upload(buffer.address, keys)
            graph = driver.capture(lambda: driver.zero(buffer.address, 800))
            if graph is None:
                raise RuntimeError("a graph could not be captured")
            driver.replay(graph)
            driver.download(found, buffer.address)
            self._results["limits"] = driver.limits._asdict()
        keys[:100] = 0
        np.testing.assert_array_equal(found, keys)
        _say(f"upload, capture, replay and download work; {self._results['limits']}")

    def _tests(self) -> None:
        self._run_tests("tests", "gpu", _TESTS_SHARE)

    def _sanitizer(self) -> None:
        program = shutil.which("compute-sanitizer")
        if program is None:
            self._not_run.append("sanitizer: compute-sanitizer is not on the PATH")
            return
        for tool in ("memcheck", "racecheck"):
            # Some tests run out of memory on purpose, which would count as an API error.
            wrapper = [program, f"--tool={tool}", "--error-exitcode=99", "--report-api-errors=no"]
            self._run_tests(tool, "gpu and not large", _SANITIZER_SHARE, wrapper)

    def _run_tests(self, name: str, markers: str, share: float, wrapper: Sequence[str] = ()) -> None:
        log_path = self._out / f"{name}.log"
        arguments = ["tests", "-m", markers, "--hardware"]
        outcome = suite.run_tests(arguments, share * self._seconds_left(), log_path, wrapper)
        self._results[name] = asdict(outcome)
        _say(f"{name}: {outcome.passed} of {outcome.selected} passed")
        if outcome.out_of_time:
            self._not_run.append(f"{name}: out of time after {outcome.passed} of {outcome.selected} tests")
        if problems := outcome.problems(must_finish=not wrapper):
            self._failures.extend(f"{name}: {problem}" for problem in problems)
            _say(*log_path.read_text(errors="replace").splitlines()[-30:])

    def _times(self) -> None:
        for name, fits in self._each_workload("times"):
            whole_fit = fits.whole_fit_seconds()
            _say(f"{name}, whole fit: " + ", ".join(f"{kind} {seconds:.3f} s" for kind, seconds in whole_fit.items()))
            kernels = fits.kernel_times()
            self._results.setdefault("times", {})[name] = {
                "whole_fit_seconds": whole_fit,
                "trees_for_kernels": fits.n_short_trees,
                "kernels": [kernel._asdict() for kernel in kernels],
            }
            _say(f"{name}, kernels over {fits.n_short_trees} trees without graphs:")
            _say(
                *(
                    f"  {kernel.name:36}{kernel.launches:7} launches{1000 * kernel.seconds:10.2f} ms"
                    for kernel in kernels
                )
            )

    def _sweep(self) -> None:
        for name, fits in self._each_workload("sweep"):
            _say(f"{name}, {fits.n_short_trees} trees from device input:")
            trials = self._results.setdefault("sweep", {}).setdefault(name, [])
            for trial in fits.sweep():
                trials.append(trial._asdict())
                choice = f"{trial.setting}={trial.value}"
                _say(f"  {choice:44}{trial.seconds:8.3f} s")
                if not trial.same_bits:
                    self._failures.append(f"sweep: {choice} changed the predictions on {name}")
                if self._seconds_left() <= 0:
                    self._not_run.append(f"sweep: out of time on {name} after {choice}")
                    break

    def _each_workload(self, stage: str) -> Iterator[tuple[str, Fits]]:
        for workload in self._workloads:
            if self._seconds_left() <= 0:
                self._not_run.append(f"{stage}: out of time before {workload.name}")
                continue
            if workload.name not in self._fits:
                self._fits[workload.name] = Fits(self._machine, workload)
            yield workload.name, self._fits[workload.name]

    def _seconds_left(self) -> float:
        return self._deadline - self._machine.now()

    def _save(self) -> None:
        (self._out / "gpu_check.json").write_text(json.dumps(self._results, indent=2) + "\n")


def _say(*lines: str) -> None:
    print(*lines, sep="\n", flush=True)
