"""The rules of the Driver protocol, and the emulated machine around it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpuboost.backends.cuda.runtime import discovery
from gpuboost.backends.cuda.runtime.driver import CaptureError
from tests.emulator import DriverMisuse, KernelFault, emulated_gpu
from tests.emulator.bench import Bench
from tests.emulator.memory import POISON

COUNT = "cvt.u32.u64 %r0, %other; red.global.add.u32 [%data], %r0;"
POINTER = np.uint64(0)


def test_runtime_is_patched_only_inside_the_block():
    before = discovery.probe, discovery.open_driver
    with emulated_gpu(n_devices=2, n_multiprocessors=5, shared_bytes_per_block=1000):
        assert discovery.probe() == (2, None)
        assert discovery.open_driver(1).limits[:2] == (5, 1000)
        with pytest.raises(DriverMisuse, match="no device 2"):
            discovery.open_driver(2)
    assert (discovery.probe, discovery.open_driver) == before


def test_fresh_memory_is_aligned_and_poisoned(bench):
    buffer = bench.driver.allocate(12)
    bench.driver.zero(buffer.address + 2, 3)
    bench.driver.upload(buffer.address + 8, np.array([7, 8], np.uint8))
    assert buffer.address % 256 == 0
    assert bench.get(buffer, 12, np.uint8).tolist() == [POISON] * 2 + [0] * 3 + [POISON] * 3 + [7, 8] + [POISON] * 2


def test_memory_is_limited_and_comes_back_with_the_last_reference():
    with emulated_gpu(memory_bytes=1000) as gpu, gpu.open_driver(0) as driver:
        arrays = [gpu.to_device(np.zeros(100, np.uint8)), driver.new_array((25,), np.dtype(np.int32))]
        buffer = driver.allocate(600)
        assert (gpu.allocated_bytes, driver.free_bytes()) == (600, 200)
        with pytest.raises(MemoryError):
            driver.allocate(201)
        del buffer, arrays
        assert (gpu.allocated_bytes, gpu.peak_bytes, driver.free_bytes()) == (0, 600, 1000)


def test_a_device_is_full_until_its_filler_is_dropped():
    with emulated_gpu(memory_bytes=1000, n_devices=2) as gpu:
        filler = gpu.fill(1, left_bytes=100)
        assert (gpu.free_bytes(0), gpu.free_bytes(1), gpu.peak_bytes) == (1000, 100, 0)
        with pytest.raises(DriverMisuse, match="cannot leave 101 bytes of 100"):
            gpu.fill(1, left_bytes=101)
        del filler
        assert (gpu.free_bytes(1), gpu.allocated_bytes) == (1000, 0)


def test_buffer_outlives_its_driver_but_stays_on_its_device(tmp_path):
    with emulated_gpu(n_devices=2) as gpu:
        with gpu.open_driver(0) as driver:
            buffer = Bench(gpu, driver, tmp_path).put(np.array([5], np.uint32))
        with gpu.open_driver(0) as driver:
            bench = Bench(gpu, driver, tmp_path)
            kernel = bench.load(COUNT)
            assert bench.get(buffer, 1) == 5
        with gpu.open_driver(1) as driver:
            bench = Bench(gpu, driver, tmp_path)
            with pytest.raises(DriverMisuse, match="on device 0, not 1"):
                bench.get(buffer, 1)
            with pytest.raises(DriverMisuse, match="on device 0, not 1"):
                driver.adopt(gpu.to_device(np.zeros(1)))
            with pytest.raises(DriverMisuse, match="loaded on device 0"):
                bench.launch(kernel, buffer.address)
            with pytest.raises(KernelFault, match="another device"):
                bench.launch(bench.load(COUNT), buffer.address)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda driver, address: driver.zero(address, 17), "out of bounds"),
        (lambda driver, address: driver.upload(address - 8, np.zeros(1)), "out of bounds"),
        (lambda driver, address: driver.download(np.zeros(2), address + 8), "out of bounds"),
        (lambda driver, address: driver.zero(driver.allocate(8).address, 8), "used after free"),
        (lambda driver, address: driver.upload(address, np.zeros(4)[::2]), "C-contiguous"),
        (lambda driver, address: driver.adopt(np.zeros(2)), "cannot adopt"),
        (lambda driver, address: driver.allocate(-1), "cannot allocate"),
    ],
)
def test_bad_memory_call_is_refused(bench, call, message):
    buffer = bench.driver.allocate(16)
    with pytest.raises(DriverMisuse, match=message):
        call(bench.driver, buffer.address)


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ((2**31, 1, 0, [POINTER] * 2), "blocks"),
        ((1.0, 1, 0, [POINTER] * 2), "blocks"),
        ((1, 0, 0, [POINTER] * 2), "threads"),
        ((1, 1025, 0, [POINTER] * 2), "threads"),
        ((1, 1, 65536 - 15, [POINTER] * 2), "0 to 65520 dynamic shared bytes"),
        ((1, 1, 0, [POINTER]), "takes 2 arguments, not 1"),
        ((1, 1, 0, [POINTER, np.uint32(0)]), "argument 1 .* 8 bytes"),
        ((1, 1, 0, [0, POINTER]), "argument 0 .* numpy scalar"),
    ],
)
def test_bad_launch_is_refused(bench, launch, message):
    kernel = bench.load(".shared .align 4 .b8 fixed[16]; st.shared.u32 [fixed], 1;")
    bench.driver.launch(kernel, 1, 1, 65536 - 16, [POINTER] * 2)
    with pytest.raises(DriverMisuse, match=message):
        bench.driver.launch(kernel, *launch)


@pytest.mark.parametrize(("directive", "n_threads"), [(".maxntid 64, 1, 1", 65), (".reqntid 64", 32)])
def test_launch_bounds_are_enforced(bench, directive, n_threads):
    kernel = bench.load("", directives=directive)
    bench.launch(kernel, n_threads=64)
    with pytest.raises(DriverMisuse, match=f"to 64 threads, not {n_threads}"):
        bench.launch(kernel, n_threads=n_threads)


def test_empty_grid_runs_nothing(bench):
    bench.launch(bench.load("trap;"), n_blocks=0)
    assert bench.gpu.counters.kernels_run == 0


def test_load_checks_the_name_and_the_static_shared_size(bench, tmp_path):
    with pytest.raises(DriverMisuse, match="over 48 KiB"):
        bench.load(".shared .align 4 .b8 fixed[49168]; st.shared.u32 [fixed], 1;")
    bench.load("")
    with pytest.raises(DriverMisuse, match="holds example, not missing"):
        bench.driver.load(tmp_path / "example.ptx", "missing")


def test_graph_runs_only_on_replay_with_the_arguments_it_captured(bench):
    kernel, buffer = bench.load(COUNT), bench.put(np.array([0, 9], np.uint32))
    arguments = [np.uint64(buffer.address), np.uint64(3)]

    def enqueue():
        bench.driver.launch(kernel, 1, 1, 0, arguments)
        bench.driver.zero(buffer.address + 4, 4)

    graph = bench.driver.capture(enqueue)
    assert bench.get(buffer, 2).tolist() == [0, 9]
    arguments[1] = np.uint64(100)
    bench.driver.replay(graph)
    bench.driver.replay(graph)
    assert bench.get(buffer, 2).tolist() == [6, 0]


def test_graph_keeps_no_buffer_alive(bench):
    kernel, buffers = bench.load(COUNT), [bench.put(np.zeros(1, np.uint32))]
    graph = bench.driver.capture(lambda: bench.launch(kernel, buffers[0].address))
    buffers.clear()
    with pytest.raises(KernelFault, match="used after free"):
        bench.driver.replay(graph)


@pytest.mark.parametrize(
    "name", ["allocate", "wait", "upload", "download", "load", "adopt", "new_array", "capture", "replay"]
)
def test_call_is_refused_during_capture(bench, tmp_path, name):
    bench.load("")
    buffer = bench.put(np.zeros(1))
    arguments = {
        "allocate": [8],
        "wait": [],
        "upload": [buffer.address, np.zeros(1)],
        "download": [np.zeros(1), buffer.address],
        "load": [tmp_path / "example.ptx", "example"],
        "adopt": [bench.gpu.to_device(np.zeros(1))],
        "new_array": [(1,), np.dtype(float)],
        "capture": [lambda: None],
        "replay": [bench.driver.capture(lambda: None)],
    }[name]
    call = getattr(bench.driver, name)
    with pytest.raises(DriverMisuse, match=f"{name} during capture"):
        bench.driver.capture(lambda: call(*arguments))
    call(*arguments)


def test_capture_can_be_made_to_break(bench):
    bench.gpu.breaks_captures = True
    kernel = bench.load("trap;")
    with pytest.raises(CaptureError):
        bench.driver.capture(lambda: bench.launch(kernel))


def test_driver_serves_one_thread_inside_its_with_block(bench):
    with pytest.raises(DriverMisuse, match="outside"):
        bench.gpu.open_driver(0).wait()
    with ThreadPoolExecutor(1) as pool, pytest.raises(DriverMisuse, match="another thread"):
        pool.submit(bench.driver.wait).result()


def test_threads_with_their_own_drivers_do_not_disturb_each_other(bench, tmp_path):
    kernel = bench.load(COUNT)

    def count_by(step):
        with discovery.open_driver(0) as driver:
            own = Bench(bench.gpu, driver, tmp_path)
            buffer = own.put(np.zeros(1, np.uint32))
            for _ in range(50):
                own.launch(kernel, buffer.address, step, n_blocks=4)
            return own.get(buffer, 1)[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_by, range(4))) == [50 * 4 * 64 * step for step in range(4)]
    assert bench.gpu.counters.kernels_run == 200
