/* Shuffles, votes, matches and bar.warp.sync. Each waits for the lanes of its mask that have not exited. */
#include <string.h>

#include "machine.h"

static void synchronize(Warp *warp, u32 members) {
    Stamp now = tick();
    if (members == warp->present) {
        machine.last_warp_barrier = now;
        return;
    }
    Stamp merged[WARP_SIZE] = {0};
    FOR_EACH_LANE(lane, members)
        for (u32 other = 0; other < WARP_SIZE; other++)
            if (machine.heard_from[lane][other] > merged[other]) merged[other] = machine.heard_from[lane][other];
    FOR_EACH_LANE(lane, members) merged[lane] = now;
    FOR_EACH_LANE(lane, members) memcpy(machine.heard_from[lane], merged, sizeof merged);
}

INLINE void shuffle_lane(Thread *lanes, u32 lane, u32 members, WarpOperation mode, u32 clamp) {
    Thread *thread = &lanes[lane];
    int operand = thread->source_lane & 31, segment_mask = clamp >> 8 & 31;
    int segment_start = lane & segment_mask, bound = segment_start | (clamp & 31 & ~segment_mask);
    int source = mode == SHUFFLE_UP     ? (int)lane - operand
                 : mode == SHUFFLE_DOWN ? (int)lane + operand
                 : mode == SHUFFLE_BFLY ? (int)lane ^ operand
                                        : segment_start | (operand & ~segment_mask);
    int is_in_range = mode == SHUFFLE_UP ? source >= bound : source <= bound;
    source = is_in_range ? source : (int)lane;
    if (!(members >> source & 1))
        fail(thread, thread->line, "warp mask misuse: shuffle from lane %d, which takes no part", source);
    thread->result = lanes[source].value;
    thread->result_predicate = is_in_range;
}

INLINE void shuffle(Warp *warp, u32 members, WarpOperation mode) {
    Thread *lanes = warp->lanes;
    u32 whole_warp = mode == SHUFFLE_UP ? 0 : WARP_SIZE - 1, lane = 0;
    /* Nearly every shuffle spans a full warp. With that as a constant, little is left of the arithmetic. */
    if (members == ~0u)
        for (; lane < WARP_SIZE && lanes[lane].clamp == whole_warp; lane++)
            shuffle_lane(lanes, lane, ~0u, mode, whole_warp);
    for (; lane < WARP_SIZE; lane++)
        if (members >> lane & 1) shuffle_lane(lanes, lane, members, mode, lanes[lane].clamp);
}

static u32 lanes_holding(const Warp *warp, u32 members, u64 value) {
    u32 lanes = 0;
    FOR_EACH_LANE(lane, members) lanes |= (u32)(warp->lanes[lane].value == value) << lane;
    return lanes;
}

static void vote(Warp *warp, u32 members, WarpOperation mode) {
    u32 ballot = lanes_holding(warp, members, 1);
    u32 result = mode == VOTE_BALLOT ? ballot
                 : mode == VOTE_ANY  ? ballot != 0
                 : mode == VOTE_ALL  ? ballot == members
                                     : ballot == 0 || ballot == members;
    FOR_EACH_LANE(lane, members) warp->lanes[lane].result = result;
}

static void match(Warp *warp, u32 members, WarpOperation mode) {
    FOR_EACH_LANE(lane, members) {
        Thread *thread = &warp->lanes[lane];
        u32 equals = lanes_holding(warp, members, thread->value);
        thread->result_predicate = equals == members;
        thread->result = mode == MATCH_ANY || equals == members ? equals : 0;
    }
}

static int have_all_arrived(const Warp *warp, u32 members, u32 waiting, const Thread *leader) {
    if (members & ~waiting) return 0;
#pragma GCC unroll 32
    for (u32 lane = 0; lane < WARP_SIZE; lane++) {
        if (!(members >> lane & 1)) continue;
        if (warp->lanes[lane].operation != leader->operation || warp->lanes[lane].mask != leader->mask) return 0;
    }
    return 1;
}

u32 complete_warp_operations(Warp *warp, u32 waiting) {
    u32 released = 0;
    for (u32 unseen = waiting; unseen;) {
        u32 lane = __builtin_ctz(unseen);
        const Thread *leader = &warp->lanes[lane];
        if (!(leader->mask >> lane & 1))
            fail(leader, leader->line, "warp mask misuse: lane %u is not in its own mask 0x%08x", lane, leader->mask);
        unseen &= unseen - 1;

        u32 members = leader->mask & warp->live;
        if (!have_all_arrived(warp, members, waiting, leader)) continue;
        switch (leader->operation) {
        case WARP_BARRIER: synchronize(warp, members); break;
        /* With the mode as a constant, the loop over the lanes does not test it. */
        case SHUFFLE_UP: shuffle(warp, members, SHUFFLE_UP); break;
        case SHUFFLE_DOWN: shuffle(warp, members, SHUFFLE_DOWN); break;
        case SHUFFLE_BFLY: shuffle(warp, members, SHUFFLE_BFLY); break;
        case SHUFFLE_IDX: shuffle(warp, members, SHUFFLE_IDX); break;
        case VOTE_BALLOT ... VOTE_UNI: vote(warp, members, leader->operation); break;
        case MATCH_ANY ... MATCH_ALL: match(warp, members, leader->operation); break;
        }
        released |= members;
        unseen &= ~members;
    }
    return released;
}
