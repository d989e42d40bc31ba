#include "features/gang/plan/holding.h"

static void end_holding(struct ledger *ledger, struct gang *gang)
{
    group_unreserve(ledger, &gang->group);
    gang->held.n_nodes = 0;
}

static int64_t patience(const struct reserve_round *round, const struct gang *gang)
{
    return (int64_t)(round->settings->hold_room_timeout * 1000) << gang->held.n_timeouts;
}

/* Room that is draining is not given up. Room that is free is not what the gang waits for. Returns
 * false if the room must be planned anew: a node has gone, or an earlier leader planned it. */
static bool review(const struct reserve_round *round, struct gang *gang)
{
    struct group_reservations held = group_count_reservations(&gang->group);
    size_t n_awaited = held.n_awaited;
    if (held.n_nodes != gang->held.n_nodes)
        return false;
    if (n_awaited < gang->held.fewest_awaited) {
        gang->held.fewest_awaited = n_awaited;
        gang->held.since = round->wall_now;
    }
    if (n_awaited)
        gang->held.ready_since = 0;
    else if (!gang->held.ready_since)
        gang->held.ready_since = round->wall_now;
    bool is_unclaimed =
        !n_awaited && round->wall_now - gang->held.ready_since >= RESERVE_UNCLAIMED_MS;
    if (!is_unclaimed && round->wall_now - gang->held.since < patience(round, gang))
        return true;
    gang->held.not_before =
        round->wall_now + (is_unclaimed ? patience(round, gang) : RESERVE_PAUSE_MS);
    gang->held.n_timeouts = (uint8_t)min64(gang->held.n_timeouts + 1, RESERVE_MOST_DOUBLINGS);
    end_holding(round->ledger, gang);
    return true;
}

static bool is_due(const struct reserve_round *round, const struct gang *gang)
{
    int64_t after = (int64_t)(round->settings->hold_room_after * 1000);
    return round->settings->hold_room_percent > 0 && !gang_keeps_failing(gang) &&
           round->wall_now >= gang->held.not_before &&
           round->wall_now - gang->latest_since >= after;
}

struct gang *holding_review(const struct reserve_round *round)
{
    struct gang *holder = NULL;
    bool is_in_flux = false; /* the places of a gang that assembles may be free again in a moment */
    for_each_gang (gang, round->ledger) {
        if (gang->group.is_met)
            memset(&gang->held, 0, sizeof gang->held);
        if (gang->group.is_met || !gang->counts.waiting)
            continue;
        is_in_flux |= gang->phase == GANG_ASSEMBLING;
        struct group_reservations held = group_count_reservations(&gang->group);
        if (held.n_nodes && (holder || !gang_is_complete(gang) || gang_keeps_failing(gang)))
            end_holding(round->ledger, gang);
        else if (held.n_nodes)
            holder = gang;
    }
    if (is_in_flux || (holder && holder->phase != GANG_WAITING))
        return NULL;
    bool is_broken = holder && !review(round, holder);
    AUTO(gang_line) line = gang_line_of(round->ledger);
    for (size_t i = 0; i < line.count; i++) {
        struct gang *gang = line.gangs[i];
        if (group_count_reservations(&gang->group).n_nodes)
            return is_broken ? gang : NULL;
        if (is_due(round, gang))
            return gang;
    }
    return NULL;
}

bool holding_begin(const struct reserve_round *round, struct gang *gang, const json_t *specs)
{
    AUTO(group_cycle) cycle = gang_cycle_begin(gang, NULL, round->now);
    if (!reserve_for_group(round, &cycle, specs)) {
        gang->held.not_before = round->wall_now + (RESERVE_PAUSE_MS << gang->held.n_passes);
        gang->held.n_passes = (uint8_t)min64(gang->held.n_passes + 1, RESERVE_MOST_DOUBLINGS);
        gang->held.n_nodes = 0;
        return false;
    }
    for_each_gang (other, round->ledger)
        if (other != gang && !other->group.is_met)
            end_holding(round->ledger, other);
    struct group_reservations held = group_count_reservations(&gang->group);
    gang->held.n_nodes = held.n_nodes;
    gang->held.fewest_awaited = held.n_awaited;
    gang->held.since = round->wall_now;
    gang->held.ready_since = 0;
    return true;
}

char *holding_describe(const struct gang *gang)
{
    struct group_reservations held = group_count_reservations(&gang->group);
    if (!held.n_nodes)
        return NULL;
    return xprintf("room is held for it on %zu node%s; pods yet to leave: %zu", held.n_nodes,
                   held.n_nodes == 1 ? "" : "s", held.n_awaited);
}
