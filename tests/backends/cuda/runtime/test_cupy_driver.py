"""The CuPy driver's own logic, on the simulation of CUDA. `test_driver.py` has the contract of every driver."""

import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from gpuboost.backends.cuda.runtime import discovery
from gpuboost.backends.cuda.runtime.driver import CaptureError, GpuMemoryError
from tests.backends.cuda.runtime.test_driver import PTX, add, get, put
from tests.simulation import Status

SLOT_BYTES = 256


@pytest.fixture
def driver(simulation, monkeypatch):
    with discovery.open_driver(0) as driver:
        monkeypatch.setattr(sys.modules[type(driver).__module__], "_PINNED_SLOT_BYTES", SLOT_BYTES)
        yield driver


@pytest.fixture
def ptx_path(tmp_path):
    path = tmp_path / "añadir.ptx"
    path.write_text(PTX)
    return path


def read(driver, address, n_bytes):
    return get(driver, address, n_bytes, np.uint8)


def count_waits(simulation):
    names = "cudaStreamSynchronize", "cudaEventSynchronize", "cudaDeviceSynchronize", "cudaFree"
    return sum(simulation.calls[name] for name in names)


class DlpackProducer:
    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, *, stream):
        self.consumer_stream = stream
        return self.array.__dlpack__(stream=-1)


def interface_producer(array):
    return SimpleNamespace(array=array, __cuda_array_interface__=array.__cuda_array_interface__ | {"stream": None})


@pytest.mark.parametrize("sizes", [[0], [SLOT_BYTES], [10 * SLOT_BYTES + 1], [100] * 30, [1, 700, 3, 256, 255, 2000]])
def test_a_pinned_slot_is_not_reused_while_in_flight(driver, sizes):
    expected = np.random.default_rng(0).integers(0, 256, sum(sizes), np.uint8)
    buffer = driver.allocate(expected.size)
    for size, end in zip(sizes, np.cumsum(sizes).tolist(), strict=True):
        source = expected[end - size : end].copy()
        driver.upload(buffer.address + end - size, source)
        source[:] = 0
    np.testing.assert_array_equal(read(driver, buffer.address, expected.size), expected)


@pytest.mark.parametrize("n_bytes", [127, 128, SLOT_BYTES, 10 * SLOT_BYTES + 131])
def test_several_threads_stage_a_large_upload_and_end_with_the_driver(simulation, monkeypatch, n_bytes):
    from gpuboost.backends.cuda.runtime import cupy_driver

    monkeypatch.setattr(cupy_driver, "_PINNED_SLOT_BYTES", SLOT_BYTES)
    monkeypatch.setattr(cupy_driver, "_LEAST_BYTES_PER_THREAD", 64)
    monkeypatch.setattr(cupy_driver, "usable_cores", lambda: 3)
    expected, n_threads = np.random.default_rng(0).integers(0, 256, n_bytes, np.uint8), threading.active_count()
    with discovery.open_driver(0) as driver:
        buffer = put(driver, expected)
        assert (threading.active_count() > n_threads) == (n_bytes >= 128)
        np.testing.assert_array_equal(read(driver, buffer.address, n_bytes), expected)
    assert threading.active_count() == n_threads


def test_an_upload_and_a_download_a_tree_wait_once(driver, simulation):
    buffer = driver.allocate(100)
    for tree in range(50):
        driver.upload(buffer.address, np.full(100, tree, np.uint8))
        assert (read(driver, buffer.address, 100) == tree).all()
    assert count_waits(simulation) == 50


def test_a_strided_host_array_is_refused(driver):
    buffer = driver.allocate(64)
    with pytest.raises(ValueError, match="C-contiguous"):
        driver.download(np.empty((4, 4))[:, :2], buffer.address)


def test_a_dropped_buffer_is_used_again_without_a_wait(driver, simulation):
    address = driver.allocate(1000).address
    assert driver.free_bytes() == simulation.gpus[0].memory_bytes
    assert driver.allocate(1000).address == address
    assert count_waits(simulation) == 0


def test_a_dropped_buffer_makes_room_for_another_size(driver, simulation):
    simulation.gpus[0].memory_bytes = 1 << 20
    driver.allocate(1 << 20)
    small = driver.allocate(10)
    assert simulation.allocated_bytes(0) == 10
    with pytest.raises(MemoryError, match="1,048,576 bytes"):
        driver.allocate(1 << 20)
    del small


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_leaving_cleans_up_after_an_error(simulation, cupy, error):
    cupy.cuda.Device(0).use()
    driver = discovery.open_driver(1)
    with pytest.raises(error), driver:
        kept = driver.allocate(10)
        driver.zero(driver.allocate(1000).address, 1000)
        array = cupy.empty(3)
        driver.adopt(array)
        adopted = weakref.ref(array)
        del array
        assert adopted() is not None
        raise error
    assert simulation.stream(driver.stream.ptr).is_idle
    assert adopted() is None
    assert cupy.cuda.Device().id == 0
    with cupy.cuda.Device(1):
        cupy.get_default_memory_pool().free_all_blocks()
    assert simulation.allocated_bytes(1) == 10
    del kept
    assert simulation.allocated_bytes(1) == 0


def test_leaving_cleans_up_when_the_wait_fails(simulation, cupy):
    cupy.cuda.Device(0).use()
    with pytest.raises(RuntimeError, match="IllegalAddress"), discovery.open_driver(1) as driver:
        driver.allocate(1000)
        simulation.fail("cudaStreamSynchronize", Status.IllegalAddress)
    assert (simulation.allocated_bytes(1), cupy.cuda.Device().id) == (0, 0)


@pytest.mark.parametrize("wrap", [lambda array: array, DlpackProducer, interface_producer])
@pytest.mark.parametrize("is_default", [True, False])
def test_an_adopted_array_is_read_after_the_callers_work(driver, cupy, wrap, is_default):
    with cupy.cuda.Stream(null=is_default, non_blocking=True):
        array = cupy.empty((2, 3), np.uint8)
        array.data.memset_async(7, 6)
        view = driver.adopt(wrap(array))
    assert view == (array.data.ptr, (2, 3), (3, 1), np.uint8)
    assert (read(driver, view.address, 6) == 7).all()


def test_an_adopted_array_is_read_after_the_stream_that_its_interface_names(driver, cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        array = cupy.empty(6, np.uint8)
        array.data.memset_async(7, 6)
    producer = interface_producer(array)
    producer.__cuda_array_interface__["stream"] = stream.ptr
    assert (read(driver, driver.adopt(producer).address, 6) == 7).all()


def test_a_dlpack_producer_is_told_our_stream(driver, cupy):
    producer = DlpackProducer(cupy.empty(3))
    driver.adopt(producer)
    assert producer.consumer_stream == driver.stream.ptr
    assert cupy.cuda.get_current_stream() is not driver.stream


@pytest.mark.parametrize("wrap", [lambda array: array, DlpackProducer, interface_producer])
def test_an_array_on_another_gpu_is_refused(driver, cupy, wrap):
    with cupy.cuda.Device(1):
        array = cupy.empty(3)
    with pytest.raises(ValueError, match="is on cuda:1, but the work is on cuda:0"):
        driver.adopt(wrap(array))


@pytest.mark.parametrize("array", [np.zeros(3), [1.0]])
def test_host_data_is_refused(driver, array):
    with pytest.raises(ValueError, match="not in the memory of a CUDA device"):
        driver.adopt(array)


def test_a_new_array_is_written_after_its_memorys_last_use(driver, cupy):
    earlier = cupy.empty(4, np.uint8)
    earlier.data.memset_async(7, 4)
    recycled = earlier.data.ptr
    del earlier
    array, address = driver.new_array((4,), np.dtype(np.uint8))
    driver.zero(address, 4)
    driver.wait()
    assert address == recycled
    assert (array.get() == 0).all()
    assert cupy.get_default_memory_pool().used_bytes() > 0


def test_a_new_array_with_no_room_blames_the_gpu(simulation):
    with pytest.raises(GpuMemoryError, match="cuda:0 has no room"), discovery.open_driver(0) as driver:
        driver.new_array((1 << 40,), np.dtype(np.uint8))


def test_a_kernel_is_loaded_as_bytes_once_a_device_with_all_the_shared_memory(simulation, ptx_path):
    simulation.gpus[1].shared_bytes_per_block = 65536
    functions = []
    for index in (0, 1, 0):
        with discovery.open_driver(index) as driver:
            functions.append(simulation.objects[driver.load(ptx_path, "add").ptr])
    assert simulation.calls["cuModuleLoadData"] == 2
    found = [(function.kernel.device, function.max_dynamic_shared_bytes) for function in functions]
    assert found == [(0, 232_448), (1, 65536), (0, 232_448)]


def test_a_launch_names_our_stream_and_an_empty_one_is_skipped(driver, ptx_path):
    kernel = driver.load(ptx_path, "add")
    buffer = put(driver, np.zeros(4, np.int32))
    add(driver, kernel, buffer, 0, 1)
    add(driver, kernel, buffer, 3, 5)
    assert get(driver, buffer.address, 4, np.int32).tolist() == [5, 5, 5, 0]


@pytest.mark.parametrize("next_call", ["none", "runtime", "driver"])
def test_a_broken_capture_names_its_cause_and_the_next_one_works(driver, cupy, ptx_path, next_call):
    kernel = driver.load(ptx_path, "add")
    buffer = put(driver, np.ones(1, np.int32))

    def enqueue():
        cupy.cuda.Device().synchronize()
        if next_call == "runtime":
            driver.zero(buffer.address, 4)
        elif next_call == "driver":
            add(driver, kernel, buffer, 1, 5)

    with pytest.raises(CaptureError, match=r"(?i)capture_?invalidated"):
        driver.capture(enqueue)
    assert not driver.stream.is_capturing()
    assert get(driver, buffer.address, 1, np.int32) == 1
    driver.replay(driver.capture(lambda: add(driver, kernel, buffer, 1, 5)))
    assert get(driver, buffer.address, 1, np.int32) == 6


def test_the_limits_are_those_of_the_card(simulation):
    card = simulation.gpus[1]
    card.n_multiprocessors, card.shared_bytes_per_block, card.reserved_shared_bytes = 84, 101_376, 1024
    card.threads_per_multiprocessor, card.blocks_per_multiprocessor = 1536, 16
    with discovery.open_driver(1) as driver:
        assert driver.limits[:6] == (84, 101_376, 1536, 16, 102_400, 1024)


@pytest.mark.parametrize("is_broken", [False, True])
def test_an_interrupt_ends_the_capture(driver, cupy, is_broken):
    def enqueue():
        if is_broken:
            cupy.cuda.Device().synchronize()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        driver.capture(enqueue)
    assert not driver.stream.is_capturing()


def test_fetches_before_a_mark_share_a_wait_that_later_work_is_not_part_of(driver, simulation):
    buffer = driver.allocate(100)
    fetches = []
    for value in range(1, 7):
        driver.upload(buffer.address, np.full(100, value, np.uint8))
        fetches.append(driver.fetch(buffer.address, 100))
        if value % 3 == 0:
            driver.mark()
    assert [fetch()[0] for fetch in fetches[:3]] == [1, 2, 3]
    assert count_waits(simulation) == simulation.calls["cudaEventSynchronize"] == 1
    driver.wait()
    assert [fetch()[0] for fetch in fetches[3:]] == [4, 5, 6]
    assert count_waits(simulation) == 2


def test_a_dropped_fetch_cannot_write_into_memory_that_is_used_again(driver):
    import cupy

    driver.fetch(put(driver, np.ones(512, np.uint8)).address, 512)
    other = np.frombuffer(cupy.cuda.alloc_pinned_memory(512), np.uint8, 512)
    other[:] = 7
    driver.wait()
    assert (other == 7).all()
