#include "cmd/simulate/pods.h"

#include <assert.h>

#include "core/hooks.h"
#include "core/pod_group.h"

#define GANG_PREFIX "gang.scheduling.koordinator.sh/"

static const struct state_type origin_type = {.size = sizeof(struct pod_origin)};

/* What the modules read of a Pod. Each copy of a gang is a gang of its own. */
static json_t *object_of(const struct pod *pod, const struct workload_job *job,
                         struct pod_origin origin, const struct settings *settings)
{
    json_t *annotations = json_object();
    if (origin.n_members) {
        json_object_set_new(annotations, GANG_PREFIX "name",
                            json_sprintf("%u.%u", job->first_member, origin.copy));
        json_object_set_new(annotations, GANG_PREFIX "min-available",
                            json_sprintf("%u", origin.n_members));
    }
    return json_pack("{s{ss ss so} s{ss}}", "metadata", "name", pod->name, "namespace",
                     pod->namespace, "annotations", annotations, "spec", "schedulerName",
                     settings->scheduler_name);
}

static void add_membership(struct pod *pod, const struct workload *workload,
                           struct pod_origin origin, const struct settings *settings)
{
    const struct workload_job *job = &workload->jobs[origin.job];
    pod->name = xstrdup(pod->uid);
    pod->may_preempt = true;
    if (pod->n_requests)
        pod->device_ids = pod->requests->count;
    if (workload->teams.count)
        set_string(&pod->namespace, workload->teams.items[job->team]);
    *(struct pod_origin *)states_need(&pod->states, &origin_type) = origin;
    AUTO_JSON *object = object_of(pod, job, origin, settings);
    for_each_ledger_hook (read_pod)
        hooks->read_pod(pod, object, settings);
}

static struct pod *new_pod(const struct workload *workload, struct pod_origin origin,
                           const struct settings *settings)
{
    const struct pod *source = workload->jobs[origin.job].pod;
    struct pod *pod = NEW(pod);
    *pod = (struct pod){.uid = xprintf("%u", origin.number),
                        .namespace = xstrdup("simulated"),
                        .kind = source->kind,
                        .cpu_memory = source->cpu_memory,
                        .since = origin.since,
                        .is_ours = true};
    for (size_t i = 0; i < source->n_requests; i++) {
        struct request *request = APPEND(pod->requests, pod->n_requests);
        *request = source->requests[i];
        request->container = NULL;
    }
    if (workload_has_team_rules(workload))
        add_membership(pod, workload, origin, settings);
    return pod;
}

struct pod *simulated_pod_new(const struct workload *workload, struct pod_origin origin,
                              const struct settings *settings)
{
    struct pod *pod = new_pod(workload, origin, settings);
    struct error err;
    pod->constraints = NEW(constraints);
    if (constraints_read(pod->constraints, workload->jobs[origin.job].annotations, settings, &err) <
        0)
        pod->fault = xstrdup(err.text);
    return pod;
}

struct pod *simulated_pod_bound(const struct workload *workload, const struct pod_info *info,
                                const struct settings *settings)
{
    const struct device_allocations *devices = &info->allocations->assumed;
    struct pod *pod = new_pod(workload, simulated_pod_origin(info), settings);
    pod->node = xstrdup(info->allocations->node->name);
    pod->labels = xstrdup("");
    pod->admitted = pod->started = pod->ready = true;
    device_allocations_add_all(&pod->allocated, devices);
    return pod;
}

struct pod_origin simulated_pod_origin(const struct pod_info *info)
{
    const struct pod_origin *origin = states_find(&info->pod->states, &origin_type);
    assert(origin);
    return *origin;
}

size_t simulated_pod_number(const struct pod_info *info)
{
    return strtoul(info->pod->uid, NULL, 10);
}

bool simulated_pod_lacks_members(const struct pod_info *info)
{
    return info->group && info->group->n_members < simulated_pod_origin(info).n_members;
}
