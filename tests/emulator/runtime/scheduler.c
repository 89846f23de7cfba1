/* Runs a launch: block after block, and in a block warp after warp from one barrier to the next.
   The seed shuffles blocks, warps and lanes, so that a result which depends on their order shows it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "machine.h"

Machine machine;

static Thread threads[MAX_THREADS];
static u8 *thread_storage;
static size_t thread_storage_bytes;
static u64 random_state;
static jmp_buf on_fault;

void fail(const Thread *thread, u32 line, const char *format, ...) {
    Launch *launch = machine.launch;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(launch->fault, sizeof launch->fault, format, arguments);
    va_end(arguments);
    launch->fault_line = line;
    launch->fault_block = machine.block.index;
    launch->fault_thread = thread->index;
    longjmp(on_fault, 1);
}

void *grow_zeroed(void *memory, size_t old_bytes, size_t new_bytes) {
    u8 *grown = realloc(memory, new_bytes);
    if (!grown) {
        fputs("the PTX emulator ran out of host memory\n", stderr);
        abort();
    }
    memset(grown + old_bytes, 0, new_bytes - old_bytes);
    return grown;
}

/* The high half of a linear congruential generator, scaled to the range. */
static u32 random_below(u32 limit) {
    random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
    return (random_state >> 32) * limit >> 32;
}

static u32 greatest_common_divisor(u32 a, u32 b) { return b ? greatest_common_divisor(b, a % b) : a; }

/* Until each lane has exited or stands at a block barrier. */
static void run_warp(Warp *warp) {
    Stop (*run_thread)(Thread *, Block *) = machine.launch->program->run_thread;
    u32 runnable = warp->live, waiting = 0;
    machine.turn_start = machine.last_warp_barrier = tick();
    while (runnable) {
        machine.stretch++;
        /* Any odd stride visits all 32 lanes. */
        u32 lane = random_below(WARP_SIZE), stride = random_below(WARP_SIZE) | 1;
        for (u32 step = 0; step < WARP_SIZE; step++, lane = (lane + stride) % WARP_SIZE) {
            if (!(runnable >> lane & 1)) continue;
            Stop stop = run_thread(&warp->lanes[lane], &machine.block);
            if (stop == AT_WARP_OPERATION)
                waiting |= 1u << lane;
            else if (stop == EXITED)
                warp->live &= ~(1u << lane);
        }
        runnable = complete_warp_operations(warp, waiting);
        waiting &= ~runnable;
    }
    if (waiting) {
        const Thread *stuck = &warp->lanes[__builtin_ctz(waiting)];
        fail(stuck, stuck->line, "warp mask misuse: some lanes of 0x%08x never come here with that mask", stuck->mask);
    }
}

static int is_live(u32 thread) { return machine.warps[thread / WARP_SIZE].live >> thread % WARP_SIZE & 1; }

/* Hardware would release a barrier that exited threads never reach, but in a kernel that is nearly always a bug. */
static void pass_barrier(const Thread *arrived) {
    u32 n_threads = machine.block.n_threads, n_true = 0;
    for (u32 i = 0; i < n_threads; i++) {
        if (!is_live(i)) fail(arrived, arrived->line, "divergent barrier: thread %u exited without reaching it", i);
        if (threads[i].resume_at != arrived->resume_at)
            fail(arrived, arrived->line, "divergent barrier: thread %u waits at line %u", i, threads[i].line);
        n_true += threads[i].value;
    }
    for (u32 i = 0; i < n_threads; i++) threads[i].result = n_true;
    machine.last_barrier = tick();
}

static void run_block(u32 index) {
    u32 n_threads = machine.block.n_threads, n_warps = (n_threads + WARP_SIZE - 1) / WARP_SIZE;
    u32 local_bytes = machine.launch->program->local_bytes;
    machine.block.index = index;
    machine.block.iterations_left = machine.launch->max_iterations;
    machine.block_start = machine.last_barrier = tick();
    for (u32 i = 0; i < n_threads; i++) {
        threads[i].resume_at = 0;
        if (local_bytes) memset(threads[i].local + local_bytes, 0, local_bytes);
    }

    Warp *order[MAX_THREADS / WARP_SIZE];
    for (u32 i = 0; i < n_warps; i++) {
        order[i] = &machine.warps[i];
        order[i]->live = order[i]->present;
    }
    for (;;) {
        const Thread *arrived = NULL;
        for (u32 n_left = n_warps; n_left > 0; n_left--) {
            u32 pick = random_below(n_left);
            Warp *warp = order[pick];
            order[pick] = order[n_left - 1];
            order[n_left - 1] = warp;
            run_warp(warp);
            if (warp->live) arrived = &warp->lanes[__builtin_ctz(warp->live)];
        }
        if (!arrived) return;
        pass_barrier(arrived);
    }
}

static void prepare_threads(const Program *program, u32 n_threads) {
    size_t saved_bytes = program->n_saved * sizeof(u64), stride = saved_bytes + 2 * program->local_bytes;
    if (n_threads * stride > thread_storage_bytes) {
        thread_storage = grow_zeroed(thread_storage, thread_storage_bytes, n_threads * stride);
        thread_storage_bytes = n_threads * stride;
    }
    for (u32 i = 0; i < n_threads; i++) {
        threads[i].index = i;
        threads[i].saved = (u64 *)(thread_storage + i * stride);
        threads[i].local = thread_storage + i * stride + saved_bytes;
    }
    for (u32 first = 0; first < n_threads; first += WARP_SIZE) {
        Warp *warp = &machine.warps[first / WARP_SIZE];
        warp->lanes = &threads[first];
        warp->present = n_threads - first >= WARP_SIZE ? ~0u : (1u << (n_threads - first)) - 1;
    }
}

/* A stride with no factor in common with the grid visits every block, and needs no table. */
static void run_grid(u32 n_blocks) {
    u32 index = random_below(n_blocks), stride = random_below(n_blocks) + 1;
    while (greatest_common_divisor(stride, n_blocks) != 1) stride++;
    for (u32 step = 0; step < n_blocks; step++, index = ((u64)index + stride) % n_blocks) run_block(index);
}

/* Returns whether the kernel faulted. */
int run_launch(Launch *launch) {
    machine.launch = launch;
    machine.launch_start = tick();
    machine.block = (Block){
        .n_blocks = launch->n_blocks,
        .float64_operations = &launch->float64_operations,
        .n_threads = launch->n_threads,
        .dynamic_shared_bytes = launch->dynamic_shared_bytes,
        .parameters = launch->parameters,
        .variable_addresses = launch->variable_addresses,
        .count_banks = count_banks,
        .fail = fail,
    };
    connect_memory(launch, &machine.block);
    prepare_threads(launch->program, launch->n_threads);
    random_state = launch->seed;
    if (setjmp(on_fault)) return 1;
    run_grid(launch->n_blocks);
    return 0;
}
