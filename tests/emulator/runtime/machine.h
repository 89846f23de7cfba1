/* State that the runtime's files share. One launch runs at a time: Python holds a lock. */
#pragma once
#include <stddef.h>

#include "kernel.h"

#define INLINE static inline __attribute__((always_inline))
#define OUT_OF_LINE static __attribute__((noinline))
#define WARP_SIZE 32
#define MAX_THREADS 1024
#define FOR_EACH_LANE(lane, mask) \
    for (u32 rest_ = (mask), lane; rest_ && (lane = __builtin_ctz(rest_), 1); rest_ &= rest_ - 1)

/* When, where and by whom memory was touched: [clock: 36 bits][PTX line: 18][thread: 10]. The clock never goes
   back, so old stamps expire by themselves and nothing is cleared between blocks or launches. */
typedef u64 Stamp;
#define THREAD_BITS 10
#define LINE_BITS 18

/* Mirrored by Launch in native.py. */
typedef struct {
    const Program *program;
    const u8 *parameters;
    const u64 *variable_addresses;
    u64 seed, max_iterations;
    u32 device, n_blocks, n_threads, dynamic_shared_bytes, counts_traffic;
    u64 float64_operations, global_loads, global_bytes_read, global_bytes_written, global_atomics, warp_bytes, sector_bytes;
    u64 shared_atomics, shared_atomic_instructions, shared_atomic_passes;
    u32 fault_line, fault_block, fault_thread;
    char fault[256];
} Launch;

typedef struct {
    Thread *lanes;
    u32 present, live; /* masks of the lanes that were launched, and that have not exited */
} Warp;

/* A turn is one warp's run from a barrier to the next. No other warp runs during it, so a stamp's clock alone tells
   whether it is from this warp, another warp, or another block. */
typedef struct {
    Launch *launch;
    Stamp now, launch_start, block_start, last_barrier, turn_start;
    Stamp last_warp_barrier; /* the turn's last bar.warp.sync of all present lanes, or else the turn's start */
    u64 stretch; /* changes with each turn, and after each warp operation */
    Block block;
    Stamp heard_from[WARP_SIZE][WARP_SIZE]; /* the running warp's vector clocks, for bar.warp.sync of some lanes */
    Warp warps[MAX_THREADS / WARP_SIZE];
} Machine;

#pragma GCC visibility push(hidden)
extern Machine machine;

static inline Stamp tick(void) { return machine.now += 1ull << (THREAD_BITS + LINE_BITS); }

/* scheduler.c */
void fail(const Thread *thread, u32 line, const char *format, ...) __attribute__((noreturn, format(printf, 3, 4)));
void *grow_zeroed(void *memory, size_t old_bytes, size_t new_bytes);
/* memory.c */
void connect_memory(const Launch *launch, Block *block);
/* warp.c: returns the lanes that may run again */
u32 complete_warp_operations(Warp *warp, u32 waiting);
/* banks.c */
void count_banks(Thread *thread, u32 address, u32 atomic_index);
/* traffic.c */
void count_traffic(const Thread *thread, u64 address, u32 size, u32 line);
#pragma GCC visibility pop
