/* The contract between a translated kernel and the runtime. */
#pragma once
#include <stdint.h>

/* Named after PTX's types, so that generated code reads like its source. */
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef float f32;
typedef double f64;

/* An address is a slot number and an offset. Slots lie too far apart for any 32-bit index to reach the next.
   Slot 0 holds the null pointer, 1 and 2 are the windows on shared and local memory, and the rest are buffers. */
#define SLOT_BITS 38
#define SHARED_WINDOW (1ull << SLOT_BITS)
#define LOCAL_WINDOW (2ull << SLOT_BITS)

/* The 32-bit shared and local spaces are divided likewise: a slot per variable, which starts in its middle. */
#define VARIABLE_BITS 24
#define VARIABLE_ADDRESS(index) (((u64)(index) << VARIABLE_BITS) + (1u << (VARIABLE_BITS - 1)))

typedef enum { GENERIC, GLOBAL, CONST, SHARED, LOCAL, N_SPACES } Space;
typedef enum { READ, READ_NONCOHERENT, WRITE, ATOMIC, EXCHANGE, N_ACCESSES } Access;
typedef enum { EXITED, AT_BARRIER, AT_WARP_OPERATION } Stop;

typedef enum {
    WARP_BARRIER,
    SHUFFLE_UP,
    SHUFFLE_DOWN,
    SHUFFLE_BFLY,
    SHUFFLE_IDX,
    VOTE_BALLOT,
    VOTE_ANY,
    VOTE_ALL,
    VOTE_UNI,
    MATCH_ANY,
    MATCH_ALL,
} WarpOperation;

typedef struct {
    u64 *saved; /* registers that outlive a straight run of instructions */
    u8 *local;  /* local memory, then a flag per byte: has it been written? */
    u32 index;
    u32 resume_at;
    /* What the thread brings to a barrier or warp operation... */
    u32 line;
    WarpOperation operation;
    u32 mask, source_lane, clamp;
    u64 value;
    /* ...and what it takes away. */
    u32 result, result_predicate;
} Thread;

/* Checks an access, and returns where its bytes lie on the host. */
typedef u8 *Locate(Thread *thread, u64 address, u32 line);
#define N_SIZES 5 /* 1, 2, 4, 8 and 16 bytes */

typedef struct {
    u32 index, n_blocks, n_threads, dynamic_shared_bytes;
    const u8 *parameters;
    const u64 *variable_addresses; /* of the module's .global and .const variables */
    u64 iterations_left;
    u64 *float64_operations;
    void (*count_banks)(Thread *thread, u32 address, u32 atomic_index);
    void (*fail)(const Thread *thread, u32 line, const char *format, ...) __attribute__((noreturn));
    Locate *locate[N_SPACES][N_ACCESSES][N_SIZES];
} Block;

typedef struct {
    u32 start, size, alignment;
} Variable;

typedef struct {
    Stop (*run_thread)(Thread *thread, Block *block); /* until it exits or must wait for others */
    u32 n_saved, n_atomics, local_bytes;
    u32 n_shared_variables, n_local_variables;
    const Variable *shared_variables; /* the first is dynamic shared memory, sized by the launch */
    const Variable *local_variables;
} Program;
