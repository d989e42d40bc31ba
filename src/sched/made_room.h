/*
 * The room that a pod has made by preemption, while its victims stop.
 *
 * kube-scheduler may try the pod again meanwhile, and the cycle then starts afresh, since there may
 * now be room that is free already. But if it finds nothing, the pod must get back what it had, or
 * its victims would have gone for nothing.
 */
#pragma once

#include "core/ledger.h"

/* A zeroed struct is empty. */
struct made_room {
    struct node *node;
    struct device_allocations devices;
    struct strings victims;
    const char *evicts_by;
    bool evicts_by_force;
    int64_t expires;
};

/* Whether its victims remain, or other pods' victims that it shares a card with may. */
bool made_room_is_pending(const struct ledger *ledger, const struct pod_info *info);

/* Whether its victims have gone, and its devices have yet to be reported free, or to be made. */
bool made_room_awaits_devices(const struct ledger *ledger, const struct pod_info *info,
                              int64_t now);

/* A copy, which lasts until the event loop next runs. It is empty unless the room is pending. */
struct made_room made_room_of(const struct ledger *ledger, const struct pod_info *info);

/* Assumes the pod there again, unless it has another allocation. */
void made_room_restore(struct ledger *ledger, struct pod_info *info, struct made_room *room);

void made_room_done(struct made_room *room);
