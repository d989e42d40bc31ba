#include "features/defrag/controller/defragmenter.h"
#include "sched/fit.h"
#include "sched/node_faults.h"

static struct place *place_at(const struct defragmenter *defrag, size_t index)
{
    return &defrag->status.plan.places[index];
}

static size_t count_places(const struct defragmenter *defrag)
{
    if (defrag->status.phase != DEFRAG_MOVING)
        return 0;
    return defrag->status.plan.count;
}

/* The pod that the place is for, if it is known and in the ledger. */
static struct pod_info *pod_for(const struct defragmenter *defrag, size_t index)
{
    const struct place *place = place_at(defrag, index);
    const char *uid = index ? place->successor : place->uid;
    if (!uid)
        return NULL;
    return ledger_pod(&defrag->control->ledger, uid);
}

bool place_is_vacating(const struct defragmenter *defrag, size_t index)
{
    const struct pod_info *info =
        ledger_pod(&defrag->control->ledger, place_at(defrag, index)->uid);
    return !info || info->pod->leaving || defrag->held[index].eviction >= EVICTION_SENT;
}

static struct pod *new_placeholder(const struct place *place)
{
    struct pod *pod = NEW(pod);
    *pod = (struct pod){.uid = xprintf("for-%s", place->uid),
                        .namespace = xstrdup(place->namespace),
                        .name = xprintf("(place for %s)", place->name),
                        .kind = place->kind,
                        .cpu_memory = place->cpu_memory,
                        .device_ids = place->device_ids,
                        .is_placeholder = true};
    set_string(&pod->workload, place->workload);
    return pod;
}

static void hold(struct defragmenter *defrag, size_t index)
{
    struct ledger *ledger = &defrag->control->ledger;
    const struct place *place = place_at(defrag, index);
    struct pod_info *placeholder = &defrag->held[index].placeholder;
    struct node *node = ledger_node(ledger, place->node);
    if (placeholder->allocations || !node)
        return;
    if (!placeholder->pod)
        placeholder->pod = new_placeholder(place);
    AUTO(device_allocations) devices = {0};
    device_allocations_add_all(&devices, &place->devices);
    ledger_assume(ledger, placeholder, node, &devices, FOREVER);
}

static void release(struct defragmenter *defrag, size_t index)
{
    struct pod_info *placeholder = &defrag->held[index].placeholder;
    if (placeholder->allocations)
        ledger_release(&defrag->control->ledger, placeholder, NULL);
}

void places_reset(struct defragmenter *defrag)
{
    enum { PREPARE_MS = 120000 }; /* for the slices of the replacements to be cut */
    for (size_t i = 0; i < LENGTH(defrag->held); i++) {
        release(defrag, i);
        pod_free(defrag->held[i].placeholder.pod);
        defrag->held[i] = (struct held_place){0};
    }
    defrag->epoch++;
    defrag->evict_until = now_ms() + PREPARE_MS;
}

static bool has_place(const struct defragmenter *defrag, const char *uid)
{
    for (size_t i = 0; i < count_places(defrag); i++)
        if (streq(uid, place_at(defrag, i)->uid) || streq(uid, place_at(defrag, i)->successor))
            return true;
    return false;
}

/* A StatefulSet's pod comes back by its name. Any new pod of another controller will do. */
static bool may_succeed(const struct defragmenter *defrag, size_t index, const struct pod *pod)
{
    const struct place *place = place_at(defrag, index);
    if (place->state != PLACE_HELD || place->successor || pod->kind != place->kind ||
        !streq(pod->namespace, place->namespace))
        return false;
    if (strstr(place->workload, "/StatefulSet/") && !streq(pod->name, place->name))
        return false;
    return !pod->leaving && place_is_vacating(defrag, index) && !has_place(defrag, pod->uid);
}

static void set_successor(struct defragmenter *defrag, size_t index, const char *uid)
{
    set_string(&place_at(defrag, index)->successor, uid);
    defrag->is_dirty = true;
}

static bool has_devices_of(const struct pod *pod, const struct place *place)
{
    for (size_t i = 0; i < place->devices.count; i++) {
        const char *uuid = place->devices.items[i].uuid;
        if (!device_amounts_equal(device_allocations_sum(&pod->allocated, uuid, false),
                                  device_allocations_sum(&place->devices, uuid, false)))
            return false;
    }
    return true;
}

/* An earlier leader may have bound the replacement, and died before it could store that. */
static void find_bound_successor(struct defragmenter *defrag, size_t index)
{
    const struct place *place = place_at(defrag, index);
    const struct node *node = ledger_node(&defrag->control->ledger, place->node);
    if (!node)
        return;
    for (const struct allocation *each = node->allocations; each; each = each->next) {
        const struct pod *pod = each->info->pod;
        bool may_be_of_workload = !pod->workload || streq(pod->workload, place->workload);
        if (pod->node && pod->since > 1000 * defrag->status.started && may_be_of_workload &&
            may_succeed(defrag, index, pod) && has_devices_of(pod, place))
            set_successor(defrag, index, pod->uid);
    }
}

static enum place_state next_state(struct defragmenter *defrag, size_t index)
{
    const struct place *place = place_at(defrag, index);
    if (index && !place->successor)
        find_bound_successor(defrag, index);
    const struct pod_info *info = pod_for(defrag, index);
    if (info && info->pod->node)
        return PLACE_FILLED;
    bool is_gone = !info || info->pod->leaving;
    if (!index)
        return is_gone || defrag->status.failure ? PLACE_DROPPED : PLACE_HELD;
    if (is_gone && place->successor)
        set_successor(defrag, index, NULL);
    bool is_needed = place_at(defrag, 0)->state == PLACE_HELD || place_is_vacating(defrag, index);
    return is_needed ? PLACE_HELD : PLACE_DROPPED;
}

void places_update(struct defragmenter *defrag)
{
    if (!count_places(defrag) || !control_is_synced(defrag->control))
        return;
    bool may_act = control_may_act(defrag->control);
    for (size_t i = 0; i < count_places(defrag); i++) {
        struct place *place = place_at(defrag, i);
        if (may_act && place->state == PLACE_HELD) {
            place->state = next_state(defrag, i);
            defrag->is_dirty |= place->state != PLACE_HELD;
        }
        /* If a pod's bind fails, its allocation goes, and the placeholder comes back. */
        const struct pod_info *info = pod_for(defrag, i);
        if (place->state == PLACE_HELD && !(info && info->allocations))
            hold(defrag, i);
        else
            release(defrag, i);
    }
}

/*
 * Fits the pod into the room of its placeholder. The stored devices are not simply handed on, since
 * a replacement may ask for something else than its predecessor did. `ret` may be NULL.
 */
static bool fits_in_place(struct defragmenter *defrag, size_t index, const struct pod *real,
                          struct device_allocations *ret)
{
    struct ledger *ledger = &defrag->control->ledger;
    struct allocation *held = defrag->held[index].placeholder.allocations;
    AUTO(strings) cards = {0};
    for (size_t i = 0; i < held->assumed.count; i++)
        strings_add(&cards, held->assumed.items[i].uuid);
    struct constraints constraints = *real->constraints;
    if (pod_has_shares(real) && !constraints.uuids.count)
        constraints.uuids = cards;

    /* The place was taken before any room that has been held for a large pod since. */
    struct pod pod = *real;
    pod.constraints = &constraints;
    pod.priority = INT32_MAX;
    pod.since = INT64_MIN;
    pod.is_placeholder = true;

    AUTO(snapshot) snapshot = snapshot_begin(ledger);
    snapshot_remove(&snapshot, held);
    struct cycle cycle = cycle_begin(ledger, &(struct pod_info){.pod = &pod}, now_ms());
    if (index) /* its predecessor may still count against a quota */
        cycle.terms = (struct cycle_terms){.limit = allocation_amounts(held, NULL)};
    struct unschedulable_reason why;
    return fit_pod(&cycle, held->node, ret, &why);
}

struct pod_info *place_ready_for(struct defragmenter *defrag, size_t index)
{
    struct pod_info *info = pod_for(defrag, index);
    if (!info || !pod_awaits_room(info) || !defrag->held[index].placeholder.allocations ||
        !fits_in_place(defrag, index, info->pod, NULL))
        return NULL;
    return info;
}

static bool lacks_devices(const struct allocation *held)
{
    return held && pod_wants_devices_on_demand(held->info->pod) &&
           !node_why_unavailable(held->node, now_ms()) && !assumed_is_valid(held, now_ms());
}

bool places_lack_devices(const struct defragmenter *defrag)
{
    for (size_t i = 0; i < count_places(defrag); i++)
        if (lacks_devices(defrag->held[i].placeholder.allocations))
            return true;
    return false;
}

/* Whether it is only a matter of time until the pod fits in its place. */
static bool is_on_its_way(const struct defragmenter *defrag, size_t index)
{
    const struct allocation *held = defrag->held[index].placeholder.allocations;
    if (node_why_unavailable(held->node, now_ms()))
        return false;
    for (size_t i = 1; !index && i < count_places(defrag); i++)
        if (ledger_pod(&defrag->control->ledger, place_at(defrag, i)->uid))
            return true;
    return lacks_devices(held);
}

/* Returns the number of the pod's place, or that of all places if it has none. */
static size_t find_place(struct defragmenter *defrag, const struct pod_info *info)
{
    size_t count = count_places(defrag);
    for (size_t i = 0; i < count; i++)
        if (pod_for(defrag, i) == info)
            return i;
    for (size_t i = 1; i < count; i++) {
        if (streq(info->pod->workload, place_at(defrag, i)->workload) &&
            may_succeed(defrag, i, info->pod)) {
            set_successor(defrag, i, info->pod->uid);
            return i;
        }
    }
    return count;
}

bool places_hand_over(void *defragmenter, struct pod_info *info)
{
    struct defragmenter *defrag = defragmenter;
    places_update(defrag);
    size_t index = find_place(defrag, info);
    if (index == count_places(defrag) || !pod_awaits_room(info) ||
        !defrag->held[index].placeholder.allocations)
        return false;
    AUTO(device_allocations) devices = {0};
    if (!fits_in_place(defrag, index, info->pod, &devices))
        return is_on_its_way(defrag, index);
    struct node *node = defrag->held[index].placeholder.allocations->node;
    ledger_assume(&defrag->control->ledger, info, node, &devices, now_ms() + ASSUME_MS);
    release(defrag, index);
    return false;
}

bool places_are_valid(struct defragmenter *defrag)
{
    struct ledger *ledger = &defrag->control->ledger;
    AUTO(snapshot) snapshot = snapshot_begin(ledger);
    for (size_t i = 1; i < count_places(defrag); i++) {
        const struct pod_info *leaver = ledger_pod(ledger, place_at(defrag, i)->uid);
        if (leaver && leaver->allocations && !leaver->allocations->is_removed)
            snapshot_remove(&snapshot, leaver->allocations);
    }
    for (size_t i = 0; i < count_places(defrag); i++) {
        const struct place *place = place_at(defrag, i);
        const struct allocation *held = defrag->held[i].placeholder.allocations;
        if (place->state != PLACE_HELD || place->successor)
            continue;
        /* The waiting pod's slice cannot be cut before the others have left. */
        if (!held || !(assumed_is_valid(held, now_ms()) || (!i && lacks_devices(held))))
            return false;
        struct cpu_memory spare = cpu_memory_sum(node_spare(held->node), place->cpu_memory);
        if (!held->node->exists || !cpu_memory_holds(spare, place->cpu_memory))
            return false;
    }
    return true;
}
