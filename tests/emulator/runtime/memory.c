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
    for (u32 i = 0; i < size; i++)
        if (!is_written[i]) fail(thread, line, "uninitialised %s %s", space, name_of(access));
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

static u8 *locate_global(Thread *thread, u64 address, u32 size, Access access, u32 line) {
    Buffer *buffer = find_buffer(address, size, thread, access, line);
    u64 offset = address - buffer->address;
    if (access >= WRITE && buffer->is_constant) fail(thread, line, "%s to constant memory", name_of(access));
    check_written(buffer->is_written + offset, size, "global", thread, access, line);
    record_access(buffer->pages, offset, size, thread, GLOBAL, access, line);
    if (machine.launch->counts_traffic && !buffer->is_constant) count_traffic(thread, address, size, line);
    if (access >= ATOMIC)
        machine.launch->global_atomics++;
    else if (access == WRITE)
        machine.launch->global_bytes_written += size;
    else if (!buffer->is_constant) {
        machine.launch->global_loads++;
        machine.launch->global_bytes_read += size;
    }
    return buffer->bytes + offset;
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
    if (index >= (space == SHARED ? program->n_shared_variables : program->n_local_variables))
        fail(thread, line, "%s %s out of bounds: 0x%x is in no variable", name, name_of(access), address);

    const Variable *variable = &(space == SHARED ? program->shared_variables : program->local_variables)[index];
    u32 limit = space == SHARED && index == 0 ? machine.block.dynamic_shared_bytes : variable->size;
    s64 offset = address - VARIABLE_ADDRESS(index);
    check_range(offset, size, limit, name, thread, access, line);
    if (size > variable->alignment)
        fail(thread, line, "misaligned %s %s: %u bytes of a variable declared with .align %u", name, name_of(access),
             size, variable->alignment);
    return variable->start + offset;
}

static u8 *locate_shared(Thread *thread, u64 address, u32 size, Access access, u32 line) {
    u32 offset = find_in_variable(SHARED, address, size, thread, access, line);
    record_access(shared_pages, offset, size, thread, SHARED, access, line);
    return shared_bytes + offset;
}

static u8 *locate_local(Thread *thread, u64 address, u32 size, Access access, u32 line) {
    u8 *bytes = thread->local + find_in_variable(LOCAL, address, size, thread, access, line);
    if (access >= ATOMIC) fail(thread, line, "atomic on local memory");
    check_written(bytes + machine.launch->program->local_bytes, size, "local", thread, access, line);
    return bytes;
}

static u8 *locate_generic(Thread *thread, u64 address, u32 size, Access access, u32 line) {
    if (address >> 32 == SHARED_WINDOW >> 32) return locate_shared(thread, address, size, access, line);
    if (address >> 32 == LOCAL_WINDOW >> 32) return locate_local(thread, address, size, access, line);
    return locate_global(thread, address, size, access, line);
}

void connect_memory(Block *block) {
    block->locate[GENERIC] = locate_generic;
    block->locate[GLOBAL] = locate_global;
    block->locate[CONST] = locate_const;
    block->locate[SHARED] = locate_shared;
    block->locate[LOCAL] = locate_local;
}
