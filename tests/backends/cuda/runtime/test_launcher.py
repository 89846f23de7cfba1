"""CuPy checks no argument, so the launcher must."""

import numpy as np
import pytest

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
