#include "agent/usage.h"

#include "agent/owner.h"
#include "base/log.h"
#include "model/names.h"
#include "net/loop.h"

enum {
    SAMPLE_MS = 1000,
    IDLE_SAMPLE_MS = 3000, /* with no pod on the node that holds a card */
    LENT_SAMPLE_MS = 200,  /* for a card with a loan, which must give way within a second */
    LOAD_WINDOW_MS = 2000,
    STALE_MS = 10000,

    /* Less is not published: a display server's few MiB must not turn whole-card pods away. */
    LEAST_OUTSIDE_MIB = 256,
    OUTSIDE_STEP_MIB = 64,
    OUTSIDE_QUIET_MS = 10000, /* between writes to the Node for an amount that merely drifts */
};

struct sample {
    struct agent *agent;
    unsigned index, era;
    nvmlDevice_t handle;
    int result;
    struct error err;
    struct gpu_activity activity;
    struct sampled_process {
        struct owner owner;
        uint64_t launches;
    } * processes; /* in the order of the activity's */
};

struct card_usage *usage_of_card(const struct agent *agent, const char *uuid)
{
    const struct gpu *gpu = agent->usage ? gpus_find(&agent->gpus, uuid) : NULL;
    struct card_usage *usage = gpu ? &agent->usage->cards[gpu - agent->gpus.items] : NULL;
    return usage && agent->usage->era == agent->gpus.era && usage->sampled_at &&
                   now_ms() - usage->sampled_at < STALE_MS
               ? usage
               : NULL;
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
                        const struct gpu_process *process, const struct sampled_process *sampled,
                        struct card_usage *usage)
{
    const struct owner *owner = &sampled->owner;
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
                                  .priority = request->priority,
                                  .loan = pod->loan,
                                  .on_one_card = request->count == 1};
    }
    tenant->launches = tenant->launches ? tenant->launches : sampled->launches;
    tenant->bytes += process->bytes;
    tenant->load += process->load;
}

/* Processes that kerf did not place count as owners. */
static struct card_signs read_signs(const struct card_usage *usage, const struct card_usage *old)
{
    struct card_signs signs = {.owner_ran = usage->outside_load > 0,
                               .owner_hidden = !usage->knows_loads &&
                                               usage->outside_bytes >> 20 >= LEAST_OUTSIDE_MIB,
                               .knows_loads = usage->knows_loads,
                               .card_load = usage->load};
    for (size_t i = 0; i < usage->n_tenants; i++) {
        const struct tenant *tenant = &usage->tenants[i];
        const struct tenant *before = usage_find_tenant(old, tenant->uid, tenant->container);
        signs.has_loans |= tenant->loan;
        if (tenant->loan)
            continue;
        /* The count is quicker than the driver, but does not say which card a launch went to. */
        bool counts = tenant->on_one_card || !usage->knows_loads;
        signs.owner_ran |=
            tenant->load || (counts && before && before->launches != tenant->launches);
        signs.owner_hidden |= !usage->knows_loads && !tenant->launches;
    }
    return signs;
}

static void forget_tenants(struct card_usage *usage)
{
    for (size_t i = 0; i < usage->n_tenants; i++) {
        free(usage->tenants[i].uid);
        free(usage->tenants[i].container);
    }
    free(usage->tenants);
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
    usage->asked_at = old->asked_at;
    usage->lull = old->lull;
    lull_observe(&usage->lull, read_signs(usage, old), usage->sampled_at);
    forget_tenants(old);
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
        add_process(agent, uuid, &activity->processes[i], &sample->processes[i], usage);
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
    const struct agent_options *options = &sample->agent->options;
    sample->processes = xcalloc(activity->n_processes + 1, sizeof *sample->processes);
    for (size_t i = 0; i < activity->n_processes; i++) {
        struct sampled_process *process = &sample->processes[i];
        process->owner = owner_read(options->host_root, activity->processes[i].pid);
        process->launches = owner_launches(&process->owner, options->state_dir);
    }
}

static void sample_taken(void *arg)
{
    struct sample *sample = arg;
    const struct agent *agent = sample->agent;
    if (sample->era == agent->usage->era)
        agent->usage->cards[sample->index].sampling = false;
    if (sample->result < 0) /* the health check says what is wrong with the card */
        log_debug("card %u: %s", sample->index, sample->err.text);
    else if (sample->era == agent->gpus.era && !agent->gpus.change)
        apply_sample(sample);
    free(sample->activity.processes);
    free(sample->processes);
    free(sample);
}

/* Cards that come and go shift the indexes. */
static void follow_era(struct agent *agent)
{
    struct usage_watch *usage = agent->usage;
    for (size_t i = 0; usage->era != agent->gpus.era && i < MAX_CARDS; i++) {
        forget_tenants(&usage->cards[i]);
        usage->cards[i] = (struct card_usage){0};
    }
    usage->era = agent->gpus.era;
}

static int64_t period_of(const struct agent *agent, const char *uuid)
{
    int64_t period = IDLE_SAMPLE_MS;
    for (const struct resident *resident = agent->residents; resident;
         resident = resident->hh.next) {
        const struct pod *pod = resident->pod;
        if (pod->loan && grants_load(&pod->grants, uuid, false).slots)
            return LENT_SAMPLE_MS;
        period = pod->grants.count ? SAMPLE_MS : period;
    }
    return period;
}

static void tick(void *arg)
{
    struct agent *agent = arg;
    bool may_ask = watch_is_synced(agent->pod_watch) && !agent->gpus.change;
    int64_t now = now_ms(), next = SAMPLE_MS;
    follow_era(agent);
    for (size_t i = 0; i < agent->cards.count; i++) {
        const struct gpu *gpu = gpus_find(&agent->gpus, agent->cards.items[i].uuid);
        unsigned index = gpu ? (unsigned)(gpu - agent->gpus.items) : 0;
        struct card_usage *usage = &agent->usage->cards[index];
        int64_t period = period_of(agent, agent->cards.items[i].uuid);
        next = min64(next, period);
        if (!may_ask || !gpu || usage->sampling ||
            now - usage->asked_at < period - LENT_SAMPLE_MS / 2)
            continue;
        usage->sampling = true;
        usage->asked_at = now;
        struct sample *sample = NEW(sample);
        *sample = (struct sample){
            .agent = agent, .index = index, .era = agent->gpus.era, .handle = gpu->facts.handle};
        loop_offload(take_sample, sample_taken, NULL, 0, sample);
    }
    timer_set(agent->usage->tick, next);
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
