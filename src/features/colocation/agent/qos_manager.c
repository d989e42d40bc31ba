#include "features/colocation/agent/qos_manager.h"

#include <assert.h>

#include "core/request.h"
#include "features/colocation/plan/normalization.h"
#include "kube/condition.h"

/* A pod's CPU time is a counter, so its mean is exact however seldom it is read. */
enum { SAMPLE_MS = 10000, SEARCH_MS = 10000, POD_HISTORY_MS = 3600000, JITTER_MS = 100 };

/* Returns the ID in "containerd://ID", or NULL until the container has started. */
static const char *container_id(const json_t *object, const struct container_walk *walk)
{
    const char *list = walk->kind == CONTAINER_APP ? "containerStatuses" : "initContainerStatuses";
    for_each_json (status, json_at(object, "status", list)) {
        const char *id = json_text_at(status, "containerID");
        if (id)
            id = strrchr(id, '/');
        if (id && text_is_name(id + 1) && streq(json_text_at(status, "name"), walk->name))
            return id + 1;
    }
    return NULL;
}

static void read_limits(struct qos_pod *pod, const json_t *object)
{
    const json_t *spec = json_at(object, "spec");
    pod->has_pod_limits = cgroup_limits_of_pod(spec, &pod->limits);
    if (pod->has_pod_limits)
        cgroup_limits_lower(&pod->limits, json_at(object, "metadata", "annotations"));
    pod->stated_quota = pod->limits.quota;
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);) {
        struct cgroup_limits limits;
        if (cgroup_limits_of_container(walk.container, &limits) && container_id(object, &walk))
            *APPEND(pod->containers, pod->n_containers) =
                (struct limited_container){xstrdup(container_id(object, &walk)), limits,
                                           walk.kind != CONTAINER_INIT, limits.quota};
    }
}

static void read_kubelet_quotas(struct kubelet_quotas *quotas, const json_t *object)
{
    const json_t *spec = json_at(object, "spec");
    quotas->pod = kubelet_quota_of_pod(spec);
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);) {
        int64_t quota = kubelet_quota_of_container(spec, walk.container);
        quotas->largest = max64(quotas->largest, quota);
        if (quota && container_id(object, &walk))
            *APPEND(quotas->containers, quotas->n_containers) =
                (struct container_quota){xstrdup(container_id(object, &walk)), quota};
    }
}

static enum kube_qos read_kube_qos(const json_t *object)
{
    switch (koord_qos_from_kubernetes(object)) {
    case QOS_LSR:
        return KUBE_GUARANTEED;
    case QOS_LS:
        return KUBE_BURSTABLE;
    default:
        return KUBE_BEST_EFFORT;
    }
}

/* A static pod's cgroup is named after a hash of its config. Returns the hash, or NULL. */
static const char *static_pod_hash(const json_t *metadata)
{
    const char *hash = json_text_at(metadata, "annotations", "kubernetes.io/config.hash");
    if (!hash || !text_is_name(hash))
        return NULL;
    for_each_json (owner, json_at(metadata, "ownerReferences"))
        if (streq(json_text_at(owner, "kind"), "Node"))
            return hash;
    return NULL;
}

struct qos_pod *qos_pod_read(const json_t *object)
{
    const json_t *metadata = json_at(object, "metadata");
    const char *uid = json_text_at(metadata, "uid"), *name = json_text_at(metadata, "name");
    const char *namespace = json_text_at(metadata, "namespace");
    if (!uid || !name || !namespace || !text_is_name(uid))
        return NULL;
    struct qos_pod *pod = NEW(qos_pod);
    *pod = (struct qos_pod){.uid = xstrdup(uid),
                            .namespace = xstrdup(namespace),
                            .name = xstrdup(name),
                            .cgroup_uid = xstrdup(uid),
                            .qos = pod_qos_read(object),
                            .priority = (int32_t)json_int_at(object, "spec", "priority"),
                            .request = cpu_memory_of_pod(json_at(object, "spec")),
                            .leaving = json_at(metadata, "deletionTimestamp")};
    pod->ready = condition_is_true(object, "Ready");
    pod->kube_qos = read_kube_qos(object);
    pod->traits = eviction_traits_read(object);
    pod->evictable = pod->traits.is_be && (pod->traits.allowed & POLICY_BIT(BE_MEMORY_EVICT));
    read_limits(pod, object);

    /* Any pod can pose as static and so name another pod's cgroup. Do not believe a borrower. */
    const char *hash = static_pod_hash(metadata);
    bool is_borrower = pod->qos.labelled == QOS_BE || pod->has_pod_limits || pod->n_containers;
    if (hash && !is_borrower)
        set_string(&pod->cgroup_uid, hash);
    if (!hash && !is_borrower && normalization_applies(object))
        read_kubelet_quotas(&pod->kubelet_quotas, object);
    return pod;
}

void qos_pod_free(struct qos_pod *pod)
{
    if (!pod)
        return;
    for (size_t i = 0; i < pod->n_containers; i++)
        free(pod->containers[i].id);
    for (size_t i = 0; i < pod->kubelet_quotas.n_containers; i++)
        free(pod->kubelet_quotas.containers[i].id);
    free(pod->kubelet_quotas.containers);
    usage_series_done(&pod->history.series);
    free(pod->history.peak);
    free(pod->history.fault);
    free(pod->containers);
    free(pod->uid);
    free(pod->namespace);
    free(pod->name);
    free(pod->cgroup_uid);
    free(pod);
}

struct qos_pod *qos_manager_find(const struct qos_manager *manager, const char *uid)
{
    struct qos_pod *pod;
    HASH_FIND_STR(manager->pods, uid, pod);
    return pod;
}

void qos_manager_put(struct qos_manager *manager, const char *uid, struct qos_pod *pod)
{
    struct qos_pod *old = qos_manager_find(manager, uid);
    if (old && pod) {
        pod->history = old->history;
        old->history = (struct qos_pod_history){0};
    }
    if (old)
        HASH_DEL(manager->pods, old);
    qos_pod_free(old);
    if (pod)
        HASH_ADD_KEYPTR(hh, manager->pods, pod->uid, strlen(pod->uid), pod);
    manager->search_at = manager->normalize_at = 0;
}

char *qos_pod_cgroup(const struct qos_manager *manager, const struct qos_pod *pod)
{
    assert(manager->cgroups.pods);
    return cgroup_of_pod(manager->cgroups.pods, pod->kube_qos, pod->cgroup_uid);
}

int64_t cpu_rate_update(struct cpu_rate *rate, int64_t time, int64_t now)
{
    struct cpu_rate last = *rate;
    *rate = (struct cpu_rate){time, now};
    if (time < 0)
        rate->at = 0;
    if (!last.at || time < last.time || now <= last.at)
        return -1;
    return min64((time - last.time) / (now - last.at) / 1000, INT32_MAX);
}

/* Finds our kubelet's cgroup by looking for a pod of this node, which works with any settings. */
static void find_kubelet(struct qos_manager *manager)
{
    struct cgroups *cgroups = &manager->cgroups;
    if (cgroups->pods && !cgroup_exists(cgroups, cgroups->pods))
        set_string(&cgroups->pods, NULL);
    if (cgroups->pods || !manager->pods || manager->config.now < manager->search_at)
        return;
    manager->search_at = manager->config.now + SEARCH_MS;
    cgroups_done(cgroups); /* they may have been mounted since */
    cgroups_open(cgroups, manager->cgroup_root);
    AUTO(strings) candidates = {0};
    cgroups_list_kubelets(cgroups, &candidates);
    for (const struct qos_pod *pod = manager->pods; pod && !cgroups->pods; pod = pod->hh.next) {
        for (size_t i = 0; i < candidates.count && streq(pod->uid, pod->cgroup_uid); i++) {
            AUTO_FREE char *cgroup = cgroup_of_pod(candidates.items[i], pod->kube_qos, pod->uid);
            if (cgroup_exists(cgroups, cgroup))
                set_string(&cgroups->pods, candidates.items[i]);
        }
    }
}

static bool measure(const struct qos_manager *manager, const char *cgroup, struct cpu_rate *rate,
                    struct cpu_memory *ret)
{
    const struct qos_config *config = &manager->config;
    struct cpu_memory used = {
        cpu_rate_update(rate, cgroup_cpu_time(&manager->cgroups, cgroup), config->now),
        cgroup_memory(&manager->cgroups, cgroup, config->collect.memory)};
    if (used.cpu < 0 || used.memory < 0)
        return false;
    *ret = used;
    return true;
}

static void sample(struct qos_manager *manager, const struct machine_usage *machine)
{
    const struct collect_policy *collect = &manager->config.collect;
    int64_t now = manager->config.now, max_age = collect->window * 1000L;
    manager->sample_at = now + min64(SAMPLE_MS, collect->interval * 1000L) - JITTER_MS;
    struct cpu_memory pods = {0}, used;
    for (struct qos_pod *pod = manager->pods; pod && manager->cgroups.pods; pod = pod->hh.next) {
        AUTO_FREE char *cgroup = qos_pod_cgroup(manager, pod);
        if (measure(manager, cgroup, &pod->history.cpu_rate, &used)) {
            usage_series_add(&pod->history.series, now, used, min64(max_age, POD_HISTORY_MS));
            pods = cpu_memory_sum(pods, used);
        }
    }
    /* Prefer kubelet's cgroup to the sum, which lacks pods that are very new or have just ended. */
    if (manager->cgroups.pods)
        measure(manager, manager->cgroups.pods, &manager->pods_rate, &pods);
    used = (struct cpu_memory){cpu_rate_update(&manager->node_rate, machine->cpu_time, now),
                               machine->memory[collect->memory]};
    if (used.cpu < 0)
        return;
    for (size_t i = 0; i < MAX_DURATIONS; i++)
        max_age = max64(max_age, collect->durations[i] * 1000L);
    usage_series_add(&manager->node, now, used, max_age);
    usage_series_add(&manager->system, now, cpu_memory_subtract(used, pods), max_age);
    qos_forecast_update(manager);
}

void qos_manager_sync(struct qos_manager *manager)
{
    struct machine_usage machine;
    if (!manager->started) {
        manager->started = true;
        manager->quota = CGROUP_UNLIMITED;
        cgroups_open(&manager->cgroups, manager->cgroup_root);
        qos_forecast_load(manager);
    }
    manager->trouble = (struct error){0};
    strings_done(&manager->victims);
    find_kubelet(manager);
    struct error err;
    bool known = machine_usage_read(manager->host_root, &machine, &err) == 0;
    if (!known && manager->config.qos_policy.enable)
        manager->trouble = err;
    if (known && manager->config.now >= manager->sample_at)
        sample(manager, &machine);
    qos_normalize(manager);
    qos_enforce_limits(manager, known ? &machine : NULL);
    if (known)
        qos_evict(manager, &machine);
    if (*manager->trouble.text)
        manager->failures++;
    else
        manager->failures = 0;
}

void qos_manager_stop(struct qos_manager *manager)
{
    if (!manager->started)
        return;
    if (manager->quota != CGROUP_UNLIMITED && manager->cgroups.pods)
        qos_lift_suppression(manager);
    qos_normalize_owners(manager, RATIO_ONE);
    qos_forecast_save(manager);
}

void qos_manager_done(struct qos_manager *manager)
{
    struct qos_pod *pod = manager->pods;
    HASH_CLEAR(hh, manager->pods);
    for (struct qos_pod *next; pod; pod = next) {
        next = pod->hh.next;
        qos_pod_free(pod);
    }
    strings_done(&manager->victims);
    free(manager->pressure);
    cgroups_done(&manager->cgroups);
    usage_series_done(&manager->node);
    usage_series_done(&manager->system);
}
