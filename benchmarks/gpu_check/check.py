"""The stages of the check, their share of the time, and the verdict."""

import json
import shutil
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.gpu_check import suite
from benchmarks.gpu_check.cases import Case
from benchmarks.gpu_check.fits import N_COMPARED_TREES, Fits
from benchmarks.gpu_check.machine import Machine
from benchmarks.gpu_check.shared_atomics import measure_adds_per_second
from benchmarks.workloads import Split
from gpuboost.backends.cores import usable_cores
from gpuboost.backends.cuda.runtime import discovery

STAGES = ("smoke", "tests", "bits", "times", "atomics", "sweep", "sanitizer")
_STAGES_WITH_CASES = {"bits", "times", "sweep"}

# Shares of the time that is left when each begins.
_TESTS_SHARE = 0.6
_SANITIZER_SHARES = {"memcheck": 0.5, "racecheck": 1.0}
_MOST_TEST_PROCESSES = 12  # each holds a context on the GPU


class Check:
    def __init__(self, machine: Machine, cases: Sequence[Case], deadline: float, out: Path, cupy_cache: Path) -> None:
        self._machine = machine
        self._cases = cases
        self._deadline = deadline
        self._out = out
        self._cupy_cache = cupy_cache
        self._splits: dict[str, Future[Split]] = {}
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
        with ThreadPoolExecutor(usable_cores()) as pool:  # the tables are made while the tests run
            if _STAGES_WITH_CASES.intersection(stages):
                workloads = {case.workload.name: case.workload for case in self._cases}
                self._splits = {name: pool.submit(workload.load) for name, workload in workloads.items()}
            for stage in STAGES:
                if stage in stages:
                    self._run_stage(stage)
                else:
                    self._not_run.append(f"{stage}: not asked for")
        if compiled := list(self._cupy_cache.iterdir()):
            self._failures.append(f"CuPy compiled {len(compiled)} kernels of its own")
        self._results["passed"] = not self._failures
        self._save()
        _say("", *(f"not run: {what}" for what in self._not_run), *(f"FAILED: {what}" for what in self._failures))
        _say(f"{'FAILED' if self._failures else 'PASSED'}. The results and logs are in {self._out}.")
        return not self._failures

    def _run_stage(self, stage: str) -> None:
        _say(f"\n== {stage}: {self._machine.description}")
        start = self._machine.now()
        try:
            getattr(self, f"_{stage}")()
        except Exception as error:
            traceback.print_exc()
            self._failures.append(f"{stage}: {error!r}")
        self._results.setdefault("stage_seconds", {})[stage] = self._machine.now() - start
        self._save()

    def _smoke(self) -> None:
        keys = np.random.default_rng(0).integers(0, 2**64, 10_000, np.uint64)
        found = np.empty_like(keys)
        with discovery.open_driver(0) as driver:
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
        self._run_tests("tests", "gpu", _TESTS_SHARE, min(usable_cores(), _MOST_TEST_PROCESSES))

    def _sanitizer(self) -> None:
        program = shutil.which("compute-sanitizer")
        if program is None:
            self._not_run.append("sanitizer: compute-sanitizer is not on the PATH")
            return
        for tool, share in _SANITIZER_SHARES.items():
            if self._seconds_left() <= 0:
                self._not_run.append(f"{tool}: out of time")
                continue
            # Some tests run out of memory on purpose, which would count as an API error.
            wrapper = [program, f"--tool={tool}", "--error-exitcode=99", "--report-api-errors=no"]
            self._run_tests(tool, "gpu and not large", share, 0, wrapper)

    def _run_tests(self, name: str, markers: str, share: float, n_processes: int, wrapper: Sequence[str] = ()) -> None:
        log_path = self._out / f"{name}.log"
        arguments = ["tests", "-m", markers, "--hardware"]
        outcome = suite.run_tests(arguments, share * self._seconds_left(), log_path, wrapper, n_processes)
        self._results[name] = asdict(outcome)
        _say(f"{name}: {outcome.passed} of {outcome.selected} passed")
        self._not_run.extend(f"{name}: {test} needs a package that is missing" for test in outcome.lacking_packages)
        if outcome.out_of_time:
            self._not_run.append(f"{name}: out of time after {outcome.passed} of {outcome.selected} tests")
        if problems := outcome.problems(must_finish=not wrapper):
            self._failures.extend(f"{name}: {problem}" for problem in problems)
            _say(*log_path.read_text(errors="replace").splitlines()[-30:])

    def _bits(self) -> None:
        for case, fits in self._each_case("bits", self._cases):
            are_equal = self._results.setdefault("same_bits", {})[case.name] = fits.gives_the_cpus_bits()
            _say(f"{case.name}, {N_COMPARED_TREES} trees: {'the same as' if are_equal else 'NOT'} the CPU's")
            if not are_equal:
                self._failures.append(f"bits: the predictions on {case.name} differ from the CPU's")

    def _times(self) -> None:
        for case, fits in self._each_case("times", self._cases):
            whole_fit, kernels = fits.whole_fit_seconds(), fits.kernel_times()
            self._results.setdefault("times", {})[case.name] = {
                "whole_fit_seconds": whole_fit,
                "trees_for_kernels": case.n_short_trees,
                "kernels": [kernel._asdict() for kernel in kernels],
            }
            _say(f"{case.name}, whole fit: " + ", ".join(f"{kind} {time:.3f} s" for kind, time in whole_fit.items()))
            _say(f"{case.name}, kernels over {case.n_short_trees} trees without graphs:")
            for kernel in kernels:
                _say(f"  {kernel.name:36}{kernel.launches:7} launches{1000 * kernel.seconds:10.2f} ms")

    def _atomics(self) -> None:
        rates = self._results["shared_atomics_per_second"] = measure_adds_per_second(self._machine)
        _say(*(f"{n_lanes} of a warp's lanes on a bank: {rate:.3g} adds a second" for n_lanes, rate in rates.items()))

    def _sweep(self) -> None:
        for case, fits in self._each_case("sweep", [case for case in self._cases if case.choices]):
            _say(f"{case.name}, {case.n_short_trees} trees from device input:")
            trials = self._results.setdefault("sweep", {}).setdefault(case.name, [])
            for trial in fits.sweep():
                trials.append(trial._asdict())
                choice = f"{trial.setting}={trial.value}"
                _say(f"  {choice:44}{trial.seconds:8.3f} s")
                if not trial.same_bits:
                    self._failures.append(f"sweep: {choice} changed the predictions on {case.name}")
                self._save()
                if self._seconds_left() <= 0:
                    self._not_run.append(f"sweep: out of time on {case.name} after {choice}")
                    break

    def _each_case(self, stage: str, cases: Sequence[Case]) -> Iterator[tuple[Case, Fits]]:
        splits = {name: future.result() for name, future in self._splits.items()}  # all, so that none disturbs a time
        for case in cases:
            if self._seconds_left() <= 0:
                self._not_run.append(f"{stage}: out of time before {case.name}")
                continue
            if case.name not in self._fits:
                self._fits[case.name] = Fits(self._machine, case, splits[case.workload.name])
            yield case, self._fits[case.name]
            self._save()

    def _seconds_left(self) -> float:
        return self._deadline - self._machine.now()

    def _save(self) -> None:
        (self._out / "gpu_check.json").write_text(json.dumps(self._results, indent=2) + "\n")


def _say(*lines: str) -> None:
    print(*lines, sep="\n", flush=True)
