#include "agent/claims.h"

#include "agent/hooks.h"
#include "agent/local_pods.h"

void prepared_claim_free(struct prepared_claim *claim)
{
    if (!claim)
        return;
    for (size_t i = 0; i < claim->n_devices; i++) {
        struct claimed_device *device = &claim->devices[i];
        free(device->request);
        free(device->name);
        free(device->id);
        free(device->card);
        free(device->key);
    }
    free(claim->devices);
    strings_done(&claim->pods);
    free(claim->uid);
    free(claim->namespace);
    free(claim->name);
    free(claim);
}

/* The link to the claim with this UID, or else the end of the list. */
static struct prepared_claim **find_link(struct agent *agent, const char *uid)
{
    struct prepared_claim **link = &agent->claims;
    while (*link && !streq((*link)->uid, uid))
        link = &(*link)->next;
    return link;
}

static void tell_modules(const struct agent *agent)
{
    for_each_agent_hook (agent, claims_changed)
        hooks->claims_changed(state);
}

void prepared_claims_put(struct agent *agent, struct prepared_claim *claim)
{
    for (size_t i = 0; i < claim->n_devices; i++) {
        claim->devices[i].key = xprintf("%s_%zu", claim->uid, i);
        claim->devices[i].claim = claim;
    }
    struct prepared_claim **link = find_link(agent, claim->uid);
    if (*link)
        claim->next = (*link)->next;
    prepared_claim_free(*link);
    *link = claim;
    tell_modules(agent);
}

void prepared_claims_remove(struct agent *agent, const char *uid)
{
    struct prepared_claim **link = find_link(agent, uid), *claim = *link;
    if (!claim)
        return;
    *link = claim->next;
    prepared_claim_free(claim);
    tell_modules(agent);
}

struct prepared_claim *prepared_claims_find(const struct agent *agent, const char *uid)
{
    for_each_claim (claim, agent)
        if (streq(claim->uid, uid))
            return claim;
    return NULL;
}

const struct prepared_claim *prepared_claims_find_on_partition(const struct agent *agent,
                                                               const char *id)
{
    for_each_claimed_device (device, agent)
        if (!device->admin_access && streq(device->id, id))
            return device->claim;
    return NULL;
}

const struct prepared_claim *prepared_claims_find_on_card(const struct agent *agent,
                                                          const char *uuid)
{
    for_each_claimed_device (device, agent)
        if (!device->admin_access && streq(device->card, uuid))
            return device->claim;
    return NULL;
}

struct device_amounts prepared_claim_sum(const struct prepared_claim *claim, const char *uuid)
{
    struct device_amounts sum = {0};
    for (size_t i = 0; i < claim->n_devices; i++) {
        const struct claimed_device *device = &claim->devices[i];
        if (claimed_is_share(device) && streq(device->card, uuid))
            device_amounts_add(&sum, (struct device_amounts){1, device->memory, device->cores});
    }
    if (claim->revocable)
        sum.cores = 0;
    return sum;
}

struct device_amounts prepared_claims_sum(const struct agent *agent, const char *uuid)
{
    struct device_amounts sum = {0};
    for_each_claim (claim, agent)
        device_amounts_add(&sum, prepared_claim_sum(claim, uuid));
    return sum;
}

bool prepared_claim_has_pod(const struct agent *agent, const struct prepared_claim *claim)
{
    for (size_t i = 0; i < claim->pods.count; i++)
        if (local_pods_find(agent, claim->pods.items[i]))
            return true;
    return false;
}
