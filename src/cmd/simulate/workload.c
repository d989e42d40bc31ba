#include "cmd/simulate/workload.h"

#include <assert.h>
#include <inttypes.h>

#include "vendor/nvidia/public/names.h"

int workload_add_node(struct workload *workload, const char *name, struct node_resources *resources,
                      struct error *err)
{
    struct workload_node *node = APPEND(workload->nodes, workload->n_nodes);
    *node = (struct workload_node){xstrdup(name), *resources};
    *resources = (struct node_resources){0};
    const struct devices *cards = resources_cards(&node->resources);
    workload->n_cards += cards->count;
    for (size_t i = 0; i < cards->count; i++)
        workload->card_memory += cards->items[i].memory;
    if (workload->n_nodes > MAX_WORKLOAD_NODES)
        return error_set(err, "more than %d nodes", MAX_WORKLOAD_NODES);
    return 0;
}

int workload_add_job(struct workload *workload, struct workload_job job, struct error *err)
{
    *APPEND(workload->jobs, workload->n_jobs) = job;
    if (workload->n_jobs > MAX_JOBS)
        return error_set(err, "more than %d pods", MAX_JOBS);
    return 0;
}

void workload_job_done(struct workload_job *job)
{
    pod_free(job->pod);
    json_decref(job->annotations);
}

void workload_done(struct workload *workload)
{
    for (size_t i = 0; i < workload->n_nodes; i++) {
        free(workload->nodes[i].name);
        node_resources_done(&workload->nodes[i].resources);
    }
    for (size_t i = 0; i < workload->n_jobs; i++)
        workload_job_done(&workload->jobs[i]);
    free(workload->nodes);
    free(workload->jobs);
    free(workload->times);
    free(workload->signatures);
    free(workload->units);
    strings_done(&workload->teams);
    json_decref(workload->quotas);
    *workload = (struct workload){0};
}

size_t workload_count_units(const struct workload *workload)
{
    if (workload->units)
        return workload->n_units;
    return workload->n_jobs;
}

uint32_t workload_unit(const struct workload *workload, size_t unit)
{
    assert(unit < workload_count_units(workload));
    if (workload->units)
        return workload->units[unit];
    return (uint32_t)unit;
}

double workload_demand(const struct workload *workload, const struct pod *pod)
{
    double per_mib = (double)workload->n_cards / (double)max64(workload->card_memory, 1);
    double long_running = 0, peak = 0;
    for (size_t i = 0; i < pod->n_requests; i++) {
        const struct request *request = &pod->requests[i];
        double of_one_card = request->percent / 100.0;
        if (request->memory)
            of_one_card = request->memory * per_mib;
        double now = long_running + request->count * of_one_card;
        if (request->kind != CONTAINER_INIT)
            long_running = now;
        if (now > peak)
            peak = now;
    }
    return peak;
}

uint32_t number_of_key(json_t *numbers, const char *key)
{
    if (!json_object_get(numbers, key))
        json_object_set_new_nocheck(numbers, key,
                                    json_integer((json_int_t)json_object_size(numbers)));
    return (uint32_t)json_integer_value(json_object_get(numbers, key));
}

static void add_requests(struct buf *key, const struct workload_job *job, bool with_memory)
{
    const struct request *request = job->pod->requests;
    buf_printf(key, "\n%" PRId64, job->pod->cpu_memory.cpu);
    if (with_memory)
        buf_printf(key, " %" PRId64, job->pod->cpu_memory.memory);
    if (job->pod->n_requests)
        buf_printf(key, " %d %d %d %s", request->count, request->memory, request->percent,
                   text_or(json_text_at(job->annotations, POD_TYPES), ""));
}

uint32_t *workload_signatures(const struct workload *workload, bool with_memory, size_t *ret_count)
{
    assert(!workload->is_dump);
    uint32_t *signatures = xcalloc(workload->n_jobs, sizeof *signatures);
    AUTO_JSON *numbers = json_object();
    for (size_t unit = 0; unit < workload_count_units(workload); unit++) {
        uint32_t first = workload_unit(workload, unit);
        AUTO(buf) key = {0};
        if (workload->quotas)
            buf_printf(&key, "%" PRIu32, workload->jobs[first].team);
        for_each_job_of_unit (job, workload, first)
            add_requests(&key, &workload->jobs[job], with_memory);
        uint32_t signature = number_of_key(numbers, key.data);
        for_each_job_of_unit (job, workload, first)
            signatures[job] = signature;
    }
    *ret_count = json_object_size(numbers);
    return signatures;
}

size_t workload_share_cards(struct workload *workload, int32_t percent)
{
    size_t count = 0;
    for (size_t i = 0; i < workload->n_jobs; i++) {
        const struct pod *pod = workload->jobs[i].pod;
        for (size_t r = 0; r < pod->n_requests; r++) {
            struct request *request = &pod->requests[r];
            if (request->count == 1 && request->percent == 100) {
                request->percent = percent;
                if (request->cores)
                    request->cores = percent;
                count++;
            }
        }
    }
    return count;
}

void type_add_model(struct buf *out, const char *model)
{
    buf_add(out, "[", 1);
    for (; *model; model++) {
        if (*model == ',') /* it would split a list of types */
            buf_add(out, " ", 1);
        else
            buf_add(out, model, 1);
    }
    buf_add(out, "]", 1);
}

void resources_add_cards(struct node_resources *resources, struct device card, int64_t count)
{
    card.cores = 100;
    card.healthy = true;
    for (card.index = 0; card.index < count; card.index++) {
        AUTO_FREE char *uuid = xprintf("%d", card.index);
        card.uuid = uuid;
        devices_add(resources_need_devices(resources, share_kind()), card);
    }
}

void figures_count(struct usage_figures *figures, const struct devices *cards)
{
    int used = 0;
    for (size_t i = 0; i < cards->count; i++) {
        const struct device *card = &cards->items[i];
        if (card->used.slots > 0)
            used++;
        figures->allocated +=
            (double)min64(card->used.memory, card->memory) / (double)max64(card->memory, 1);
    }
    figures->cards_used += used;
    if (used)
        figures->nodes_used++;
}

void workload_note(struct strings *notes, size_t count, const char *what, const char *more)
{
    if (!count)
        return;
    AUTO(buf) text = {0};
    buf_printf(&text, "%s: %zu", what, count);
    if (more)
        buf_printf(&text, "; the first is %s", more);
    text_make_printable(text.data);
    strings_add(notes, text.data);
}
