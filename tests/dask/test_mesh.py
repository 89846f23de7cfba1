"""The collective alone, between threads."""

from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuboost.backends.cpu.narrowing import Narrower
from gpuboost.collective import HostBuffer, Stretches

Mesh = pytest.importorskip("gpuboost.dask.mesh").Mesh


def run_together(size, work):
    queues = [[SimpleQueue() for _ in range(size)] for _ in range(size)]

    def run(rank):
        def swap(messages):
            for receiver, message in enumerate(messages):
                queues[receiver][rank].put(bytes(message))
            return [each.get(timeout=60) for each in queues[rank]]

        return work(Mesh(rank, size, swap))

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))


@pytest.mark.parametrize("size", [1, 2, 8])
@pytest.mark.parametrize("shape", [(0,), (3,), (700, 3)])
def test_sums_of_any_width_are_exact(size, shape):
    rng = np.random.default_rng(0)
    amounts = rng.integers(-(2**63), 2**63, (size, *shape)) >> np.linspace(0, 63, np.prod(shape), dtype=int).reshape(
        shape
    )
    for total in run_together(size, lambda mesh: mesh.add_up(amounts[mesh.rank])):
        assert_array_equal(total, amounts.sum(axis=0), strict=True)


@pytest.mark.parametrize("are_totals", [False, True])
def test_only_its_owner_gets_a_stretchs_sum(are_totals):
    given = np.random.default_rng(0).integers(-(2**48), 2**48, (3, 4, 400)).astype(float if are_totals else int)
    memories, expected = given.copy(), given.copy()
    starts, lengths, owners = np.array([0, 300, 310]), np.array([300, 10, 90]), np.array([2, -1, 0])
    expected[2, 1::2, :300], expected[0, 1::2, 310:] = given[:, 1::2, :300].sum(0), given[:, 1::2, 310:].sum(0)

    def work(mesh):
        buffer = HostBuffer(memories[mesh.rank].reshape(-1))
        mesh.reduce_scatter(Stretches(buffer, np.array([1200, 400]), starts, lengths, are_totals), owners)

    run_together(3, work)
    assert_array_equal(memories, expected)


@pytest.mark.parametrize(("step", "width"), [(0, 0), (127, 1), (-128, 1), (128, 2), (2**23 - 1, 3), (2**40, 6)])
def test_a_total_travels_in_the_bytes_of_its_steps(step, width):
    totals = step * np.arange(1.0, 101)
    stretches = Stretches(HostBuffer(totals), np.array([0]), np.array([0]), np.array([100]), True)
    assert len(Narrower().pack(totals, stretches, [np.array([True])])[0]) == 1 + 100 * width
