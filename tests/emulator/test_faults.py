"""Each class of planted bug is caught, whatever the order of threads, and its mended twin passes."""

from typing import NamedTuple

import numpy as np
import pytest

from tests.emulator import KernelFault, emulated_gpu, kernel
from tests.emulator.bench import Bench, example_ptx


class Planted(NamedTuple):
    fault: str
    body: str  # with a HOLE for the bug or its mend
    bug: str
    mend: str
    n_blocks: int = 1
    n_threads: int = 64


FILL = "st.shared.u32 [%slot], %thread;"
LOCAL = ".local .align 8 .b8 depot[16];"
STATIC = ".shared .align 4 .b8 left[16]; .shared .align 4 .b8 right[16];"
FIRST = "setp.eq.u32 %p0, %thread, 0;"
LOW_HALF = "setp.lt.u32 %p0, %thread, 16;"
ALL_READ = "ld.global.u32 %r0, [%data];"
BARRIER = "bar.sync 0;"
SHUFFLE = "shfl.sync.idx.b32 %r1, %thread, 0, 31, -1;"
VOTE = "vote.sync.all.pred %p1, %p0, -1;"


def read_slot_of(partner):
    return f"xor.b32 %r2, %thread, {partner}; mad.lo.u32 %r2, %r2, 4, %tile; ld.shared.u32 %r3, [%r2];"


def exchange_with(partner):
    """Each thread overwrites its slot, and after the HOLE reads its partner's."""
    return f"{FILL} {BARRIER} {FILL} HOLE {read_slot_of(partner)}"


# fmt: off
PLANTED = {
    "global read past the end": Planted("global read out of bounds", "ld.global.u32 %r0, [%mine+HOLE];", "4", "0"),
    "global write before the start": Planted(
        "global write out of bounds: 4 bytes at offset -4 of 256", "st.global.u32 [%mine+HOLE], 1;", "-4", "0"),
    "unsigned index that wrapped": Planted(
        "global read out of bounds", "mad.wide.u32 %rd0, HOLE, 16, %data; ld.u32 %r0, [%rd0];", "0xffffffff", "1"),
    "null pointer": Planted("no live buffer", "ld.global.u32 %r0, [HOLE];", "%other", "%data"),
    "shared pointer used as global": Planted(
        "no live buffer", "cvta.shared.u64 %rd0, tile; mad.wide.u32 %rd0, %thread, 4, %rd0; stHOLE.u32 [%rd0], 1;",
        ".global", ""),
    "dynamic shared overrun": Planted("shared write out of bounds", "st.shared.u32 [%slot+HOLE], 1;", "256", "0"),
    "static shared into its neighbour": Planted(
        "shared write out of bounds", f"{STATIC} st.shared.u32 [left+HOLE], 1; st.shared.u32 [right], 1;",
        "16", "12", n_threads=1),
    "local overrun": Planted("local write out of bounds", f"{LOCAL} st.local.u64 [depot+HOLE], 1;", "16", "8"),
    "misaligned global": Planted("misaligned global", "ld.global.u64 %rd0, [%data+HOLE];", "4", "8"),
    "misaligned vector": Planted("misaligned global", "ld.global.v2.u64 {%rd0, %rd1}, [%data+HOLE];", "8", "16"),
    "misaligned shared": Planted("misaligned shared", "st.shared.u32 [%tile+HOLE], 1;", "2", "4", n_threads=1),
    "variable aligned too loosely": Planted(
        "declared with .align 4", ".shared .align HOLE .b8 pair[8]; st.shared.u64 [pair], 1;", "4", "8", n_threads=1),
    "uninitialised shared read": Planted("uninitialised shared read", "HOLE ld.shared.u32 %r0, [%slot];", "", FILL),
    "uninitialised shared atomic": Planted(
        "uninitialised shared atomic", "HOLE red.shared.add.u32 [%slot], 1;", "", FILL),
    "shared word half written": Planted(
        "uninitialised shared read", "st.shared.HOLE [%slot], 1; ld.shared.u32 %r0, [%slot];", "u16", "u32"),
    "shared left by another block": Planted(
        "uninitialised shared read", f"setp.HOLE.u32 %p0, %block, 7; @%p0 {FILL} ld.shared.u32 %r0, [%slot];",
        "lt", "le", n_blocks=8),
    "uninitialised local read": Planted(
        "uninitialised local read", f"{LOCAL} st.local.HOLE [depot], 1; ld.local.u64 %rd0, [depot];", "u32", "u64"),
    "local left by another block": Planted(
        "uninitialised local read",
        f"{LOCAL} setp.HOLE.u32 %p0, %block, 7; @%p0 st.local.u32 [depot], 1; ld.local.u32 %r0, [depot];",
        "lt", "le", n_blocks=8),
    "shared writes collide": Planted("shared race", "st.shared.u32 [HOLE], %thread;", "%tile", "%slot"),
    "no barrier between warps": Planted("shared race", exchange_with(32), "", BARRIER),
    "warp barrier between warps": Planted("shared race", exchange_with(32), "bar.warp.sync -1;", BARRIER),
    "no barrier in a warp": Planted("shared race", exchange_with(1), "", "bar.warp.sync -1;"),
    "shuffle as a barrier": Planted("shared race", exchange_with(1), SHUFFLE, "bar.warp.sync -1;"),
    "vote as a barrier": Planted("shared race", FIRST + exchange_with(1), VOTE, "bar.warp.sync -1;"),
    "fence as a barrier": Planted("shared race", exchange_with(32), "membar.cta;", BARRIER),
    "warp barrier of the wrong lanes": Planted(
        "shared race", f"{LOW_HALF} selp.b32 %r0, 0xffff, 0xffff0000, %p0;"
        f"{FILL} {BARRIER} {FILL} bar.warp.sync %r0; {read_slot_of('HOLE')}", "16", "8", n_threads=32),
    "one of many readers writes": Planted(
        "shared race", f"{FILL} {BARRIER} ld.shared.u32 %r0, [%tile]; HOLE {FIRST} @%p0 {FILL}",
        "bar.warp.sync -1;", BARRIER),
    "global word that many warps read is written": Planted(
        "global race", f"{ALL_READ} HOLE {FIRST} @%p0 st.global.u32 [%data], 1;",
        "bar.warp.sync -1;", BARRIER, n_threads=256),
    "such a word is read again after a barrier": Planted(
        "global race", f"{ALL_READ} {BARRIER} {FIRST} @%p0 {ALL_READ} HOLE"
        "setp.eq.u32 %p1, %thread, 40; @%p1 st.global.u32 [%data], 1;", "", BARRIER, n_threads=256),
    "wider read of a word that many warps read": Planted(
        "global read out of bounds", f"ld.global.u32 %r0, [%data+252]; {FIRST} @%p0 ld.global.HOLE %rd0, [%data+252];",
        "u64", "u32", n_threads=256),
    "read during atomics": Planted(
        "shared race", f"{FILL} {BARRIER} red.shared.add.u32 [%tile], 1; HOLE {FIRST} @%p0 ld.shared.u32 %r0, [%tile];",
        "bar.warp.sync -1;", BARRIER),
    "byte written under a wide read": Planted(
        "global race", f"{FIRST} @%p0 ld.global.u64 %rd0, [%data]; {VOTE} @!%p0 st.global.u8 [%data+HOLE], 1;",
        "7", "8", n_threads=2),
    "blocks write the same word": Planted(
        "global race: .* of another block", "HOLE.u32 [%mine], 1;", "st.global", "red.global.add", n_blocks=2),
    "barrier between blocks": Planted(
        "global race", f"ld.global.u32 %r0, [%mine]; {BARRIER} setp.eq.u32 %p0, %block, 0; HOLE",
        "@%p0 st.global.u32 [%mine], 1;", "@%p0 ld.global.u32 %r0, [%data];", n_blocks=3),
    "global race in a block": Planted(
        "global race: .* of this block", "st.global.u32 [%mine], 1; HOLE ld.global.u32 %r0, [%data];", "", BARRIER),
    "non-coherent load of fresh data": Planted(
        "non-coherent", "st.global.u32 [%mine], 1; ld.globalHOLE.u32 %r0, [%mine];", ".nc", ""),
    "two barriers": Planted(
        "divergent barrier", f"setp.lt.u32 %p0, HOLE, 32; @%p0 {BARRIER} @!%p0 {BARRIER}", "%thread", "%block"),
    "exit before a barrier": Planted(
        "divergent barrier: thread 40 exited", f"setp.ge.u32 %p0, %thread, HOLE; @%p0 ret; {BARRIER}", "40", "64"),
    "lane outside its mask": Planted("not in its own mask", "bar.warp.sync HOLE;", "0xffff", "-1"),
    "masked lanes never come": Planted(
        "never come", f"{LOW_HALF} @%p0 bar.warp.sync HOLE; {BARRIER}", "-1", "0xffff"),
    "lanes at different operations": Planted(
        "never come", f"{LOW_HALF} @%p0 {SHUFFLE} @!%p0 HOLE", VOTE, SHUFFLE, n_threads=32),
    "shuffle from an exited lane": Planted(
        "shuffle from lane 16", f"{LOW_HALF} @!%p0 ret; shfl.sync.idx.b32 %r0, %thread, HOLE, 31, -1;", "16", "15"),
    "division by zero": Planted("division by zero", "add.u32 %r0, %thread, HOLE; div.u32 %r0, 7, %r0;", "0", "1"),
    "remainder by zero": Planted("division by zero", "rem.s64 %rd0, 7, HOLE;", "%other", "%data"),
    "runaway loop": Planted(
        "runaway loop", "mov.u32 %r0, 0; again: add.u32 %r0, %r0, 2; setp.ne.u32 %p0, %r0, HOLE; @%p0 bra again;",
        "9", "10"),
    "trap": Planted("trap", "setp.eq.u32 %p0, %thread, HOLE; @%p0 trap;", "63", "64"),
}
# fmt: on


@pytest.mark.parametrize("planted", PLANTED.values(), ids=PLANTED)
def test_planted_bug_is_caught_and_its_twin_passes(planted, tmp_path, monkeypatch):
    monkeypatch.setattr(kernel, "MAX_LOOP_ITERATIONS", 10_000)
    shape = {"n_blocks": planted.n_blocks, "n_threads": planted.n_threads}
    for seed in range(8):
        with emulated_gpu(seed=seed) as gpu, gpu.open_driver(0) as driver:
            bench = Bench(gpu, driver, tmp_path)
            with pytest.raises(KernelFault, match=planted.fault):
                bench.run(planted.body.replace("HOLE", planted.bug), **shape)
            bench.run(planted.body.replace("HOLE", planted.mend), **shape)


def test_fault_names_kernel_block_thread_and_line(bench):
    body = "setp.eq.u32 %p0, %thread, 37;\nsetp.eq.and.u32 %p0, %block, 2, %p0;\n@%p0 trap;"
    line = example_ptx(body).splitlines().index("@%p0 trap;") + 1
    with pytest.raises(KernelFault, match=f"kernel example, block 2, thread 37, PTX line {line}: @%p0 trap;"):
        bench.run(body, n_blocks=4)


def test_race_names_the_other_access(bench):
    body = f"{FIRST}\n@!%p0 st.global.u32 [%data], 1;\n{VOTE}\n@%p0 ld.global.u32 %r0, [%data];"
    line = example_ptx(body).splitlines().index("@!%p0 st.global.u32 [%data], 1;") + 1
    with pytest.raises(KernelFault, match=f"this read after the write at line {line} by thread 1 "):
        bench.run(body, n_threads=2)


def test_global_memory_is_uninitialised_until_written(bench):
    reader, buffer = bench.load("ld.global.u32 %r0, [%mine];"), bench.driver.allocate(256)
    bench.driver.zero(buffer.address, 255)
    with pytest.raises(KernelFault, match=r"(?s)uninitialised global read.*thread 63"):
        bench.launch(reader, buffer.address)
    bench.launch(bench.load("st.global.u32 [%mine], %thread;"), buffer.address)
    bench.launch(reader, buffer.address)


def test_pointer_read_from_memory_is_good_until_its_buffer_is_freed(bench):
    follow = bench.load("ld.global.u64 %rd0, [%data]; red.add.u32 [%rd0], 1;")
    target = bench.put(np.zeros(1, np.uint32))
    table = bench.put(np.array([target.address], np.uint64))
    bench.launch(follow, table.address)
    assert bench.get(target, 1) == 64

    del target
    successor = bench.put(np.zeros(1, np.uint32))
    with pytest.raises(KernelFault, match="used after free"):
        bench.launch(follow, table.address)
    assert bench.get(successor, 1) == 0


def test_running_off_a_buffer_never_reaches_the_next(bench):
    buffers = [bench.put(np.zeros(64, np.uint32)) for _ in range(3)]
    with pytest.raises(KernelFault, match="offset 256 of 256"):
        bench.launch(bench.load("st.global.u32 [%data+256], 1;"), buffers[1].address, buffers[2].address)


def test_constant_memory_cannot_be_written(bench):
    with pytest.raises(KernelFault, match="write to constant memory"):
        bench.run("cvta.const.u64 %rd0, seven; st.u32 [%rd0], 1;", declarations=".const .u32 seven = 7;")


def test_threads_may_write_neighbouring_bytes(bench):
    body = "cvt.u64.u32 %rd0, %thread; add.u64 %rd0, %rd0, %data; st.global.u8 [%rd0], %thread;"
    result = bench.run(f"ld.global.u64 %rd1, [%data]; {BARRIER} {body}", np.zeros(64, np.uint8))
    np.testing.assert_array_equal(result, np.arange(64))


def test_order_passes_along_a_chain_of_warp_barriers(bench):
    body = f"""
        {FIRST} setp.eq.u32 %p2, %thread, 2;
        @%p0 st.shared.u32 [%tile], 5;
        @!%p2 bar.warp.sync 3;
        @!%p0 bar.warp.sync 6;
        @%p2 ld.shared.u32 %r0, [%tile];
        @%p2 st.global.u32 [%data], %r0;
    """
    assert bench.run(body, n_threads=3)[0] == 5
