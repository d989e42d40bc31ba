#include "features/partition/controller/mig_mode.h"

#include "features/partition/controller/repartitioner.h"
#include "features/partition/plan/smallest_profile.h"
#include "sched/eligible.h"
#include "vendor/nvidia/public/amounts.h"
#include "vendor/nvidia/public/names.h"

static const char *find_profile(const struct repartitioner *repartitioner, const json_t *spec,
                                const struct request *request,
                                const struct constraints *constraints)
{
    AUTO_FREE const struct node **nodes = NULL;
    size_t n_nodes = 0;
    for (const struct partitioned_node *each = repartitioner->nodes; each; each = each->hh.next)
        if (pod_selects_node(spec, each->name, each->labels))
            *APPEND(nodes, n_nodes) = ledger_node(&repartitioner->control->ledger, each->name);
    const json_t *allowlist = nvidia_settings(&repartitioner->control->settings)->mig_allowlist;
    return partition_profile_for(nodes, n_nodes, request, constraints, allowlist);
}

/* `resources` is a container's limits or its requests, and may be NULL. */
static void replace_share(json_t *resources, const char *profile, int count,
                          const struct settings *settings)
{
    for (int i = 0; i < N_RESOURCES; i++)
        json_object_del(resources, nvidia_settings(settings)->resources[i]);
    AUTO_FREE char *resource = xprintf(MIG_PREFIX "%s", profile);
    json_object_set_new(resources, resource, json_sprintf("%d", count));
}

static int translate_container(const struct repartitioner *repartitioner,
                               const struct container_walk *walk,
                               const struct constraints *constraints, struct error *err)
{
    const struct settings *settings = &repartitioner->control->settings;
    struct container_amounts amounts;
    struct request request;
    if (container_amounts_read(walk->container, settings, &amounts, err) < 0)
        return -1;
    container_amounts_complete(&amounts, settings);
    request_set_amounts(&request, &amounts, settings);
    if (!request.count)
        return 0;
    const char *profile = find_profile(repartitioner, walk->spec, &request, constraints);
    if (!profile)
        return error_set(err,
                         "container %.63s: " POD_MODE
                         " is mig, and no card on its nodes that is or can be in MIG mode has an "
                         "allowed profile with %d%s of memory and %d%% of compute",
                         walk->name, request.memory ? request.memory : request.percent,
                         request.memory ? " MiB" : "%", request.cores);
    json_t *resources = json_at(walk->container, "resources");
    replace_share(json_at(resources, "limits"), profile, request.count, settings);
    replace_share(json_at(resources, "requests"), profile, request.count, settings);
    return 0;
}

int mig_mode_mutate(void *state, struct admission_request *admission, struct error *err)
{
    const struct repartitioner *repartitioner = state;
    const json_t *annotations = json_at(admission->object, "metadata", "annotations");
    if (!streq(admission->kind, "Pod") || admission->old ||
        !streq(json_text_at(annotations, POD_MODE), "mig"))
        return 0;
    AUTO(constraints) constraints = {0};
    if (constraints_read(&constraints, annotations, &repartitioner->control->settings, err) < 0)
        return -1;
    for (struct container_walk walk = {.spec = json_at(admission->object, "spec")};
         container_next(&walk);)
        if (translate_container(repartitioner, &walk, &constraints, err) < 0)
            return -1;
    return 0;
}
