#include "agent/room.h"

#include "agent/local_pods.h"

/* A pod that the watch never shows has come and gone while the watch was broken. */
enum { UNWATCHED_MS = 60000 };

struct unwatched_pod {
    char *uid;
    struct device_allocations allocated;
    int64_t prepared_at;
    struct unwatched_pod *next;
};

/* Forgets the pod with this UID, which may be NULL, and all that are too old. */
static void forget_unwatched(struct agent *agent, const char *uid)
{
    struct unwatched_pod **link = &agent->unwatched_pods;
    while (*link) {
        struct unwatched_pod *pod = *link;
        if (!streq(pod->uid, uid) && now_ms() - pod->prepared_at < UNWATCHED_MS) {
            link = &pod->next;
            continue;
        }
        *link = pod->next;
        device_allocations_done(&pod->allocated);
        free(pod->uid);
        free(pod);
    }
}

void room_note_watched(struct agent *agent, const char *uid)
{
    const struct pod *watched = local_pods_find(agent, uid);
    if (!watched || watched->allocated.count) /* a pod can be booked after it was bound */
        forget_unwatched(agent, uid);
}

void room_note_prepared(struct agent *agent, const struct pod *pod)
{
    forget_unwatched(agent, pod->uid);
    const struct pod *watched = local_pods_find(agent, pod->uid);
    if (watched && watched->allocated.count)
        return;
    struct unwatched_pod *unwatched = NEW(unwatched_pod);
    *unwatched = (struct unwatched_pod){
        .uid = xstrdup(pod->uid), .prepared_at = now_ms(), .next = agent->unwatched_pods};
    device_allocations_add_all(&unwatched->allocated, &pod->allocated);
    agent->unwatched_pods = unwatched;
}

/* A pod that is bound counts at once, since the watch is slow to show that kubelet admitted it. */
static struct device_amounts sum_with_claim(const struct agent *agent,
                                            const struct prepared_claim *claim, const char *uuid)
{
    struct device_amounts sum = prepared_claim_sum(claim, uuid);
    for_each_claim (other, agent)
        if (!streq(other->uid, claim->uid))
            device_amounts_add(&sum, prepared_claim_sum(other, uuid));
    for_each_local_pod (pod, agent)
        device_amounts_add(&sum, device_allocations_sum(&pod->allocated, uuid, pod->started));
    for (const struct unwatched_pod *pod = agent->unwatched_pods; pod; pod = pod->next)
        device_amounts_add(&sum, device_allocations_sum(&pod->allocated, uuid, false));
    sum.slots = 0; /* they stand for kubelet's device IDs, and a claim takes none */
    return sum;
}

int room_check_claim(struct agent *agent, const struct prepared_claim *claim, struct error *err)
{
    forget_unwatched(agent, NULL);
    for (size_t i = 0; i < claim->n_devices; i++) {
        const char *uuid = claim->devices[i].card;
        if (!claimed_is_share(&claim->devices[i]))
            continue;
        if (strings_has(&agent->external, uuid))
            return error_set(err, "another device plugin gave its card %s to a pod", uuid);
        if (prepare_check_card(&agent->cards, uuid, sum_with_claim(agent, claim, uuid), err) < 0)
            return -1;
    }
    return 0;
}

void room_list_claimed(const struct agent *agent, bool only_lasting, struct device_allocations *out)
{
    for_each_claimed_device (device, agent) {
        if (!claimed_is_share(device) ||
            (only_lasting && !prepared_claim_has_pod(agent, device->claim)))
            continue;
        struct device_allocation item = {.uuid = device->card, .memory = device->memory};
        if (!device->claim->revocable)
            item.cores = device->cores;
        device_allocations_add(out, item);
    }
}
