/* Global memory as a warp asks for it: lanes of one instruction that name the same bytes share one transfer.
   Between two barriers or warp operations, each lane's k-th execution of a PTX line belongs to one instruction. */
#include <string.h>

#include "machine.h"

#define SECTOR_BYTES 32

typedef struct {
    u32 n_sectors;
    u32 starts[WARP_SIZE]; /* for each sector, a bit for each byte at which an access starts */
    u64 sectors[WARP_SIZE];
} Request;

typedef struct {
    u64 stretch;
    u32 n_executed[WARP_SIZE];
    u32 n_requests, capacity;
    Request *requests;
} LineHistory;

static LineHistory *line_histories; /* for the warp that is running */
static u32 n_lines;

static Request *request_of(const Thread *thread, u32 line) {
    if (line >= n_lines) {
        line_histories = grow_zeroed(line_histories, n_lines * sizeof(LineHistory), 2 * line * sizeof(LineHistory));
        n_lines = 2 * line;
    }
    LineHistory *history = &line_histories[line];
    if (history->stretch != machine.stretch) {
        history->stretch = machine.stretch;
        history->n_requests = 0;
        memset(history->n_executed, 0, sizeof history->n_executed);
    }
    u32 execution = history->n_executed[thread->index % WARP_SIZE]++;
    if (execution == history->capacity) {
        history->capacity = 2 * execution + 16;
        history->requests =
            grow_zeroed(history->requests, execution * sizeof(Request), history->capacity * sizeof(Request));
    }
    if (execution == history->n_requests) history->requests[history->n_requests++].n_sectors = 0;
    return &history->requests[execution];
}

/* The accesses of one instruction have one size and are aligned to it, so any two are the same or disjoint. */
void count_traffic(const Thread *thread, u64 address, u32 size, u32 line) {
    Request *request = request_of(thread, line);
    u64 sector = address / SECTOR_BYTES;
    u32 start = 1u << address % SECTOR_BYTES, i = 0;
    while (i < request->n_sectors && request->sectors[i] != sector) i++;
    if (i == request->n_sectors) {
        request->n_sectors++;
        request->sectors[i] = sector;
        request->starts[i] = 0;
        machine.launch->sector_bytes += SECTOR_BYTES;
    }
    if (!(request->starts[i] & start)) machine.launch->warp_bytes += size;
    request->starts[i] |= start;
}
