"""The simulation shows the mistakes that it exists to show."""

import threading

import numpy as np
import pytest

from tests.emulator import DriverMisuse
from tests.emulator.memory import POISON


def test_a_missing_wait_gives_wrong_data(cupy):
    array = cupy.empty(4, np.uint8)
    writer, reader = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    array.data.memset_async(7, 4, writer)
    assert (array.get(reader) == POISON).all()
    reader.wait_event(writer.record())
    array.data.memset_async(8, 4, writer)
    assert (array.get(reader) == 7).all()


def test_an_event_is_done_only_when_something_has_waited_for_it(cupy):
    stream = cupy.cuda.Stream(non_blocking=True)
    event = stream.record()
    assert not event.done
    stream.synchronize()
    assert event.done


@pytest.mark.parametrize(("non_blocking", "expected"), [(False, 7), (True, POISON)])
def test_only_a_blocking_stream_is_ordered_with_the_default_stream(cupy, non_blocking, expected):
    first, second = cupy.empty(1, np.uint8), cupy.empty(1, np.uint8)
    stream = cupy.cuda.Stream(non_blocking=non_blocking)
    first.data.memset_async(7, 1, stream)
    assert first.get() == expected
    second.data.memset_async(7, 1)
    assert second.get(stream) == expected


@pytest.mark.parametrize(("is_pinned", "expected"), [(True, 2), (False, 1)])
def test_pinned_memory_is_read_when_the_copy_runs(cupy, is_pinned, expected):
    source = np.frombuffer(cupy.cuda.alloc_pinned_memory(4) if is_pinned else bytearray(4), np.uint8, 4)
    array = cupy.empty(4, np.uint8)
    source[:] = 1
    array.data.copy_from_host_async(source.ctypes.data, 4)
    source[:] = 2
    assert (array.get() == expected).all()


def test_cupys_own_way_to_select_a_device_makes_two_contexts(simulation, cupy):
    with cupy.cuda.Device(1):
        assert simulation.contexts == {1}
    assert simulation.contexts == {0, 1}


def test_each_thread_has_its_own_device_and_context(cupy):
    cupy.cuda.Device(1).use()
    seen = []
    thread = threading.Thread(target=lambda: seen.extend([cupy.cuda.Device().id, cupy.cuda.driver.ctxGetCurrent()]))
    thread.start()
    thread.join()
    assert seen == [0, 0]
    assert cupy.cuda.driver.ctxGetCurrent() != 0


@pytest.mark.parametrize(("state", "status"), [({"is_taken": True}, 46), ({"context_bytes": 1 << 40}, 2)])
def test_a_full_or_taken_gpu_gives_no_context(simulation, cupy, state, status):
    vars(simulation.gpus[0]).update(state)
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError) as caught:
        cupy.cuda.Memory(1)
    assert (caught.value.status, simulation.contexts) == (status, set())


def test_a_fault_is_reported_by_the_wait_and_kept(simulation, cupy):
    memory = cupy.cuda.Memory(8)
    cupy.cuda.runtime.memsetAsync(memory.ptr, 0, 9, 0)
    with pytest.raises(RuntimeError, match="out of bounds: 9 bytes"):
        cupy.cuda.Stream.null.synchronize()
    assert isinstance(simulation.defects.pop(), DriverMisuse)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("cudaMallocManaged", lambda cuda: cuda.runtime.mallocManaged(8)),
        ("cuLinkCreate_v2", lambda cuda: cuda.driver.linkCreate()),
    ],
)
def test_an_unknown_entry_point_is_named(simulation, cupy, name, call):
    with pytest.raises(RuntimeError, match=f"The simulation has no {name}. Add it"):
        call(cupy.cuda)
    assert isinstance(simulation.defects.pop(), NotImplementedError)
