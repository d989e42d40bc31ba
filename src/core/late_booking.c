#include "core/late_booking.h"

#include <assert.h>

#include "core/ledger_internal.h"

bool requests_are_whole_cards(const struct request *requests, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (requests[i].percent != 100 || (requests[i].cores && requests[i].cores != 100))
            return false;
    return true;
}

/*
 * A pod that kubelet has admitted has another plugin's cards. One that names kerf's scheduler is
 * left out, because control takes the rejection of such a pod with a booking for the node's fault.
 */
bool pod_awaits_late_booking(const struct pod *pod)
{
    return pod->node && !pod->admitted && !pod->is_ours && pod->device_ids &&
           !pod->allocated.count && !pod->fault &&
           requests_are_whole_cards(pod->requests, pod->n_requests);
}

void ledger_assume_bound(struct ledger *ledger, struct pod_info *info,
                         const struct device_allocations *devices)
{
    assert(info->pod->node && !ledger->n_snapshots);
    bool revocable = info->pod->allocated.revocable;
    device_allocations_done(&info->pod->allocated);
    info->pod->allocated.revocable = revocable;
    device_allocations_add_all(&info->pod->allocated, devices);
    ledger_recount(ledger, info->allocations->node);
    ledger_update_shares(ledger, info);
}
