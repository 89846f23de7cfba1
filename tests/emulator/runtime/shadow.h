/* Race detection. Each piece of memory remembers who last wrote, read and atomically changed it.
   A header, so that it is inlined into every kind of access. */
#pragma once
#include "machine.h"

#define PAGE_BITS 10

/* Many threads may read at once, or use atomics at once. Two of them are enough to know: the latest, and the one
   that is furthest from being ordered before it. */
typedef struct {
    Stamp latest, furthest;
} Crowd;

typedef struct {
    Stamp write;
    Crowd reads, atomics;
} Cell;

/* A page's cells are as wide as its narrowest access in this launch, so most accesses touch one cell. */
typedef struct {
    Cell *cells;
    Stamp launch_start;
    u32 cell_bits, capacity;
} Page;

typedef enum { ORDERED, OTHER_LANE, OTHER_WARP, OTHER_BLOCK } Distance;

OUT_OF_LINE void resize_cells(Page *page, u32 cell_bits) {
    u32 n_cells = 1u << (PAGE_BITS - cell_bits);
    if (n_cells > page->capacity) {
        page->cells = grow_zeroed(page->cells, page->capacity * sizeof(Cell), n_cells * sizeof(Cell));
        page->capacity = n_cells;
    }
    if (page->launch_start == machine.launch_start)
        for (u32 i = n_cells; i-- > 0;) page->cells[i] = page->cells[i >> (page->cell_bits - cell_bits)];
    page->launch_start = machine.launch_start;
    page->cell_bits = cell_bits;
}

INLINE u32 thread_of(Stamp stamp) { return stamp & (MAX_THREADS - 1); }

/* Nothing from before this time can race with anything from now on. Each block has its own shared memory. */
INLINE Stamp horizon(Space space) { return space == GLOBAL ? machine.launch_start : machine.last_barrier; }

INLINE Distance distance_to(Stamp earlier, const Thread *thread, Space space) {
    if (earlier < horizon(space)) return ORDERED;
    if (space == GLOBAL && earlier < machine.last_barrier) return earlier < machine.block_start ? OTHER_BLOCK : ORDERED;
    if (earlier < machine.turn_start) return OTHER_WARP;
    u32 other = thread_of(earlier), self = thread->index;
    if (earlier < machine.last_warp_barrier || other == self) return ORDERED;
    if (machine.now == machine.last_warp_barrier) return OTHER_LANE; /* no barrier of fewer lanes has come since */
    return earlier < machine.heard_from[self % WARP_SIZE][other % WARP_SIZE] ? ORDERED : OTHER_LANE;
}

static const char *name_of(Access access) {
    return access == WRITE ? "write" : access >= ATOMIC ? "atomic" : "read";
}

static __attribute__((noreturn, cold)) void
report_race(Stamp earlier, Access earlier_access, const Thread *thread, Space space, Access access, u32 line) {
    fail(thread, line, "%s race: nothing orders this %s after the %s at line %u by thread %u of %s block",
         space == GLOBAL ? "global" : "shared", name_of(access), name_of(earlier_access),
         (u32)(earlier >> THREAD_BITS) & ((1u << LINE_BITS) - 1), thread_of(earlier),
         earlier < machine.block_start ? "another" : "this");
}

INLINE void
require_order(Stamp earlier, Access earlier_access, const Thread *thread, Space space, Access access, u32 line) {
    if (distance_to(earlier, thread, space)) report_race(earlier, earlier_access, thread, space, access, line);
}

INLINE void join(Crowd *crowd, Stamp stamp, const Thread *thread, Space space) {
    Distance distance = distance_to(crowd->latest, thread, space);
    if (distance && distance >= distance_to(crowd->furthest, thread, space)) crowd->furthest = crowd->latest;
    crowd->latest = stamp;
}

INLINE void require_order_after_crowd(const Crowd *crowd, Access earlier_access, const Thread *thread, Space space,
                                      Access access, u32 line) {
    if (crowd->latest < horizon(space)) return; /* the furthest is no later */
    require_order(crowd->latest, earlier_access, thread, space, access, line);
    require_order(crowd->furthest, earlier_access, thread, space, access, line);
}

INLINE Stamp last_change(const Cell *cell) {
    return cell->write > cell->atomics.latest ? cell->write : cell->atomics.latest;
}

/* Returns whether the cell is widely read: this warp has read it, and so has another block, or another warp since the
   last barrier. Any write or atomic between that barrier and the next races with one of those two reads, which the
   cell remembers. So further reads need no check and no record until the next barrier. */
INLINE int record_in_cell(Cell *cell, const Thread *thread, Space space, Access access, u32 line) {
    int is_read = access <= READ_NONCOHERENT, is_atomic = access >= ATOMIC;

    /* Shared memory starts afresh in each block, so its stamps also tell whether it has been written. */
    if (space == SHARED && access != WRITE && access != EXCHANGE && last_change(cell) < machine.block_start)
        fail(thread, line, "uninitialised shared %s (or a race with the first write)", name_of(access));
    if (space == GLOBAL && access == READ_NONCOHERENT && last_change(cell) >= machine.launch_start)
        fail(thread, line, "global race: a non-coherent load may miss what this launch wrote");

    require_order(cell->write, WRITE, thread, space, access, line);
    if (!is_read) require_order_after_crowd(&cell->reads, READ, thread, space, access, line);
    if (!is_atomic) require_order_after_crowd(&cell->atomics, ATOMIC, thread, space, access, line);

    Stamp stamp = machine.now | (Stamp)line << THREAD_BITS | thread->index;
    if (access == WRITE)
        cell->write = stamp;
    else
        join(is_read ? &cell->reads : &cell->atomics, stamp, thread, space);
    return is_read && distance_to(cell->reads.furthest, thread, space) >= OTHER_WARP;
}

OUT_OF_LINE int
record_in_cells(Page *page, u32 offset, u32 size, Thread *thread, Space space, Access access, u32 line) {
    if (page->launch_start != machine.launch_start || size >> page->cell_bits == 0)
        resize_cells(page, __builtin_ctz(size));
    int is_widely_read = 1;
    Cell *cell = &page->cells[offset >> page->cell_bits];
    for (Cell *end = cell + (size >> page->cell_bits); cell < end; cell++)
        is_widely_read &= record_in_cell(cell, thread, space, access, line);
    return is_widely_read;
}

/* The access must be aligned to its size, which keeps it on one page. Returns as record_in_cell does. */
INLINE int record_access(Page *pages, u64 offset, u32 size, Thread *thread, Space space, Access access, u32 line) {
    Page *page = &pages[offset >> PAGE_BITS];
    offset &= (1u << PAGE_BITS) - 1;
    if (__builtin_expect(page->launch_start == machine.launch_start && page->cell_bits == __builtin_ctz(size), 1))
        return record_in_cell(&page->cells[offset / size], thread, space, access, line);
    return record_in_cells(page, offset, size, thread, space, access, line);
}
