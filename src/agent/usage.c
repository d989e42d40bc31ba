#include "agent/usage.h"

#include "agent/owner.h"
#include "base/log.h"
#include "model/names.h"
#include "net/loop.h"

enum {
    SAMPLE_MS = 1000,
    IDLE_SAMPLE_MS = 3000, /* with no pod on the node that holds a card */
    LOAD_WINDOW_MS = 2000,
    STALE_MS = 10000,

    /* Less is not published: a display server's few MiB must not turn whole-card pods away. */
    LEAST_OUTSIDE_MIB = 256,
    OUTSIDE_STEP_MIB = 64,
    OUTSIDE_QUIET_MS = 10000, /* between writes to the Node for an amount that merely drifts */
};

struct sample {
    struct agent *agent;
    unsigned index;
    nvmlDevice_t handle;
    int result;
    struct error err;
    struct gpu_activity activity;
    struct owner *owners; /* one for each process */
};

struct card_usage *usage_of_card(const struct agent *agent, const char *uuid)
{
    const struct gpu *gpu = agent->usage ? gpus_find(&agent->gpus, uuid) : NULL;
    struct card_usage *usage = gpu ? &agent->usage->cards[gpu - agent->gpus.items] : NULL;
    return usage && usage->sampled_at && now_ms() - usage->sampled_at < STALE_MS ? usage : NULL;
}

struct tenant *usage_find_tenant(const struct card_usage *usage, const char *uid,
                                 const char *container)
{
    for (size_t i = 0; usage && i < usage->n_tenants; i++)
        if (streq(usage->tenants[i].uid, uid) && streq(usage->tenants[i].container, container))
            return &usage->tenants[i];
    return NULL;
}

const struct request *usage_request(const struct pod *pod, const struct grant *grant)
{
    for (size_t i = 0; i < pod->n_requests; i++)
        if (pod->requests[i].position == grant->position)
            return &pod->requests[i];
    return NULL;
}

/* Of the pod's containers that have booked the card: the one named, else the last. Only a process
 * with none of our mounts names none, such as one that HAMi started before a move to kerf.
 */
static const struct request *find_request(const struct pod *pod, const char *uuid,
                                          const char *container)
{
    const struct request *found = NULL;
    for (size_t i = 0; pod && i < pod->grants.count; i++)
        if (streq(pod->grants.items[i].uuid, uuid) &&
            !(found && streq(found->container, container)))
            found = usage_request(pod, &pod->grants.items[i]);
    return found;
}

static void add_process(const struct agent *agent, const char *uuid,
                        const struct gpu_process *process, const struct owner *owner,
                        struct card_usage *usage)
{
    const struct pod *pod = residents_find(agent, owner->pod);
    pod = pod ? pod : residents_find(agent, owner->granted_pod);
    const struct request *request = find_request(pod, uuid, owner->container);
    if (!request) {
        usage->outside_bytes += process->bytes;
        usage->outside_load += process->load;
        return;
    }
    struct tenant *tenant = usage_find_tenant(usage, pod->uid, request->container);
    if (!tenant) {
        tenant = APPEND(usage->tenants, usage->n_tenants);
        *tenant = (struct tenant){.uid = xstrdup(pod->uid),
                                  .container = xstrdup(request->container),
                                  .priority = request->priority};
    }
    tenant->bytes += process->bytes;
    tenant->load += process->load;
}

/* Moves what a tenant remembers from the last sample to the new one. */
static void inherit(struct card_usage *usage, struct card_usage *old)
{
    for (struct tenant *tenant = usage->tenants;
         tenant && tenant < usage->tenants + usage->n_tenants; tenant++) {
        const struct tenant *before = usage_find_tenant(old, tenant->uid, tenant->container);
        if (before) {
            tenant->active_at = before->active_at;
            tenant->told = before->told;
            tenant->told_at = before->told_at;
        }
        if (tenant->load)
            tenant->active_at = usage->sampled_at;
    }
    usage->outside_published_at = old->outside_published_at;
    for (size_t i = 0; i < old->n_tenants; i++) {
        free(old->tenants[i].uid);
        free(old->tenants[i].container);
    }
    free(old->tenants);
}

static void publish_outside(struct agent *agent, const char *uuid, struct card_usage *usage,
                            uint64_t bytes)
{
    int64_t memory = (int64_t)(bytes >> 20), published = json_int_at(agent->outside, uuid);
    memory = memory < LEAST_OUTSIDE_MIB
                 ? 0
                 : (memory + OUTSIDE_STEP_MIB - 1) / OUTSIDE_STEP_MIB * OUTSIDE_STEP_MIB;
    if (memory == published ||
        (memory && published && now_ms() - usage->outside_published_at < OUTSIDE_QUIET_MS))
        return;
    log_info("processes that kerf did not place hold %lld MiB of %s", (long long)memory, uuid);
    usage->outside_published_at = now_ms();
    agent_set_outside(agent, uuid, memory);
}

static void apply_sample(const struct sample *sample)
{
    struct agent *agent = sample->agent;
    const char *uuid = agent->gpus.items[sample->index].facts.uuid;
    const struct gpu_activity *activity = &sample->activity;
    struct card_usage *usage = &agent->usage->cards[sample->index], old = *usage;
    *usage = (struct card_usage){.sampled_at = now_ms(),
                                 .bytes = activity->bytes,
                                 .load = activity->load,
                                 .knows_loads = activity->knows_loads};
    for (size_t i = 0; i < activity->n_processes; i++)
        add_process(agent, uuid, &activity->processes[i], &sample->owners[i], usage);
    inherit(usage, &old);

    /* A process that has just ended, or whose pod the watch has yet to show, has no owner either.
     * So an amount counts only once two samples have shown it.
     */
    if (old.sampled_at)
        publish_outside(agent, uuid, usage,
                        old.outside_bytes < usage->outside_bytes ? old.outside_bytes
                                                                 : usage->outside_bytes);
    contention_tell(agent);
}

static void take_sample(void *arg)
{
    struct sample *sample = arg;
    struct gpu_activity *activity = &sample->activity;
    sample->result = nvml_sample(sample->handle, LOAD_WINDOW_MS, activity, &sample->err);
    sample->owners = xcalloc(activity->n_processes + 1, sizeof *sample->owners);
    for (size_t i = 0; i < activity->n_processes; i++)
        sample->owners[i] =
            owner_read(sample->agent->options.host_root, activity->processes[i].pid);
}

static void sample_taken(void *arg)
{
    struct sample *sample = arg;
    sample->agent->usage->cards[sample->index].sampling = false;
    if (sample->result < 0) /* the health check says what is wrong with the card */
        log_debug("card %u: %s", sample->index, sample->err.text);
    else
        apply_sample(sample);
    free(sample->activity.processes);
    free(sample->owners);
    free(sample);
}

static void tick(void *arg)
{
    struct agent *agent = arg;
    bool synced = watch_is_synced(agent->pod_watch);
    for (size_t i = 0; synced && i < agent->cards.count; i++) {
        unsigned index = (unsigned)agent->cards.items[i].index;
        if (agent->usage->cards[index].sampling)
            continue;
        agent->usage->cards[index].sampling = true;
        struct sample *sample = NEW(sample);
        *sample = (struct sample){
            .agent = agent, .index = index, .handle = agent->gpus.items[index].facts.handle};
        loop_offload(take_sample, sample_taken, NULL, 0, sample);
    }
    timer_set(agent->usage->tick, synced && !agent->residents ? IDLE_SAMPLE_MS : SAMPLE_MS);
}

/* What the last agent published stands until there are samples. */
static void keep_outside(struct agent *agent)
{
    const char *text = json_text_at(agent->node.object, "metadata", "annotations", NODE_OUTSIDE);
    struct error ignored;
    AUTO_JSON *by_uuid = text ? json_read(text, strlen(text), NULL, &ignored) : NULL;
    for (unsigned i = 0; i < agent->gpus.count; i++) {
        const char *uuid = agent->gpus.items[i].facts.uuid;
        if (json_int_at(by_uuid, uuid) > 0)
            json_object_set(agent->outside, uuid, json_at(by_uuid, uuid));
    }
}

void usage_start(struct agent *agent)
{
    keep_outside(agent);
    agent->usage = NEW(usage_watch);
    agent->usage->tick = timer_new(tick, agent);
    timer_set(agent->usage->tick, SAMPLE_MS);
}
