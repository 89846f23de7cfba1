"""The Driver contract: one body for the emulator and, with `--hardware`, for CuPy on a GPU."""

import numpy as np
import pytest

from gpuboost.backends.cuda.runtime import discovery

# values[i] += amount, by way of the last word of `shared_bytes` of dynamic shared memory. One thread a block.
PTX = """
.version 8.2
.target sm_75
.address_size 64

.extern .shared .align 4 .b8 scratch[];

.visible .entry add(
	.param .u64 add_param_0,
	.param .u32 add_param_1,
	.param .u32 add_param_2
)
{
	.reg .b32 	%r<10>;
	.reg .b64 	%rd<5>;

	ld.param.u64 	%rd1, [add_param_0];
	ld.param.u32 	%r1, [add_param_1];
	ld.param.u32 	%r2, [add_param_2];
	mov.u32 	%r3, scratch;
	add.s32 	%r4, %r3, %r2;
	add.s32 	%r5, %r4, -4;
	st.shared.u32 	[%r5], %r1;
	ld.shared.u32 	%r6, [%r5];
	mov.u32 	%r7, %ctaid.x;
	cvta.to.global.u64 	%rd2, %rd1;
	mul.wide.u32 	%rd3, %r7, 4;
	add.s64 	%rd4, %rd2, %rd3;
	ld.global.u32 	%r8, [%rd4];
	add.s32 	%r9, %r8, %r6;
	st.global.u32 	[%rd4], %r9;
	ret;
}
"""


@pytest.fixture
def driver(gpu):
    with discovery.open_driver(0) as driver:
        yield driver


@pytest.fixture(scope="module")
def ptx_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("ptx") / "add.ptx"
    path.write_text(PTX)
    return path


def put(driver, array):
    buffer = driver.allocate(array.nbytes)
    driver.upload(buffer.address, array)
    return buffer


def get(driver, address, shape, dtype):
    array = np.empty(shape, dtype)
    driver.download(array, address)
    return array


def add(driver, kernel, buffer, count, amount, shared_bytes=4):
    arguments = [np.uint64(buffer.address), np.int32(amount), np.int32(shared_bytes)]
    driver.launch(kernel, count, 1, shared_bytes, arguments)


def test_limits(driver):
    assert driver.limits.n_multiprocessors >= 1
    assert driver.limits.shared_bytes_per_block >= 64 * 1024
    assert driver.free_bytes() > 0


@pytest.mark.parametrize("n_bytes", [1, 1001, pytest.param(30_000_001, marks=pytest.mark.large)])
def test_the_source_of_an_upload_may_change_at_once(driver, n_bytes):
    expected = np.random.default_rng(0).integers(0, 256, n_bytes, np.uint8)
    source = expected.copy()
    buffer = put(driver, source)
    source[:] = 0
    assert buffer.address % 256 == 0
    assert np.array_equal(get(driver, buffer.address, n_bytes, np.uint8), expected)


def test_records_and_tables_travel_as_bytes(driver):
    records = np.array([[(1, 0.5), (2, -1.0)]] * 3, np.dtype([("node", "i4"), ("gain", "f8")]))
    buffer = put(driver, records)
    assert np.array_equal(get(driver, buffer.address, records.shape, records.dtype), records)


def test_work_runs_in_order(driver):
    buffer = put(driver, np.full(8, 1, np.int32))
    driver.zero(buffer.address + 4, 16)
    driver.upload(buffer.address + 16, np.full(2, 2, np.int32))
    assert get(driver, buffer.address, 8, np.int32).tolist() == [1, 0, 0, 0, 2, 2, 1, 1]


def test_a_kernel_may_use_all_the_shared_memory(driver, ptx_path):
    buffer = put(driver, np.arange(4, dtype=np.int32))
    add(driver, driver.load(ptx_path, "add"), buffer, 3, -10, driver.limits.shared_bytes_per_block)
    assert get(driver, buffer.address, 4, np.int32).tolist() == [-10, -9, -8, 3]


def test_a_graph_runs_only_when_replayed(driver, ptx_path):
    kernel = driver.load(ptx_path, "add")
    buffer = put(driver, np.full(2, 100, np.int32))

    def enqueue():
        driver.zero(buffer.address, 4)
        add(driver, kernel, buffer, 2, 5)

    graph = driver.capture(enqueue)
    assert get(driver, buffer.address, 2, np.int32).tolist() == [100, 100]
    driver.replay(graph)
    driver.replay(graph)
    assert get(driver, buffer.address, 2, np.int32).tolist() == [5, 110]


def test_an_error_during_capture_leaves_the_driver_usable(driver):
    buffer = put(driver, np.ones(1, np.int32))

    def enqueue():
        driver.zero(buffer.address, 4)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        driver.capture(enqueue)
    assert get(driver, buffer.address, 1, np.int32) == 1


@pytest.mark.parametrize(
    "arrange",
    [np.asarray, np.asfortranarray, lambda table: table[::2, 1:], lambda table: table[::-1]],
    ids=["rows", "columns", "sliced", "reversed"],
)
def test_adopt_finds_every_element(gpu, driver, arrange):
    table = arrange(np.arange(12, dtype=np.float32).reshape(4, 3))
    view = driver.adopt(gpu.to_device(table))
    assert (view.shape, view.strides, view.dtype) == (table.shape, table.strides, table.dtype)
    for position, expected in np.ndenumerate(table):
        assert get(driver, view.address + int(np.dot(position, view.strides)), 1, np.float32) == expected


def test_a_new_array_outlives_its_driver(gpu):
    expected = np.arange(6.0).reshape(2, 3)
    with discovery.open_driver(0) as driver:
        array, address = driver.new_array(expected.shape, expected.dtype)
        driver.upload(address, expected)
    assert np.array_equal(array.get(), expected)


def test_running_out_of_memory_leaves_the_driver_usable(driver):
    with pytest.raises(MemoryError):
        driver.allocate(1 << 44)
    buffer = put(driver, np.ones(1))
    assert get(driver, buffer.address, 1, np.float64) == 1


def test_a_buffer_outlives_its_driver_until_dropped(gpu):
    with discovery.open_driver(0) as driver:
        driver.allocate(1 << 20)
        buffer = put(driver, np.arange(100))
    assert 800 <= gpu.allocated_bytes < 1 << 20
    with discovery.open_driver(0) as other:
        assert np.array_equal(get(other, buffer.address, 100, np.int64), np.arange(100))
    del buffer
    assert gpu.allocated_bytes == 0


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_leaves_no_memory_behind(gpu, error):
    with pytest.raises(error), discovery.open_driver(0) as driver:
        put(driver, np.arange(100))
        raise error
    assert gpu.allocated_bytes == 0


def test_a_fetch_has_the_bytes_of_its_place_in_the_queue(driver):
    buffer = driver.allocate(100)
    fetches = []
    for value in range(7):
        driver.upload(buffer.address, np.full(100, value, np.uint8))
        fetches.append(driver.fetch(buffer.address, 100))
        if value in (1, 2):
            driver.mark()
    for value in (2, 0, 6, 1, 3, 3):
        assert fetches[value]().tolist() == [value] * 100
