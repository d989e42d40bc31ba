/* Applies the decisions of plan/qos_policy.h to the pods' cgroups, and chooses pods to evict. */
#include <assert.h>
#include <unistd.h>

#include "base/file.h"
#include "features/colocation/agent/qos_manager.h"

enum {
    LEVELS = 2,         /* pod, container */
    MISSING_MS = 15000, /* a pod's status can lag behind the end of its cgroup */
};

static bool has_limits(const struct qos_pod *pod)
{
    return pod->has_pod_limits || pod->n_containers;
}

static struct cgroup_limits limits_of(const struct qos_pod *pod)
{
    if (pod->has_pod_limits)
        return pod->limits;
    return NO_LIMITS;
}

/* Only BestEffort pods are suppressed, because kubelet sets the quota of any other pod's cgroup. */
static bool is_suppressed(const struct qos_pod *pod)
{
    return pod->kube_qos == KUBE_BEST_EFFORT &&
           (pod->has_pod_limits || pod->qos.labelled == QOS_BE);
}

/* Whether the pod's own cgroup has each kind of limit that the container is to have. */
static bool pod_limits_cover(const struct qos_pod *pod, struct cgroup_limits container)
{
    struct cgroup_limits limits = limits_of(pod);
    return pod->has_pod_limits &&
           (limits.quota != CGROUP_UNLIMITED || container.quota == CGROUP_UNLIMITED) &&
           (limits.memory != CGROUP_UNLIMITED || container.memory == CGROUP_UNLIMITED);
}

/* `found` turns false if a container that should be running has no cgroup. */
static int limit_containers(const struct cgroups *cgroups, const struct qos_pod *pod,
                            const char *cgroup, int64_t ceiling, bool lift, bool *found,
                            struct error *err)
{
    int result = 0;
    for (size_t i = 0; i < pod->n_containers; i++) {
        const struct limited_container *container = &pod->containers[i];
        AUTO_FREE char *own = cgroup_of_container(cgroups, cgroup, container->id);
        struct cgroup_limits limits = container->limits;
        if (lift)
            limits = NO_LIMITS;
        /* cgroup v1 refuses a quota above the parent's. */
        if (!cgroups->unified && limits.quota != CGROUP_UNLIMITED)
            limits.quota = cgroup_tighter(limits.quota, ceiling);
        if (own)
            result |= cgroup_set_limits(cgroups, own, limits, err);
        else if (container->is_long_running && !pod_limits_cover(pod, container->limits))
            *found = false;
    }
    return result;
}

/*
 * A pass writes the pod's cgroup and then its containers', which suits growing limits. cgroup v1
 * refuses to shrink a parent below its children, so shrinking needs a second pass.
 */
static int limit_pod(const struct qos_manager *manager, const struct qos_pod *pod, bool lift,
                     bool *found, struct error *err)
{
    const struct cgroups *cgroups = &manager->cgroups;
    AUTO_FREE char *cgroup = qos_pod_cgroup(manager, pod);
    *found = cgroup_exists(cgroups, cgroup);
    if (!*found)
        return 0;
    struct cgroup_limits limits = limits_of(pod);
    if (lift)
        limits = NO_LIMITS;
    if (pod->history.suppressed_quota > 0)
        limits.quota = cgroup_tighter(limits.quota, pod->history.suppressed_quota);
    int result = -1;
    for (int pass = 0; pass < LEVELS && result < 0; pass++) {
        struct error of_container;
        result = 0;
        if (pod->has_pod_limits)
            result = cgroup_set_limits(cgroups, cgroup, limits, err);
        else if (is_suppressed(pod) || pod->history.suppressed_quota)
            result = cgroup_set_quota(cgroups, cgroup, limits.quota, err);
        if (limit_containers(cgroups, pod, cgroup, limits.quota, lift, found, &of_container) < 0 &&
            result == 0) {
            *err = of_container;
            result = -1;
        }
    }
    return result;
}

/* Kubelet and systemd can reset a cgroup, so each sync reads every limit again. */
static void enforce_pod(const struct qos_manager *manager, struct qos_pod *pod, bool lift)
{
    struct qos_pod_history *history = &pod->history;
    int64_t now = manager->config.now;
    struct error err = {0};
    bool found = true;
    if ((has_limits(pod) || is_suppressed(pod) || history->suppressed_quota) &&
        limit_pod(manager, pod, lift, &found, &err) == 0) {
        err = (struct error){0};
        history->suppressed_quota = max64(history->suppressed_quota, 0);
    }
    if (found || lift || !pod->ready || pod->leaving)
        history->missing_since = 0;
    else if (!history->missing_since)
        history->missing_since = now;
    else if (!*err.text && now - history->missing_since >= MISSING_MS)
        error_write(&err, "it runs, but its cgroups are not under %s%s", manager->cgroups.memory,
                    manager->cgroups.pods);
    if (*err.text) {
        set_string(&history->fault, err.text);
        history->failures++;
    } else {
        set_string(&history->fault, NULL);
        history->failures = 0;
    }
}

static void end_suppression(struct qos_manager *manager)
{
    manager->quota = CGROUP_UNLIMITED;
    for (struct qos_pod *pod = manager->pods; pod; pod = pod->hh.next)
        if (pod->history.suppressed_quota)
            pod->history.suppressed_quota = CGROUP_UNLIMITED;
}

/* `used` is in thousandths of a core, or -1. */
static struct suppressed_pod to_suppressed(struct qos_pod *pod, int64_t used)
{
    struct cgroup_limits limits = limits_of(pod);
    struct suppressed_pod suppressed = {.pod = pod,
                                        .shares = limits.shares,
                                        .limit = limits.quota,
                                        .used = -1,
                                        .quota = CGROUP_UNLIMITED};
    if (used >= 0)
        suppressed.used = used * CFS_PERIOD / 1000;
    if (pod->history.suppressed_quota > 0)
        suppressed.quota = pod->history.suppressed_quota;
    return suppressed;
}

/*
 * Works out the borrowers' total quota, and divides it among their pods. It cannot be set in one
 * place, because the parent cgroup of BestEffort pods contains the system's pods too.
 */
static void suppress_cpu(struct qos_manager *manager, const struct machine_usage *machine)
{
    const struct qos_config *config = &manager->config;
    const struct cgroups *cgroups = &manager->cgroups;
    int64_t node_time = -1;
    if (machine)
        node_time = machine->cpu_time;
    int64_t node = cpu_rate_update(&manager->suppress_node_rate, node_time, config->now);
    int64_t pods = cpu_rate_update(&manager->suppress_pods_rate,
                                   cgroup_cpu_time(cgroups, cgroups->pods), config->now);
    AUTO_FREE struct suppressed_pod *suppressed = NULL;
    size_t count = 0;
    int64_t borrowed = 0;
    for (struct qos_pod *pod = manager->pods; pod; pod = pod->hh.next) {
        if (!is_suppressed(pod))
            continue;
        AUTO_FREE char *cgroup = qos_pod_cgroup(manager, pod);
        int64_t used = cpu_rate_update(&pod->history.suppress_rate,
                                       cgroup_cpu_time(cgroups, cgroup), config->now);

        borrowed += max64(used, 0);
        *APPEND(suppressed, count) = to_suppressed(pod, used);
    }
    int64_t quota = CGROUP_UNLIMITED;
    if (count)
        quota = manager->quota;
    if (count && node >= 0 && config->capacity.cpu) {
        pods = max64(pods, borrowed);
        struct node_cpu_usage cpu = {.capacity = config->capacity.cpu,
                                     .reserved = config->reserved.cpu,
                                     .unsuppressed = pods - borrowed,
                                     .system = node - pods};
        quota = qos_next_quota(quota, qos_cpu_budget(&config->qos_policy, cpu), cpu.capacity);
    }
    end_suppression(manager);
    manager->quota = quota;
    if (quota == CGROUP_UNLIMITED || !suppressed)
        return;
    qos_divide_quota(suppressed, count, quota);
    for (size_t i = 0; i < count; i++)
        ((struct qos_pod *)suppressed[i].pod)->history.suppressed_quota = suppressed[i].quota;
}

void qos_lift_suppression(struct qos_manager *manager)
{
    end_suppression(manager);
    for (struct qos_pod *pod = manager->pods; pod; pod = pod->hh.next)
        enforce_pod(manager, pod, false);
}

static bool any_pod_runs(const struct qos_manager *manager)
{
    for (const struct qos_pod *pod = manager->pods; pod; pod = pod->hh.next)
        if (pod->ready || pod->n_containers)
            return true;
    return false;
}

/*
 * Checks on the parent cgroup of BestEffort pods that limits could be set. Also removes any quota
 * from that cgroup, because an agent of version 0.1 set one there and left it behind if killed.
 */
static int check_besteffort_cgroup(struct qos_manager *manager, bool enabled, struct error *err)
{
    AUTO_FREE char *cgroup = cgroup_of_qos(manager->cgroups.pods, KUBE_BEST_EFFORT);
    if (enabled && cgroup_check_usable(&manager->cgroups, cgroup, err) < 0)
        return -1;
    if (!manager->besteffort_is_unlimited &&
        cgroup_set_quota(&manager->cgroups, cgroup, CGROUP_UNLIMITED, err) < 0)
        return -1;
    manager->besteffort_is_unlimited = true;
    return 0;
}

void qos_enforce_limits(struct qos_manager *manager, const struct machine_usage *machine)
{
    bool enabled = manager->config.qos_policy.enable;
    if (!manager->cgroups.pods) {
        for (struct qos_pod *pod = manager->pods; pod; pod = pod->hh.next)
            set_string(&pod->history.fault, NULL);
        if (enabled && any_pod_runs(manager))
            error_write(&manager->trouble, "no cgroup of this node's pods is under %s",
                        manager->cgroup_root);
        return;
    }
    if (!enabled && !manager->limiting)
        return;
    AUTO_FREE char *marker = path_join(manager->state_dir, LIMITING_FILE);
    struct error ignored; /* the limits work without the file, and the next sync tries again */
    if (!file_exists(marker))
        file_replace(marker, "", 0, 0600, &ignored);
    bool all_set = check_besteffort_cgroup(manager, enabled, &manager->trouble) == 0;
    if (qos_policy_protects(&manager->config.qos_policy))
        suppress_cpu(manager, machine);
    else
        end_suppression(manager);
    for (struct qos_pod *pod = manager->pods; pod; pod = pod->hh.next) {
        enforce_pod(manager, pod, !enabled);
        all_set &= !pod->history.fault;
    }
    manager->limiting = enabled || !all_set;
    if (!manager->limiting)
        unlink(marker);
}

/* Returns 0 if the pod's memory usage is unknown. */
static int64_t memory_of(const struct qos_manager *manager, const struct qos_pod *pod)
{
    if (!manager->cgroups.pods)
        return 0;
    AUTO_FREE char *cgroup = qos_pod_cgroup(manager, pod);
    return max64(cgroup_memory(&manager->cgroups, cgroup, MEMORY_WITHOUT_CACHE), 0);
}

void qos_enforce_memory(struct qos_manager *manager, const struct machine_usage *machine)
{
    const struct qos_config *config = &manager->config;
    assert(machine->memory_total > 0);
    int64_t used = machine->memory[MEMORY_WITHOUT_CACHE];
    int64_t to_free = qos_memory_to_free(&config->qos_policy, used, machine->memory_total);
    manager->memory_percent = used * 100 / machine->memory_total;
    manager->short_of_memory = qos_policy_protects(&config->qos_policy) && to_free;
    if (!manager->short_of_memory || config->now < manager->evict_at)
        return;
    manager->evict_at = config->now + MEMORY_PAUSE_MS;
    AUTO_FREE struct qos_candidate *candidates = NULL;
    size_t count = 0;
    for (struct qos_pod *pod = manager->pods; pod; pod = pod->hh.next) {
        if (!pod->evictable)
            continue;
        int64_t memory = memory_of(manager, pod);
        if (pod->leaving && !pod->history.evicted_at)
            pod->history.evicted_at = config->now;
        int64_t waited = INT64_MAX;
        if (pod->history.evicted_at)
            waited = config->now - pod->history.evicted_at;
        bool will_be_freed = waited < (pod->leaving ? EVICT_GRACE_MS : EVICT_ECHO_MS);
        if (will_be_freed)
            to_free -= memory;
        else if (!pod->leaving && waited >= EVICT_AGAIN_MS)
            *APPEND(candidates, count) =
                (struct qos_candidate){pod, pod->name, pod->priority, memory};
    }
    size_t chosen = qos_choose_victims(candidates, count, to_free);
    if (!manager->cgroups.pods && chosen > 1) /* no size is known, so see what one pod frees */
        chosen = 1;
    for (size_t i = 0; candidates && i < chosen; i++) {
        struct qos_pod *pod = candidates[i].pod;
        pod->history.evicted_at = config->now;
        strings_add(&manager->victims, pod->uid);
    }
}
