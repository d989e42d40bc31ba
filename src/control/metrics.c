/* Control's metrics. Those of cards, bookings and quotas have the names and labels of HAMi's. */
#include "base/metrics.h"

#include <inttypes.h>

#include "control/parts.h"
#include "plan/fit.h"

enum figure {
    MEMORY_LIMIT,
    MEMORY_BOOKED,
    MEMORY_RATIO,
    OVERVIEW,
    CORE_LIMIT,
    CORES_BOOKED,
    SHARERS,
    POD_MEMORY,
    POD_CORES,
    AGENT_UP,
    N_FIGURES
};

static const struct {
    const char *name, *help;
} families[N_FIGURES] = {
    {"hami_gpu_memory_limit_bytes", "Memory that the card offers."},
    {"hami_gpu_memory_allocated_bytes", "Memory that is booked."},
    {"hami_node_gpu_memory_allocated_ratio", "Part of the memory that is booked, from 0 to 1."},
    {"hami_node_gpu_overview", "Memory that is booked, with the card's limits as labels."},
    {"hami_gpu_core_limit_ratio", "Percent of compute that the card offers."},
    {"hami_gpu_core_allocated_ratio", "Percent of compute that is booked."},
    {"hami_gpu_shared_count", "Containers that share the card."},
    {"hami_vgpu_memory_allocated_bytes", "Memory that a container has booked of a card."},
    {"hami_vgpu_core_allocated_ratio", "Percent of compute that a container has booked of a card."},
    {"kerf_node_schedulable", "1 if GPU pods can be bound to the node, 0 while its agent is away."},
};

static void add_card(struct buf *out, enum figure figure, const struct node *node,
                     const struct card *card)
{
    const double booked = (double)(card->used.memory << 20),
                 limit = (double)((int64_t)card->memory << 20);
    const double values[] = {limit,
                             booked,
                             limit > 0 ? booked / limit : 0,
                             booked,
                             card->cores,
                             (double)card->used.cores,
                             (double)card->used.slots};
    AUTO_FREE char *index = xprintf("%d", card->index), *cores = xprintf("%d", card->cores),
                   *memory = xprintf("%d", card->memory);
    metric_sample(out, families[figure].name,
                  LABELS("zone", "vGPU", "node", node->name, "device_uuid", card->uuid,
                         "device_index", index, "device_type", card->type,
                         figure == MEMORY_BOOKED || figure == OVERVIEW ? "device_cores" : NULL,
                         cores, figure == OVERVIEW ? "device_memory_limit" : NULL, memory),
                  values[figure]);
}

static void add_pod(struct buf *out, enum figure figure, const struct pod *pod)
{
    for (size_t i = 0; pod->n_requests && i < pod->grants.count; i++) {
        const struct grant *grant = &pod->grants.items[i];
        AUTO_FREE char *index = xprintf("%d", grant->position);
        metric_sample(out, families[figure].name,
                      LABELS("zone", "vGPU", "namespace", pod->namespace, "node", pod->node, "pod",
                             pod->name, "container_index", index, "device_uuid", grant->uuid),
                      figure == POD_MEMORY ? (double)((int64_t)grant->memory << 20) : grant->cores);
    }
}

/* Each family goes out in PARTS parts, each with the nodes whose names hash to it. */
bool metrics_write_part(void *arg, size_t part, struct buf *out)
{
    enum { PARTS = 32 };
    const struct control *control = arg;
    if (part / PARTS >= N_FIGURES)
        return false;
    enum figure figure = part / PARTS;
    if (part % PARTS == 0)
        metric_family(out, families[figure].name, "gauge", families[figure].help);
    for (const struct node *node = control->ledger.nodes; node; node = node->hh.next) {
        if (node->hh.hashv % PARTS != part % PARTS)
            continue;
        for (size_t c = 0; figure <= SHARERS && c < node->offer.cards.count; c++)
            add_card(out, figure, node, &node->offer.cards.items[c]);
        for (const struct booking *booking = node->bookings;
             booking && (figure == POD_MEMORY || figure == POD_CORES); booking = booking->next)
            add_pod(out, figure, booking->entry->pod);
        if (figure == AGENT_UP && (node->offer.cards.count || node->offer.cutting))
            metric_sample(out, families[figure].name, LABELS("node", node->name),
                          !node_obstacle(node, now_ms()));
    }
    return true;
}

static void add_quotas(const struct control *control, bool limits, struct buf *out)
{
    const char *name = limits ? "hami_resource_quota_limit" : "hami_resource_quota_used";
    metric_family(out, name, "gauge",
                  limits ? "A namespace's quota." : "What a namespace holds of its quota.");
    for (const struct space *space = control->ledger.spaces; space; space = space->hh.next) {
        struct load limit = space_limit(space);
        const int64_t most[] = {limit.memory, limit.cores},
                      used[] = {space->used.memory, space->used.cores};
        const enum resource resources[] = {RESOURCE_MEMORY, RESOURCE_CORES};
        for (size_t i = 0; i < LENGTH(resources); i++) {
            AUTO_FREE char *text = xprintf("%" PRId64, most[i]);
            if (most[i] != UNLIMITED)
                metric_sample(out, name,
                              LABELS("zone", "vGPU", "namespace", space->name, "quota_name",
                                     control->settings.resources[resources[i]],
                                     limits ? NULL : "limit", text),
                              (double)(limits ? most[i] : used[i]));
        }
    }
}

void metrics_write(void *arg, struct buf *out)
{
    const struct control *control = arg;
    uint64_t waiting = 0;
    for (const struct entry *entry = control->ledger.unbound; entry; entry = entry->next)
        waiting += entry->refused;
    const struct {
        const char *name, *help;
        uint64_t value;
    } rows[] = {
        {"kerf_leading", "1 while this replica places pods.",
         sync_is_whole(control) && sync_is_leading(control)},
        {"kerf_ledger_pods", "Pods in the ledger.", HASH_COUNT(control->ledger.entries)},
        {"kerf_waiting_pods", "Pods that found no room at their last try.", waiting},
        {"kerf_placements_total", "Tries that found a node.", control->counts.placed},
        {"kerf_placement_failures_total", "Tries that found none.", control->counts.unplaced},
        {"kerf_binds_total", "Pods bound.", control->counts.bound},
        {"kerf_bind_failures_total", "Binds that failed.", control->counts.unbound},
        {"kerf_evictions_total", "Pods evicted for others of higher priority.",
         control->counts.evicted},
        {"kerf_admissions_total", "Objects that the webhook let in.", control->counts.admitted},
        {"kerf_denials_total", "Objects that the webhook refused.", control->counts.denied},
    };
    for (size_t i = 0; i < LENGTH(rows); i++)
        metric_single(out, rows[i].name, rows[i].help, (double)rows[i].value);
    add_quotas(control, false, out);
    add_quotas(control, true, out);
    for_each_part (control, metrics)
        part->metrics(state, out);
    kube_metrics(&control->kube, out);
}
