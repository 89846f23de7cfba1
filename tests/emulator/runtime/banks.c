/* Bank conflicts of shared atomics. Lanes run one after another here, so warp instructions are pieced together:
   between two barriers, each lane's k-th execution of a PTX instruction belongs to the same one. */
#include <string.h>

#include "machine.h"

#define N_BANKS 32
#define BANK_BYTES 4

typedef struct {
    u8 lanes_on_bank[N_BANKS];
    u8 passes;
} WarpInstruction;

typedef struct {
    Stamp turn_start;
    u32 n_executed[WARP_SIZE];
    u32 n_instructions, capacity;
    WarpInstruction *instructions;
} History;

static History *histories; /* one per atomic in the PTX, for the warp that is running */
static u32 n_histories;

OUT_OF_LINE void add_histories(void) {
    u32 n_atomics = machine.launch->program->n_atomics;
    histories = grow_zeroed(histories, n_histories * sizeof(History), n_atomics * sizeof(History));
    n_histories = n_atomics;
}

static History *history_of(u32 atomic_index) {
    if (atomic_index >= n_histories) add_histories();
    History *history = &histories[atomic_index];
    if (history->turn_start != machine.turn_start) {
        history->turn_start = machine.turn_start;
        history->n_instructions = 0;
        memset(history->n_executed, 0, sizeof history->n_executed);
    }
    return history;
}

static void begin_instruction(History *history) {
    if (history->n_instructions == history->capacity) {
        size_t old_bytes = history->capacity * sizeof(WarpInstruction);
        history->capacity = 2 * history->capacity + 16;
        history->instructions =
            grow_zeroed(history->instructions, old_bytes, history->capacity * sizeof(WarpInstruction));
    }
    history->instructions[history->n_instructions++] = (WarpInstruction){0};
    machine.launch->shared_atomic_instructions++;
}

void count_banks(Thread *thread, u32 address, u32 atomic_index) {
    History *history = history_of(atomic_index);
    u32 execution = history->n_executed[thread->index % WARP_SIZE]++;
    if (execution == history->n_instructions) begin_instruction(history);

    WarpInstruction *instruction = &history->instructions[execution];
    if (++instruction->lanes_on_bank[address / BANK_BYTES % N_BANKS] > instruction->passes) {
        instruction->passes++;
        machine.launch->shared_atomic_passes++;
    }
    machine.launch->shared_atomics++;
}
