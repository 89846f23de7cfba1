/* Every access by a kernel: is it in bounds, aligned, initialised and free of races? */
#include <stdlib.h>
#include <string.h>

#include "shadow.h"

#define MAX_SHARED_BYTES (1u << 20)

typedef struct {
    u64 address, size;
    u8 *bytes, *is_written; /* owned by Python */
    u32 device, is_constant;
    Page pages[];
} Buffer;

/* Indexed by slot. A slot is never used twice, so a stale pointer cannot find a newer buffer. */
static Buffer **buffers;
static u64 n_slots;

static _Alignas(16) u8 shared_bytes[MAX_SHARED_BYTES];
static Page shared_pages[MAX_SHARED_BYTES >> PAGE_BITS];

static Variable shared_variables[1 << (32 - VARIABLE_BITS)]; /* the program's, with the launch's dynamic size */
static u32 n_shared_variables;

/* Most global loads read a few addresses that many threads read. These tables, one for each size, hash the addresses
   that record_in_cell has found to be widely read. An entry expires at the next barrier. */
#define KNOWN_BITS 9
static struct {
    u64 addresses[1 << KNOWN_BITS];
    Stamp barriers[1 << KNOWN_BITS];
    u8 *bytes[1 << KNOWN_BITS];
} known_reads[N_SIZES];

INLINE u32 hash_address(u64 address) { return address * 0x9E3779B97F4A7C15ull >> (64 - KNOWN_BITS); }

static u64 count_pages(u64 size) { return (size >> PAGE_BITS) + 1; }

void map_buffer(u64 address, u64 size, u8 *bytes, u8 *is_written, u32 device, u32 is_constant) {
    u64 slot = address >> SLOT_BITS;
    if (slot >= n_slots) {
        buffers = grow_zeroed(buffers, n_slots * sizeof *buffers, 2 * slot * sizeof *buffers);
        n_slots = 2 * slot;
    }
    buffers[slot] = grow_zeroed(NULL, 0, sizeof(Buffer) + count_pages(size) * sizeof(Page));
    *buffers[slot] = (Buffer){address, size, bytes, is_written, device, is_constant};
}

void unmap_buffer(u64 address) {
    Buffer *buffer = buffers[address >> SLOT_BITS];
    for (u64 page = 0; page < count_pages(buffer->size); page++) free(buffer->pages[page].cells);
    free(buffer);
    buffers[address >> SLOT_BITS] = NULL;
}

INLINE void check_range(s64 offset, u32 size, u64 limit, const char *space, Thread *thread, Access access, u32 line) {
    if (offset < 0 || (u64)offset + size > limit)
        fail(thread, line, "%s %s out of bounds: %u bytes at offset %lld of %llu", space, name_of(access), size,
             (long long)offset, (unsigned long long)limit);
    if (offset & (size - 1))
        fail(thread, line, "misaligned %s %s: %u bytes at offset %lld", space, name_of(access), size,
             (long long)offset);
}

INLINE void check_written(u8 *is_written, u32 size, const char *space, Thread *thread, Access access, u32 line) {
    if (access == WRITE || access == EXCHANGE) {
        memset(is_written, 1, size);
        return;
    }
    static const u8 all_written[16] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    if (memcmp(is_written, all_written, size) != 0) fail(thread, line, "uninitialised %s %s", space, name_of(access));
}

INLINE Buffer *find_buffer(u64 address, u32 size, Thread *thread, Access access, u32 line) {
    u64 slot = address >> SLOT_BITS;
    Buffer *buffer = slot < n_slots ? buffers[slot] : NULL;
    if (!buffer)
        fail(thread, line, "global %s out of bounds: 0x%llx is in no live buffer (null, wild or used after free)",
             name_of(access), (unsigned long long)address);
    if (buffer->device != machine.launch->device)
        fail(thread, line, "global %s of a buffer on another device (%u)", name_of(access), buffer->device);
    check_range(address - buffer->address, size, buffer->size, "global", thread, access, line);
    return buffer;
}

INLINE void count_load(u32 size) {
    machine.launch->global_loads++;
    machine.launch->global_bytes_read += size;
}

INLINE u8 *locate_global(Thread *thread, u64 address, u32 size, Access access, u32 line) {
    Buffer *buffer = find_buffer(address, size, thread, access, line);
    u64 offset = address - buffer->address;
    u8 *bytes = buffer->bytes + offset;
    if (access >= WRITE && buffer->is_constant) fail(thread, line, "%s to constant memory", name_of(access));
    check_written(buffer->is_written + offset, size, "global", thread, access, line);
    int is_widely_read = record_access(buffer->pages, offset, size, thread, GLOBAL, access, line);
    if (buffer->is_constant) return bytes;

    if (access >= ATOMIC)
        machine.launch->global_atomics++;
    else if (access == WRITE)
        machine.launch->global_bytes_written += size;
    else
        count_load(size);
    if (machine.launch->counts_traffic)
        count_traffic(thread, address, size, line);
    else if (access == READ && is_widely_read) {
        u32 size_bits = __builtin_ctz(size), entry = hash_address(address);
        known_reads[size_bits].addresses[entry] = address;
        known_reads[size_bits].barriers[entry] = machine.last_barrier;
        known_reads[size_bits].bytes[entry] = bytes;
    }
    return bytes;
}

INLINE u8 *locate_known_read(Thread *thread, u64 address, u32 size, u32 line, Locate *locate_unknown) {
    u32 size_bits = __builtin_ctz(size), entry = hash_address(address);
    if (known_reads[size_bits].addresses[entry] != address ||
        known_reads[size_bits].barriers[entry] != machine.last_barrier)
        return locate_unknown(thread, address, line);
    count_load(size);
    return known_reads[size_bits].bytes[entry];
}

static u8 *locate_const(Thread *thread, u64 address, u32 size, Access access, u32 line) {
    Buffer *buffer = find_buffer(address, size, thread, access, line);
    if (!buffer->is_constant) fail(thread, line, "constant read out of bounds: the address is global");
    return buffer->bytes + (address - buffer->address);
}

/* Where an address lies in the block's shared memory or the thread's local memory. */
INLINE u32 find_in_variable(Space space, u32 address, u32 size, Thread *thread, Access access, u32 line) {
    const Program *program = machine.launch->program;
    const char *name = space == SHARED ? "shared" : "local";
    u32 index = address >> VARIABLE_BITS;
    if (index >= (space == SHARED ? n_shared_variables : program->n_local_variables))
        fail(thread, line, "%s %s out of bounds: 0x%x is in no variable", name, name_of(access), address);

    const Variable *variable = &(space == SHARED ? shared_variables : program->local_variables)[index];
    s64 offset = address - VARIABLE_ADDRESS(index);
    check_range(offset, size, variable->size, name, thread, access, line);
    if (size > variable->alignment)
        fail(thread, line, "misaligned %s %s: %u bytes of a variable declared with .align %u", name, name_of(access),
             size, variable->alignment);
    return variable->start + offset;
}

INLINE u8 *locate_shared(Thread *thread, u64 address, u32 size, Access access, u32 line) {
    u32 offset = find_in_variable(SHARED, address, size, thread, access, line);
    record_access(shared_pages, offset, size, thread, SHARED, access, line);
    return shared_bytes + offset;
}

INLINE u8 *locate_local(Thread *thread, u64 address, u32 size, Access access, u32 line) {
    u8 *bytes = thread->local + find_in_variable(LOCAL, address, size, thread, access, line);
    if (access >= ATOMIC) fail(thread, line, "atomic on local memory");
    check_written(bytes + machine.launch->program->local_bytes, size, "local", thread, access, line);
    return bytes;
}

INLINE u8 *locate_generic(Thread *thread, u64 address, u32 size, Access access, u32 line) {
    Space space = address >> 32 == SHARED_WINDOW >> 32 ? SHARED : address >> 32 == LOCAL_WINDOW >> 32 ? LOCAL : GLOBAL;
    return machine.block.locate[space][access][__builtin_ctz(size)](thread, address, line);
}

/* Each space, access and size gets its own copy of the checks, in which the compiler folds them as constants. */
#define FOR_EACH_SIZE(DO, ...) \
    DO(__VA_ARGS__, 0) DO(__VA_ARGS__, 1) DO(__VA_ARGS__, 2) DO(__VA_ARGS__, 3) DO(__VA_ARGS__, 4)
#define FOR_EACH_ACCESS(DO, ...)                                                                      \
    FOR_EACH_SIZE(DO, __VA_ARGS__, READ) DO(__VA_ARGS__, ATOMIC, 2) DO(__VA_ARGS__, ATOMIC, 3)        \
    FOR_EACH_SIZE(DO, __VA_ARGS__, WRITE) DO(__VA_ARGS__, EXCHANGE, 2) DO(__VA_ARGS__, EXCHANGE, 3)
#define FOR_EACH_COPY(DO)                                                                             \
    FOR_EACH_ACCESS(DO, locate_generic, GENERIC) FOR_EACH_ACCESS(DO, locate_global, GLOBAL)           \
    FOR_EACH_ACCESS(DO, locate_shared, SHARED) FOR_EACH_ACCESS(DO, locate_local, LOCAL)               \
    FOR_EACH_SIZE(DO, locate_global, GLOBAL, READ_NONCOHERENT) FOR_EACH_SIZE(DO, locate_const, CONST, READ)

/* A copy is not inlined into the look-up of known reads, which would then have to save the copy's registers. */
#define DEFINE_COPY(function, space, access, size_bits)                                               \
    OUT_OF_LINE u8 *function##_##access##_##size_bits(Thread *thread, u64 address, u32 line) {        \
        return function(thread, address, 1 << size_bits, access, line);                               \
    }
#define DEFINE_KNOWN_READ(function, space, access, size_bits)                                         \
    static u8 *function##_##access##_##size_bits(Thread *thread, u64 address, u32 line) {             \
        return function(thread, address, 1 << size_bits, line, locate_global_READ_##size_bits);       \
    }
FOR_EACH_COPY(DEFINE_COPY)
FOR_EACH_SIZE(DEFINE_KNOWN_READ, locate_known_read, GLOBAL, READ)

#define CONNECT(function, space, access, size_bits) \
    block->locate[space][access][size_bits] = function##_##access##_##size_bits;

void connect_memory(const Launch *launch, Block *block) {
    n_shared_variables = launch->program->n_shared_variables;
    memcpy(shared_variables, launch->program->shared_variables, n_shared_variables * sizeof(Variable));
    shared_variables[0].size = launch->dynamic_shared_bytes;
    FOR_EACH_COPY(CONNECT)
    FOR_EACH_SIZE(CONNECT, locate_known_read, GLOBAL, READ) /* a global read tries the known reads first */
}
