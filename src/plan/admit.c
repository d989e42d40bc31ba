#include "plan/admit.h"

#include <inttypes.h>

void admission_done(struct admission *admission)
{
    for (size_t i = 0; i < admission->n_served; i++) {
        free(admission->served[i].uid);
        free(admission->served[i].container);
        free(admission->served[i].resource);
        free(admission->served[i].stamp);
        strings_done(&admission->served[i].ids);
    }
    for (size_t i = 0; i < admission->n_pods; i++)
        pod_free(admission->pods[i]);
    for (size_t i = 0; i < admission->n_bookings; i++)
        grants_done(&admission->bookings[i]);
    free(admission->bookings);
    strings_done(&admission->registered);
    strings_done(&admission->known);
    free(admission->served);
    free(admission->pods);
    *admission = (struct admission){0};
}

void admit_narrow(struct pod *pod, const char *resource)
{
    for (size_t i = 0; i < pod->n_requests; i++)
        free(pod->requests[i].container);
    pod->n_requests = 0;
    struct grants kept = {0};
    for (size_t u = 0, first = 0; u < pod->n_units; first += (size_t)pod->units[u++].count) {
        struct request unit = pod->units[u];
        if (!streq(unit.resource, resource))
            continue;
        unit.container = xstrdup(unit.container);
        unit.resource = xstrdup(unit.resource);
        *APPEND(pod->requests, pod->n_requests) = unit;
        for (size_t g = first; g < first + (size_t)unit.count && g < pod->grants.count; g++)
            grants_add(&kept, pod->grants.items[g]);
    }
    grants_done(&pod->grants);
    pod->grants = kept;
}

/* With no container, whether any of the pod's is served. */
static bool is_served(const struct admission *admission, const char *uid, const char *container)
{
    for (size_t i = 0; i < admission->n_served; i++) {
        const struct served *served = &admission->served[i];
        if (streq(served->uid, uid) && (!container || streq(served->container, container)))
            return true;
    }
    return false;
}

const struct request *admit_next(const struct admission *admission, const struct pod *pod)
{
    for (size_t i = 0; i < pod->n_requests; i++)
        if (!is_served(admission, pod->uid, pod->requests[i].container))
            return &pod->requests[i];
    return NULL;
}

static size_t find(const struct admission *admission, bool only_new, const size_t *counts,
                   size_t n_counts, struct caller *ret)
{
    size_t found = 0;
    for (size_t p = 0; p < admission->n_pods; p++) {
        const struct pod *pod = admission->pods[p];
        const struct request *next = admit_next(admission, pod);
        bool matches = next && !(only_new && pod->admitted) &&
                       strings_has(&admission->known, pod->uid) &&
                       n_counts <= (size_t)(pod->requests + pod->n_requests - next);
        for (size_t i = 0; matches && i < n_counts; i++)
            matches = (size_t)next[i].count == counts[i];
        if (matches) {
            *ret = (struct caller){pod, next};
            found++;
        }
    }
    return found;
}

size_t admit_find(const struct admission *admission, const size_t *counts, size_t n_counts,
                  struct caller *ret)
{
    return find(admission, false, counts, n_counts, ret);
}

size_t admit_find_new(const struct admission *admission, const size_t *counts, size_t n_counts,
                      struct caller *ret)
{
    return find(admission, true, counts, n_counts, ret);
}

int admit_check(const struct admission *admission, const struct pod *pod, const struct cards *cards,
                struct error *err)
{
    if (pod->fault)
        return error_set(err, "%s", pod->fault);
    if (!pod->grants.count)
        return error_set(err, "it has no booking: a pod that asks for cards must be placed by "
                              "kerf's scheduler, not by nodeName or another scheduler");
    for (size_t g = 0; g < pod->grants.count; g++) {
        const char *uuid = pod->grants.items[g].uuid;
        const struct card *card = cards_find(cards, uuid);
        if (!card || !card->healthy)
            return error_set(err, "its card %s is %s", uuid,
                             card ? "unhealthy" : "not on this node");
        struct load sum = {0};
        for (size_t p = 0; p < admission->n_pods; p++) {
            const struct pod *other = admission->pods[p];
            if (other == pod || other->admitted || is_served(admission, other->uid, NULL))
                load_add(&sum, grants_load(&other->grants, uuid, other->started));
        }
        if (sum.memory > card->memory || sum.cores > card->cores || sum.slots > card->slots)
            return error_set(err,
                             "its booking would overfill %s: %" PRId64 " of %d MiB, %" PRId64
                             " of %d cores, %" PRId64 " of %d slots",
                             uuid, sum.memory, card->memory, sum.cores, card->cores, sum.slots,
                             card->slots);
    }
    return 0;
}

int admit_verify(const struct admission *admission, char *const *ids, size_t n_ids,
                 struct error *err)
{
    bool found = false;
    for (size_t s = 0; s < admission->n_served; s++) {
        const struct served *served = &admission->served[s];
        bool same = served->ids.count == n_ids;
        for (size_t i = 0; same && i < n_ids; i++)
            same = strings_has(&served->ids, ids[i]);
        AUTO_FREE char *owner = same ? xprintf("%s/%s", served->uid, served->container) : NULL;
        if (same && served->stamp && !streq(served->stamp, owner))
            return error_set(err, "container %s was given the grant of %s; delete its pod", owner,
                             served->stamp);
        found |= same;
    }
    return found ? 0 : error_set(err, "kubelet's checkpoint has no container with these devices");
}

static bool is_checkpointed(const struct admission *admission, const char *id)
{
    for (size_t i = 0; i < admission->n_served; i++)
        if (strings_has(&admission->served[i].ids, id))
            return true;
    return false;
}

static bool names_card(const char *id, const char *uuid)
{
    const char *dash = strrchr(id, '-');
    return dash && (size_t)(dash - id) == strlen(uuid) && text_starts(id, uuid);
}

void admit_prefer(const struct admission *admission, const struct caller *caller,
                  const struct strings *available, size_t wanted, struct strings *out)
{
    const struct grants *grants = &caller->pod->grants;
    for (size_t g = 0; g < grants->count && out->count < wanted; g++) {
        const struct grant *grant = &grants->items[g];
        bool settled = grant->position != caller->request->position;
        for (size_t i = 0; i < out->count; i++)
            settled |= names_card(out->items[i], grant->uuid);
        /*
         * Kubelet may offer an ID that it has checkpointed, and could then hand it out twice. A
         * share can do with any other ID, but a unit is the device that its ID names.
         */
        const char *best = NULL;
        for (size_t i = 0; i < available->count && !settled; i++) {
            const char *id = available->items[i];
            if (!names_card(id, grant->uuid))
                continue;
            settled = !is_checkpointed(admission, id);
            best = settled || caller->request->resource ? id : best;
        }
        if (best)
            strings_add(out, best);
    }
}
