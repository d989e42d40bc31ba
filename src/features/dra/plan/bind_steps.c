#include "features/dra/plan/bind_steps.h"

#include <assert.h>

#include "features/dra/model/node_state.h"
#include "features/dra/plan/rules.h"

static enum claim_step step_for(const struct pod_info *info, const struct claim_use *use)
{
    const struct claim *claim = use->claim;
    if (use->role == ROLE_NONE)
        return STEP_NONE;
    if (use->role == ROLE_JOINS && strings_has(&claim->reserved_for, info->pod->uid))
        return STEP_NONE;
    if (claim->is_busy || use->role == ROLE_FOLLOWS)
        return STEP_WAIT;
    if (use->role == ROLE_JOINS)
        return STEP_RESERVE;
    if (claim_owners(pod_claims_of(info->pod)->state, claim) & OWNER_OTHER)
        return STEP_READ;
    if (claim->is_allocated)
        return STEP_CLEAR;
    return claim->has_finalizer ? STEP_ALLOCATE : STEP_PROTECT;
}

/* Waiting comes last, since the other pod may be waiting for one of this pod's claims. */
struct bind_step bind_next_step(const struct pod_info *info)
{
    struct bind_step next = {0};
    for_each_use (use, pod_claims_of(info->pod)) {
        enum claim_step type = step_for(info, use);
        if (type != STEP_NONE && (next.type == STEP_NONE || next.type == STEP_WAIT))
            next = (struct bind_step){type, use};
    }
    return next;
}

static struct booked_device *add_device(struct claim_booking *booking,
                                        const struct wanted_devices *wanted,
                                        const struct node *node, const char *id)
{
    const struct device_kind *kind = wanted->is_mig ? mig_device_kind() : share_kind();
    const struct device *device = devices_find(resources_devices(&node->resources, kind), id);
    struct dra_device described;
    UNUSED bool is_known = node_describe_device(node, device, wanted->is_mig, &described);
    assert(is_known);
    struct booked_device *booked = APPEND(booking->devices, booking->count);
    *booked = (struct booked_device){.request = xstrdup(wanted->option->name),
                                     .name = dra_device_name(&described),
                                     .id = xstrdup(id),
                                     .tolerations = wanted->option->tolerations,
                                     .is_mig = wanted->is_mig,
                                     .admin_access = wanted->option->admin_access};
    return booked;
}

static void add_watched_cards(struct claim_booking *booking, const struct pod_claims *claims,
                              const struct wanted_devices *wanted, const struct node *node)
{
    const struct devices *cards = node_cards(node);
    int32_t left = wanted->count == COUNT_ALL ? MAX_CLAIM_DEVICES : wanted->count;
    for (size_t i = 0; i < cards->count && left > 0; i++) {
        if (!wanted_accepts(claims, wanted, node, &cards->items[i]))
            continue;
        add_device(booking, wanted, node, cards->items[i].uuid);
        left--;
    }
}

static void add_assumed_devices(struct claim_booking *booking, const struct wanted_devices *wanted,
                                const struct allocation *assumed)
{
    for (size_t i = 0; i < assumed->assumed.count; i++) {
        const struct device_allocation *item = &assumed->assumed.items[i];
        if (item->position != wanted->position)
            continue;
        struct booked_device *booked = add_device(booking, wanted, assumed->node, item->uuid);
        booked->memory = item->memory;
        booked->cores = wanted->is_mig ? 0 : wanted->option->match.amounts.cores;
    }
}

json_t *bind_consumer(const struct pod *pod)
{
    return json_pack("{ss ss ss}", "resource", "pods", "name", pod->name, "uid", pod->uid);
}

json_t *bind_status(const struct allocation *assumed, const struct claim_use *use)
{
    const struct pod_claims *claims = pod_claims_of(assumed->info->pod);
    AUTO(claim_booking)
    booking = {.node = xstrdup(assumed->node->name), .is_loan = assumed->assumed.revocable};
    for (const struct wanted_devices *wanted = claims->wanted;
         wanted && wanted < claims->wanted + claims->n_wanted; wanted++) {
        if (wanted->use == use && wanted->option->admin_access)
            add_watched_cards(&booking, claims, wanted, assumed->node);
        else if (wanted->use == use)
            add_assumed_devices(&booking, wanted, assumed);
    }
    return json_pack("{so s[o]}", "allocation", claim_booking_write(&booking), "reservedFor",
                     bind_consumer(assumed->info->pod));
}

bool claim_is_stranded(const struct ledger *ledger, const struct claim *claim)
{
    if (!claim->booking.node || claim_is_in_use(claim))
        return false;
    for (size_t i = 0; i < claim->n_users; i++)
        if (!claim->users[i]->pod->node && claim->users[i]->allocations)
            return false;
    for (size_t i = 0; i < claim->reserved_for.count; i++) {
        const struct pod_info *info = ledger_pod(ledger, claim->reserved_for.items[i]);
        if (!info || info->pod->node || !info->pod->is_ours)
            return false;
    }
    return true;
}
