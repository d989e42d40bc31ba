/* Memory and load, by card and by container, under the names of HAMi's monitor. */
#include <math.h>

#include "agent/store.h"
#include "agent/usage.h"
#include "agent/usage_file.h"
#include "base/file.h"
#include "base/metrics.h"

struct family {
    const char *name, *help;
};

static const struct family card_families[] = {
    {"hami_host_gpu_memory_used_bytes", "Memory in use on the card."},
    {"hami_host_gpu_utilization_ratio", "Percent of the time in which the card was busy."},
    {"kerf_card_outside_memory_bytes", "Memory held by processes that kerf did not place."},
};

static const struct family container_families[] = {
    {"hami_vgpu_memory_limit_bytes", "The container's limit."},
    {"hami_vgpu_memory_used_bytes", "Memory that counts against the limit."},
    {"hami_container_device_memory_bytes", "Memory that the driver shows for the container."},
    {"hami_vgpu_memory_buffer_bytes", "Memory that the container has allocated."},
    {"hami_vgpu_memory_context_bytes", "Memory taken by each process's first context."},
    {"hami_vgpu_memory_module_bytes", "Memory taken by code and all else."},
    {"hami_container_device_utilization_ratio", "Percent of the card's time that it had."},
    {"hami_container_last_kernel_elapsed_seconds", "Time since it was last seen with a load."},
};

/* Samples, kept apart by family since those of one must come in a row. NAN is no sample. */
static void add_row(struct buf *samples, const struct family *families, size_t count,
                    const char *const *labels, const double *values)
{
    for (size_t i = 0; i < count; i++)
        if (!isnan(values[i]))
            metric_sample(&samples[i], families[i].name, labels, values[i]);
}

static void flush(struct buf *samples, const struct family *families, size_t count, struct buf *out)
{
    for (size_t i = 0; i < count; i++) {
        metric_family(out, families[i].name, "gauge", families[i].help);
        buf_add(out, buf_text(&samples[i]), samples[i].length);
        buf_done(&samples[i]);
    }
}

static void add_card(const struct agent *agent, const struct card *card, struct buf *samples)
{
    const struct card_usage *usage = usage_of_card(agent, card->uuid);
    if (!usage)
        return;
    AUTO_FREE char *index = xprintf("%d", card->index);
    const double values[LENGTH(card_families)] = {(double)usage->bytes, usage->load,
                                                  (double)usage->outside_bytes};
    add_row(samples, card_families, LENGTH(values),
            LABELS("zone", "vGPU", "node", agent->options.node, "device_uuid", card->uuid,
                   "device_index", index, "device_type", card->type),
            values);
}

/* `number` is the card's place among the container's. */
static void add_grant(const struct agent *agent, const struct pod *pod, const struct grant *grant,
                      unsigned number, struct buf *samples)
{
    static const struct tenant absent = {0};
    const struct request *request = usage_request(pod, grant);
    if (!request || (request->kind == CONTAINER_INIT && pod->started))
        return;
    const struct card_usage *usage = usage_of_card(agent, grant->uuid);
    const struct tenant *tenant = usage_find_tenant(usage, pod->uid, request->container);
    tenant = tenant ? tenant : &absent;

    AUTO_FREE char *folder =
        store_container_folder(agent->options.state_dir, pod->uid, request->container);
    AUTO_FREE char *path = path_join(folder, "usage"), *index = xprintf("%u", number);
    uint64_t limit = (uint64_t)grant->memory << 20;
    struct charges charges = usage_file_read(path, number, limit);
    /* The driver leaves out managed memory; the file can leave out anything. */
    uint64_t charged = charges.buffers + charges.contexts + charges.modules;
    const double values[LENGTH(container_families)] = {
        (double)limit,
        (double)(charged > tenant->bytes ? charged : tenant->bytes),
        usage ? (double)tenant->bytes : NAN,
        (double)charges.buffers,
        (double)charges.contexts,
        (double)charges.modules,
        usage && usage->knows_loads ? (double)min64(tenant->load, 100) : NAN,
        tenant->active_at ? (double)(now_ms() - tenant->active_at) / 1000 : NAN,
    };
    add_row(samples, container_families, LENGTH(values),
            LABELS("zone", "vGPU", "namespace", pod->namespace, "pod", pod->name, "container",
                   request->container, "vdevice_index", index, "device_uuid", grant->uuid),
            values);
}

void usage_metrics(const struct agent *agent, struct buf *out)
{
    struct buf cards[LENGTH(card_families)] = {0}, containers[LENGTH(container_families)] = {0};
    for (size_t i = 0; i < agent->cards.count; i++)
        add_card(agent, &agent->cards.items[i], cards);
    for (const struct resident *resident = agent->residents; resident;
         resident = resident->hh.next) {
        const struct grants *grants = &resident->pod->grants;
        for (unsigned i = 0, number = 0; i < grants->count; i++) {
            number = i > 0 && grants->items[i].position == grants->items[i - 1].position
                         ? number + 1
                         : 0;
            add_grant(agent, resident->pod, &grants->items[i], number, containers);
        }
    }
    flush(cards, card_families, LENGTH(cards), out);
    flush(containers, container_families, LENGTH(containers), out);
}
