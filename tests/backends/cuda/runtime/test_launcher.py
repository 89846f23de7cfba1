"""CuPy checks no argument, so the launcher must."""

from types import SimpleNamespace

import numpy as np
import pytest

from gpuboost.backends.cuda.runtime import launcher as launching
from gpuboost.backends.cuda.runtime.driver import Limits
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import null
from tests.backends.stepping import NO_PENALTY, stepping
from tests.backends.tasks import random_task


@pytest.fixture
def launcher(emulator):
    with emulator.open_driver(0) as driver:
        yield Launcher(driver)


@pytest.mark.parametrize(
    ("arguments", "parameter"),
    [
        ((null(np.float64), 0), "keys"),
        ((null(np.int32), 0), "keys"),
        ((4096, 0), "keys"),
        ((np.zeros(1, np.int64), 0), "keys"),
        ((null(np.int64), 0.0), "count"),
        ((null(np.int64), None), "count"),
        ((null(np.int64), null(np.int64)), "count"),
    ],
)
def test_a_wrong_type_is_refused_by_name(emulator, launcher, arguments, parameter):
    with pytest.raises(TypeError, match=f"Parameter {parameter} of the kernel keys_to_values"):
        launcher.launch("keys_to_values", arguments, 1)
    assert emulator.counters.kernels_run == 0


@pytest.mark.parametrize("arguments", [(null(np.int64),), (null(np.int64), 0, 0)])
def test_a_wrong_number_of_arguments_is_refused(launcher, arguments):
    with pytest.raises(ValueError, match=r"shorter|longer"):
        launcher.launch("keys_to_values", arguments, 1)


@pytest.mark.parametrize("count", [3, np.int32(3), np.uint8(3)])
def test_integers_are_widened_to_the_parameters_type(launcher, count):
    *_, values = launcher.bind("keys_to_values", (null(np.int64), count), 1).args
    assert [(type(value), value) for value in values] == [(np.uint64, 0), (np.int64, 3)]


def test_fields_of_tuples_are_checked(emulator, launcher):
    with stepping("cuda", random_task(1, 1, 2)) as stepper:
        work, scratch = stepper.work, stepper.scratch
    with pytest.raises(TypeError, match=r"work\.nodes"):
        launcher.bind("descend", (work._replace(nodes=work.trees), scratch), 1)
    with pytest.raises(TypeError, match=r"work\.rules\.reg_alpha"):
        launcher.bind("descend", (work._replace(rules=NO_PENALTY._replace(reg_alpha="1")), scratch), 1)


T4 = Limits(1, 65_536, 1024, 16, 65_536, 0)
RTX_3090 = Limits(1, 101_376, 1536, 16, 102_400, 1024)
RTX_4090 = Limits(1, 101_376, 1536, 24, 102_400, 1024)
H100 = Limits(1)


@pytest.mark.parametrize(
    ("limits", "n_registers", "n_threads", "shared_bytes", "n_blocks"),
    [
        (H100, 48, 256, 264, 5),  # by registers
        (H100, 42, 256, 0, 5),  # which come in eights
        (H100, 80, 32, 0, 24),  # and from one of four schedulers
        (T4, 48, 256, 264, 4),  # by threads
        (RTX_4090, 32, 256, 0, 6),
        (T4, 48, 32, 264, 16),  # by blocks
        (RTX_3090, 48, 32, 264, 16),
        (RTX_4090, 48, 32, 264, 24),
        (H100, 48, 32, 264, 32),
        (T4, 48, 128, 32_768, 2),  # by shared memory, of which a T4 reserves none
        (RTX_4090, 48, 128, 50_176, 2),
        (RTX_4090, 48, 128, 50_177, 1),
    ],
)
def test_resident_blocks_obey_every_limit(monkeypatch, limits, n_registers, n_threads, shared_bytes, n_blocks):
    monkeypatch.setattr(launching, "_manifest", lambda: {"max_registers": {"kernel": n_registers}})
    launcher = Launcher(SimpleNamespace(limits=limits._replace(n_multiprocessors=10)))
    assert launcher.count_resident_blocks("kernel", n_threads, shared_bytes) == 10 * n_blocks


@pytest.mark.parametrize(("limits", "n_blocks"), [(T4, 4), (RTX_4090, 6), (H100, 8)])
def test_a_striding_grid_has_no_more_threads_than_the_card_holds(limits, n_blocks):
    assert Launcher(SimpleNamespace(limits=limits)).count_blocks(10**9) == n_blocks


@pytest.mark.parametrize(("n_broken_runs", "n_replays", "n_warnings"), [(0, 20, 0), (1, 19, 0), (3, 17, 0), (9, 5, 1)])
def test_a_broken_capture_is_tried_again(emulator, launcher, recwarn, n_broken_runs, n_replays, n_warnings):
    run = launcher.join([launcher.bind("keys_to_values", (null(np.int64), 0), 1)])
    for index in range(20):
        emulator.breaks_captures = index < n_broken_runs
        run()
    assert (emulator.counters.kernels_run, emulator.counters.graph_replays, len(recwarn)) == (20, n_replays, n_warnings)
