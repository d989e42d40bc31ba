#include "sched/made_room.h"

#include "sched/fit.h"

bool made_room_is_pending(const struct ledger *ledger, const struct pod_info *info)
{
    return victims_remain(ledger, info) ||
           (info->victims.count && info->allocations->node->evictable.has_leaving);
}

bool made_room_awaits_devices(const struct ledger *ledger, const struct pod_info *info, int64_t now)
{
    return pod_wants_devices_on_demand(info->pod) && info->victims.count &&
           !victims_remain(ledger, info) && !assumed_is_valid(info->allocations, now);
}

struct made_room made_room_of(const struct ledger *ledger, const struct pod_info *info)
{
    const struct allocation *assumed = info->allocations;
    if (!made_room_is_pending(ledger, info) || !assumed->node->exists)
        return (struct made_room){0};
    struct made_room room = {assumed->node, .evicts_by = info->evicts_by,
                             .evicts_by_force = info->evicts_by_force, .expires = assumed->expires};
    device_allocations_add_all(&room.devices, &assumed->assumed);
    for (size_t i = 0; i < info->victims.count; i++)
        strings_add(&room.victims, info->victims.items[i]);
    return room;
}

void made_room_restore(struct ledger *ledger, struct pod_info *info, struct made_room *room)
{
    if (!room->node || info->allocations)
        return;
    ledger_assume(ledger, info, room->node, &room->devices, room->expires);
    ledger_set_victims(ledger, info, &room->victims);
    info->evicts_by = room->evicts_by;
    info->evicts_by_force = room->evicts_by_force;
}

void made_room_done(struct made_room *room)
{
    device_allocations_done(&room->devices);
    strings_done(&room->victims);
}
