import numpy as np
import pytest

from tests.emulator.counters import Counters, KernelCounters

CLEAR = "mad.lo.u32 %r0, %thread, 8, %tile; st.shared.u64 [%r0], 0; bar.sync 0;"


def test_driver_calls_are_counted(bench):
    kernel, buffer = bench.load(""), bench.put(np.zeros(4, np.uint64))
    graph = bench.driver.capture(lambda: [bench.launch(kernel) for _ in range(3)])
    bench.launch(kernel)
    bench.driver.replay(graph)
    bench.driver.replay(graph)
    bench.driver.wait()
    bench.get(buffer, 3)

    counters = bench.gpu.counters
    assert counters == Counters(
        direct_launches=1,
        graph_replays=2,
        kernels_run=7,
        waits=2,
        allocations=1,
        bytes_uploaded=32,
        bytes_downloaded=12,
        kernels={"example": KernelCounters(runs=7)},
    )
    counters.reset()
    assert counters == Counters()


def test_global_traffic_is_counted(bench):
    body = "ld.v2.u32 {%r0, %r1}, [%other]; st.global.u16 [%mine], 1; red.add.u32 [%other+8], 1;"
    source = bench.put(np.zeros(3, np.uint32))
    bench.run(CLEAR + body, other=source.address, shared_bytes=512)
    assert bench.gpu.counters.kernels["example"] == KernelCounters(
        runs=1, global_loads=64, global_bytes_read=64 * 8, global_bytes_written=64 * 2, global_atomics=64
    )


def test_every_load_of_a_word_that_all_threads_read_is_counted(bench):
    bench.run("ld.global.u64 %rd0, [%data];", n_blocks=3, n_threads=256)
    assert bench.gpu.counters.kernels["example"] == KernelCounters(runs=1, global_loads=768, global_bytes_read=768 * 8)


def test_float64_arithmetic_is_counted_in_the_lanes_that_do_it(bench):
    body = """
        cvt.rn.f64.u32 %fd0, %thread;
        mov.f64 %fd1, %fd0;
        setp.lt.f64 %p0, %fd1, 0d4024000000000000;
        @%p0 div.rn.f64 %fd1, %fd1, %fd0;
        selp.f64 %fd2, %fd0, %fd1, %p0;
        cvt.rn.f32.u32 %f0, %thread;
    """
    bench.run(body)
    assert bench.gpu.counters.kernels["example"].float64_operations == 64 + 64 + 10


@pytest.mark.parametrize(
    ("stride", "warp_bytes", "sector_bytes"), [(0, 4, 32), (4, 128, 128), (8, 128, 256), (64, 128, 1024)]
)
@pytest.mark.parametrize("access", ["ld.global.u32 %r0, [%rd0];", "red.global.add.u32 [%rd0], 1;"])
def test_a_warp_moves_each_byte_of_an_instruction_once(bench, access, stride, warp_bytes, sector_bytes):
    bench.gpu.counts_traffic = True
    bench.run(f"mad.wide.u32 %rd0, %thread, {stride}, %data; {access}", np.zeros(1024, np.uint32))
    counters = bench.gpu.counters.kernels["example"]
    assert (counters.warp_bytes, counters.sector_bytes) == (2 * warp_bytes, 2 * sector_bytes)


def test_each_turn_of_a_loop_moves_its_bytes_again(bench):
    body = """
        mov.u32 %r0, %laneid;
    again:
        ld.global.u32 %r1, [%data];
        sub.s32 %r0, %r0, 1;
        setp.ge.s32 %p0, %r0, 0;
        @%p0 bra again;
    """
    bench.gpu.counts_traffic = True
    bench.run(body)
    assert bench.gpu.counters.kernels["example"].warp_bytes == 2 * 32 * 4


def count_shared_atomics(bench, body):
    bench.run(CLEAR + body, n_blocks=3, shared_bytes=512)
    counters = bench.gpu.counters.kernels["example"]
    return counters.shared_atomics / 3, counters.shared_atomic_instructions / 3, counters.shared_atomic_passes / 3


@pytest.mark.parametrize(("stride", "passes"), [(4, 1), (8, 2), (0, 32)])
def test_passes_are_the_most_lanes_on_one_bank(bench, stride, passes):
    body = f"mad.lo.u32 %r0, %thread, {stride}, %tile; red.shared.add.u32 [%r0], 1;"
    assert count_shared_atomics(bench, body) == (64, 2, 2 * passes)


def test_generic_atomics_on_shared_memory_count_as_shared(bench):
    assert count_shared_atomics(bench, "cvta.shared.u64 %rd0, tile; red.add.u32 [%rd0], 1;") == (64, 2, 64)


def test_each_turn_of_a_loop_is_a_warp_instruction(bench):
    # Lane n takes n + 1 turns, all on one bank: 32 instructions a warp, of 32, 31, ... 1 passes.
    body = """
        mov.u32 %r0, %laneid;
    again:
        red.shared.add.u32 [%tile], 1;
        sub.s32 %r0, %r0, 1;
        setp.ge.s32 %p0, %r0, 0;
        @%p0 bra again;
    """
    assert count_shared_atomics(bench, body) == (2 * 528, 2 * 32, 2 * 528)


def test_lanes_on_either_side_of_a_barrier_are_separate_instructions(bench):
    body = """
        mov.u32 %r0, 0;
        and.b32 %r1, %thread, 1;
    again:
        setp.eq.u32 %p0, %r0, %r1;
        @%p0 red.shared.add.u32 [%slot], 1;
        bar.sync 0;
        add.u32 %r0, %r0, 1;
        setp.lt.u32 %p0, %r0, 2;
        @%p0 bra again;
    """
    assert count_shared_atomics(bench, body) == (64, 4, 4)
