#include "clock.h"
#include "episode.h"
#include "models/workload.h"

#define DRA_URL "/apis/resource.k8s.io/v1"

enum { PROBE_PRIORITY = 1000 };

const char *const teams[N_TEAMS] = {"red", "green", "blue"};

static const struct {
    const char *api_version, *kind, *plural;
} owners[] = {
    [REPLICA_SET] = {"apps/v1", "ReplicaSet", "replicasets"},
    [STATEFUL_SET] = {"apps/v1", "StatefulSet", "statefulsets"},
    [JOB] = {"batch/v1", "Job", "jobs"},
    [GANG] = {"batch/v1", "Job", "jobs"},
};

static json_t *quantity(int64_t number)
{
    return json_sprintf("%d", (int)number);
}

/* Takes `spec`. */
static json_t *object_of(const char *name, json_t *spec)
{
    return json_pack("{s{ss} so}", "metadata", "name", name, "spec", spec);
}

/* The last team has no budget, so all that it books is borrowed. */
static void apply_team(const char *team, int64_t memory)
{
    api_write("POST", object_of(team, json_object()), "/api/v1/namespaces");
    if (episode.has[WITH_QUOTAS] && chance(60)) {
        json_t *hard = quantity(memory * between(30, 60) / 100);
        api_write("POST",
                  object_of("gpu", json_pack("{s{so}}", "hard", "limits.nvidia.com/gpumem", hard)),
                  "/api/v1/namespaces/%s/resourcequotas", team);
    }
    if (!episode.has[WITH_BUDGETS] || team == teams[N_TEAMS - 1])
        return;
    json_t *spec =
        json_pack("{s{so}}", "min", "nvidia.com/gpumem", quantity(memory * between(15, 40) / 100));
    if (chance(50))
        json_object_set_new(
            spec, "max",
            json_pack("{so}", "nvidia.com/gpumem", quantity(memory * between(40, 70) / 100)));
    api_write("POST", object_of("budget", spec),
              "/apis/nos.nebuly.com/v1alpha1/namespaces/%s/elasticquotas", team);
}

void manifests_apply_cluster(void)
{
    int64_t memory = 0;
    for (size_t i = 0; i < n_model_cards; i++)
        memory += model_cards[i].memory;
    for (size_t i = 0; i < N_TEAMS; i++)
        apply_team(teams[i], memory);
    const char *selector = "device.driver == 'gpu.nvidia.com' && "
                           "device.attributes['gpu.nvidia.com'].type == 'gpu'";
    api_write("POST",
              object_of("gpu.nvidia.com",
                        json_pack("{s[{s{ss}}]}", "selectors", "cel", "expression", selector)),
              DRA_URL "/deviceclasses");
}

struct demand {
    int cards, memory, cores, cpu;
};

static json_t *template_for(struct demand demand, int priority)
{
    json_t *limits = json_pack("{so so}", "nvidia.com/gpu", quantity(demand.cards),
                               "nvidia.com/gpucores", quantity(demand.cores));
    if (demand.memory)
        json_object_set_new(limits, "nvidia.com/gpumem", quantity(demand.memory));
    json_t *container =
        json_pack("{ss ss s{so s{so}}}", "name", "main", "image", "none", "resources", "limits",
                  limits, "requests", "cpu", quantity(demand.cpu));
    return json_pack("{s{s{} s{}} s{s[o] si ss}}", "metadata", "labels", "annotations", "spec",
                     "containers", container, "priority", priority, "schedulerName",
                     "default-scheduler");
}

static void set(json_t *template, const char *section, const char *key, json_t *value)
{
    json_t *parent = streq(section, "spec") ? template : json_at(template, "metadata");
    json_object_set_new(json_at(parent, section), key, value);
}

json_t *manifests_probe(const char *uuid, int memory, int cores)
{
    json_t *template = template_for((struct demand){1, memory, cores, 0}, PROBE_PRIORITY);
    set(template, "annotations", "nvidia.com/use-gpuuuid", json_string(uuid));
    return template;
}

static struct demand some_demand(void)
{
    static const int memories[] = {2000, 4000, 6000, 8000, 10000, 15000, 24000};
    static const int cores[] = {0, 0, 10, 25, 40, 60}, cpus[] = {0, 1, 1, 2, 6};
    struct demand demand = {.cards = chance(80) ? 1 : 2};
    demand.memory = ONE_OF(memories);
    demand.cores = ONE_OF(cores);
    demand.cpu = ONE_OF(cpus);
    if (chance(15))
        return (struct demand){demand.cards, 0, 100, demand.cpu};
    if (episode.has[WITH_LOANS] && chance(15)) /* an owner, who has memory but no cores to spare */
        return (struct demand){1, 4000, 90, demand.cpu};
    return demand;
}

/* The API server has the gate DRAConsumableCapacity, and so keeps `capacity`. */
static void use_claim(const struct workload *workload, struct demand demand)
{
    json_t *amounts = json_pack("{so so}", "memory", json_sprintf("%dMi", demand.memory), "cores",
                                quantity(demand.cores));
    json_t *spec = json_pack("{s{s[{ss s{ss ss si s{so}}}]}}", "devices", "requests", "name", "gpu",
                             "exactly", "deviceClassName", "gpu.nvidia.com", "allocationMode",
                             "ExactCount", "count", demand.cards, "capacity", "requests", amounts);
    bool is_shared = workload->kind != GANG && chance(30);
    if (is_shared)
        api_write("POST", object_of(workload->name, spec), CLAIM_URL, workload->namespace);
    else
        api_write("POST", object_of(workload->name, json_pack("{so}", "spec", spec)),
                  DRA_URL "/namespaces/%s/resourceclaimtemplates", workload->namespace);
    set(workload->template, "spec", "resourceClaims",
        json_pack("[{ss ss}]", "name", "gpu",
                  is_shared ? "resourceClaimName" : "resourceClaimTemplateName", workload->name));
    json_t *containers = json_at(workload->template, "spec", "containers");
    json_t *resources = json_at(json_array_get(containers, 0), "resources");
    json_object_del(resources, "limits");
    json_object_set_new(resources, "claims", json_pack("[{ss}]", "name", "gpu"));
}

static void use_partition(json_t *template)
{
    static const int profiles[] = {0, 0, 0, 1, 1, 2, 2, 3};
    AUTO_FREE char *resource =
        xprintf("nvidia.com/mig-%s", partition_profiles[ONE_OF(profiles)].name);
    json_t *container = json_array_get(json_at(template, "spec", "containers"), 0);
    json_object_set_new(json_at(container, "resources"), "limits",
                        json_pack("{ss}", resource, "1"));
    json_object_del(json_at(template, "metadata", "labels"), BORROWER_LABEL);
}

static void form_gang(struct workload *workload)
{
    workload->minimum = (int)between(2, MOST_REPLICAS - 1);
    workload->n_replicas = workload->minimum + chance(25);
    if (chance(50)) {
        set(workload->template, "annotations", GANG_PREFIX "name", json_string(workload->name));
        set(workload->template, "annotations", GANG_PREFIX "min-available",
            quantity(workload->minimum));
        return;
    }
    set(workload->template, "labels", POD_GROUP_LABEL, json_string(workload->name));
    api_write("POST", object_of(workload->name, json_pack("{si}", "minMember", workload->minimum)),
              "/apis/scheduling.x-k8s.io/v1alpha1/namespaces/%s/podgroups", workload->namespace);
}

static void add_disruption_budget(const struct workload *workload)
{
    set(workload->template, "labels", "guarded", json_string(workload->name));
    api_write(
        "POST",
        object_of(workload->name, json_pack("{si s{s{ss}}}", "maxUnavailable", chance(70),
                                            "selector", "matchLabels", "guarded", workload->name)),
        "/apis/policy/v1/namespaces/%s/poddisruptionbudgets", workload->namespace);
}

static void apply_owner(const struct workload *workload)
{
    const char *version = owners[workload->kind].api_version;
    AUTO_FREE char *url = xprintf("/apis/%s/namespaces/%s/%s", version, workload->namespace,
                                  owners[workload->kind].plural);
    AUTO_JSON *owner = object_of(workload->name,
                                 json_pack("{so}", "template", json_deep_copy(workload->template)));
    AUTO(api_reply) made = api_call("POST", url, NULL, owner);
    json_object_set_new(json_at(workload->template, "metadata"), "ownerReferences",
                        json_pack("[{ss ss ss sO sb}]", "apiVersion", version, "kind",
                                  owners[workload->kind].kind, "name", workload->name, "uid",
                                  json_at(made.body, "metadata", "uid"), "controller", true));
}

static void add_placement(json_t *template)
{
    if (chance(15))
        set(template, "spec", "nodeSelector",
            json_pack("{ss}", "kubernetes.io/hostname", ONE_OF(model_nodes).name));
    else if (chance(15))
        set(template, "spec", "topologySpreadConstraints",
            json_pack("[{si ss ss}]", "maxSkew", 1, "topologyKey", "kubernetes.io/hostname",
                      "whenUnsatisfiable", "ScheduleAnyway"));
}

void manifests_apply_workload(struct workload *workload)
{
    static const enum workload_kind kinds[] = {REPLICA_SET, REPLICA_SET, STATEFUL_SET, JOB, JOB};
    static const int priorities[] = {0, 0, 10, 100};
    workload->kind = episode.has[WITH_GANGS] && chance(20) ? GANG : ONE_OF(kinds);
    workload->namespace = ONE_OF(teams);
    workload->n_replicas = (int)between(1, 3);
    struct demand demand = some_demand();
    if (workload->kind == GANG) /* so that checks/room.c can count how many fit */
        demand.cards = 1;
    json_t *template = workload->template =
        template_for(demand, episode.has[WITH_PRIORITIES] ? ONE_OF(priorities) : 0);
    add_placement(template);
    if (episode.has[WITH_PRIORITIES] && chance(10))
        set(template, "spec", "preemptionPolicy", json_string("Never"));
    if (episode.has[WITH_LOANS] && demand.cores && chance(40))
        set(template, "labels", BORROWER_LABEL, json_string("BE"));
    if (episode.has[WITH_MOVES] && workload->kind <= STATEFUL_SET && chance(70))
        set(template, "annotations", "kerf.io/movable", json_string("true"));
    if (workload->kind == GANG)
        form_gang(workload);
    else if (episode.has[WITH_DISRUPTION_BUDGETS] && chance(25))
        add_disruption_budget(workload);
    if (episode.has[WITH_PARTITIONS] && chance(25))
        use_partition(template);
    else if (episode.has[WITH_CLAIMS] && demand.memory && chance(30))
        use_claim(workload, demand);
    apply_owner(workload);
}

void manifests_delete_workload(const struct workload *workload)
{
    static const char *const collections[] = {"/apis/policy/v1",
                                              "poddisruptionbudgets",
                                              DRA_URL,
                                              "resourceclaims",
                                              DRA_URL,
                                              "resourceclaimtemplates",
                                              "/apis/scheduling.x-k8s.io/v1alpha1",
                                              "podgroups"};
    for (size_t i = 0; i < LENGTH(collections); i += 2)
        api_write("DELETE", NULL, "%s/namespaces/%s/%s/%s", collections[i], workload->namespace,
                  collections[i + 1], workload->name);
    api_write("DELETE", NULL, "/apis/%s/namespaces/%s/%s/%s", owners[workload->kind].api_version,
              workload->namespace, owners[workload->kind].plural, workload->name);
}
