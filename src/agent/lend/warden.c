#include "agent/lend/warden.h"

#include "model/request.h"

/* A pod's CPU time is a counter, so its mean is exact however seldom it is read. */
enum { SAMPLE_MS = 10000, SEARCH_MS = 10000, POD_MEMORY_MS = 3600000, JITTER_MS = 100 };

#define EVICTION_POLICY "koordinator.sh/eviction-policy"

static bool allows_eviction(const json_t *pod)
{
    const char *text = json_text_at(pod, "metadata", "annotations", EVICTION_POLICY);
    struct error ignored;
    AUTO_JSON *reasons = text ? json_read(text, strlen(text), NULL, &ignored) : NULL;
    for_each_json (reason, reasons)
        if (streq(json_string_value(reason), "BEMemoryEvict"))
            return true;
    return !text;
}

/* "containerd://ID" without the runtime; NULL until the container has started. */
static const char *container_id(const json_t *pod, const struct container_walk *walk)
{
    const char *list = walk->kind == CONTAINER_APP ? "containerStatuses" : "initContainerStatuses";
    for_each_json (status, json_at(pod, "status", list)) {
        const char *id = json_text_at(status, "containerID");
        id = id ? strrchr(id, '/') : NULL;
        if (id && text_is_name(id + 1) && streq(json_text_at(status, "name"), walk->name))
            return id + 1;
    }
    return NULL;
}

static void read_caps(struct ward *ward, const json_t *pod)
{
    const json_t *spec = json_at(pod, "spec");
    ward->capped = caps_of_pod(spec, &ward->caps);
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);) {
        struct caps caps;
        if (caps_of_container(walk.container, &caps) && container_id(pod, &walk))
            *APPEND(ward->containers, ward->n_containers) =
                (struct capped_container){xstrdup(container_id(pod, &walk)), caps};
    }
}

struct ward *ward_read(const json_t *pod)
{
    const json_t *metadata = json_at(pod, "metadata");
    const char *uid = json_text_at(metadata, "uid"), *name = json_text_at(metadata, "name");
    const char *namespace = json_text_at(metadata, "namespace");
    if (!uid || !name || !namespace || !text_is_name(uid))
        return NULL;
    struct ward *ward = NEW(ward);
    *ward = (struct ward){.uid = xstrdup(uid),
                          .namespace = xstrdup(namespace),
                          .name = xstrdup(name),
                          .cgroup_uid = xstrdup(uid),
                          .classes = classes_read(pod),
                          .priority = (int32_t)json_int_at(pod, "spec", "priority"),
                          .request = host_of_pod(json_at(pod, "spec")),
                          .leaving = json_at(metadata, "deletionTimestamp")};
    enum qos qos = qos_of_kubernetes(pod);
    ward->kube_qos = qos == QOS_LSR  ? KUBE_GUARANTEED
                     : qos == QOS_LS ? KUBE_BURSTABLE
                                     : KUBE_BEST_EFFORT;
    /* Any pod can have this annotation and so name another's cgroup, so no borrower counts. */
    const char *hash = json_text_at(metadata, "annotations", "kubernetes.io/config.hash");
    bool is_static = false;
    for_each_json (owner, json_at(metadata, "ownerReferences"))
        is_static |= hash && text_is_name(hash) && streq(json_text_at(owner, "kind"), "Node");
    ward->evictable = ward->classes.labelled_qos == QOS_BE && allows_eviction(pod);
    read_caps(ward, pod);
    if (is_static && ward->classes.labelled_qos != QOS_BE && !ward->capped && !ward->n_containers)
        set_string(&ward->cgroup_uid, hash);
    return ward;
}

void ward_free(struct ward *ward)
{
    if (!ward)
        return;
    for (size_t i = 0; i < ward->n_containers; i++)
        free(ward->containers[i].id);
    series_done(&ward->past.series);
    free(ward->past.peak);
    free(ward->containers);
    free(ward->uid);
    free(ward->namespace);
    free(ward->name);
    free(ward->cgroup_uid);
    free(ward);
}

struct ward *warden_find(const struct warden *warden, const char *uid)
{
    struct ward *ward;
    HASH_FIND_STR(warden->wards, uid, ward);
    return ward;
}

void warden_put(struct warden *warden, const char *uid, struct ward *ward)
{
    struct ward *old = warden_find(warden, uid);
    if (old && ward) {
        ward->past = old->past;
        old->past = (struct past){0};
    }
    if (old)
        HASH_DEL(warden->wards, old);
    ward_free(old);
    if (ward)
        HASH_ADD_KEYPTR(hh, warden->wards, ward->uid, strlen(ward->uid), ward);
    warden->search_at = 0;
}

char *ward_group(const struct warden *warden, const struct ward *ward)
{
    return cgroup_of_pod(warden->cgroups.pods, ward->kube_qos, ward->cgroup_uid);
}

int64_t odometer_read(struct odometer *odometer, int64_t time, int64_t now)
{
    struct odometer last = *odometer;
    *odometer = (struct odometer){time, time < 0 ? 0 : now};
    if (!last.at || time < last.time || now <= last.at)
        return -1;
    return min64((time - last.time) / (now - last.at) / 1000, INT32_MAX);
}

/* Kubelet's group is the one that holds a pod of this node, whatever its settings are. */
static void find_kubelet(struct warden *warden)
{
    struct cgroups *cgroups = &warden->cgroups;
    if (cgroups->pods && !cgroup_exists(cgroups, cgroups->pods))
        set_string(&cgroups->pods, NULL);
    if (cgroups->pods || !warden->wards || warden->orders.now < warden->search_at)
        return;
    warden->search_at = warden->orders.now + SEARCH_MS;
    AUTO(strings) groups = {0};
    cgroups_list_kubelets(cgroups, &groups);
    for (const struct ward *ward = warden->wards; ward && !cgroups->pods; ward = ward->hh.next) {
        for (size_t i = 0; i < groups.count && streq(ward->uid, ward->cgroup_uid); i++) {
            AUTO_FREE char *group = cgroup_of_pod(groups.items[i], ward->kube_qos, ward->uid);
            if (cgroup_exists(cgroups, group))
                set_string(&cgroups->pods, groups.items[i]);
        }
    }
}

static bool measure(const struct warden *warden, const char *group, struct odometer *odometer,
                    struct host *ret)
{
    const struct orders *orders = &warden->orders;
    struct host used = {
        odometer_read(odometer, cgroup_cpu_time(&warden->cgroups, group), orders->now),
        cgroup_memory(&warden->cgroups, group, orders->collect.memory)};
    if (used.cpu < 0 || used.memory < 0)
        return false;
    *ret = used;
    return true;
}

static void sample(struct warden *warden, const struct machine_use *machine)
{
    const struct collect_policy *collect = &warden->orders.collect;
    int64_t now = warden->orders.now, keep = collect->window * 1000L;
    warden->sample_at = now + min64(SAMPLE_MS, collect->interval * 1000L) - JITTER_MS;
    struct host pods = {0}, used;
    for (struct ward *ward = warden->wards; ward && warden->cgroups.pods; ward = ward->hh.next) {
        AUTO_FREE char *group = ward_group(warden, ward);
        if (measure(warden, group, &ward->past.odometer, &used)) {
            series_add(&ward->past.series, now, used, min64(keep, POD_MEMORY_MS));
            pods = host_sum(pods, used);
        }
    }
    /* The group of all pods also has those that are too new for a sample, or have just ended. */
    if (warden->cgroups.pods)
        measure(warden, warden->cgroups.pods, &warden->pods_odometer, &pods);
    used = (struct host){odometer_read(&warden->node_odometer, machine->cpu_time, now),
                         machine->memory[collect->memory]};
    if (used.cpu < 0)
        return;
    for (size_t i = 0; i < MAX_DURATIONS; i++)
        keep = max64(keep, collect->durations[i] * 1000L);
    series_add(&warden->node, now, used, keep);
    series_add(&warden->system, now, host_less(used, pods), keep);
    forecast_feed(warden);
}

void warden_round(struct warden *warden)
{
    struct machine_use machine;
    if (!warden->started) {
        warden->started = true;
        warden->quota = NO_CAP;
        cgroups_open(&warden->cgroups, warden->cgroup_root);
        forecast_load(warden);
    }
    warden->trouble = (struct error){0};
    strings_done(&warden->victims);
    find_kubelet(warden);
    bool known = machine_read(warden->host_root, &machine, &warden->trouble) == 0;
    if (known && warden->orders.now >= warden->sample_at)
        sample(warden, &machine);
    enforce_limits(warden, known ? &machine : NULL);
    if (known)
        enforce_memory(warden, &machine);
}

void warden_stop(struct warden *warden)
{
    if (!warden->started)
        return;
    if (warden->quota != NO_CAP && warden->cgroups.pods)
        enforce_quota(warden, NO_CAP, false);
    forecast_save(warden);
}

void warden_done(struct warden *warden)
{
    struct ward *ward = warden->wards;
    HASH_CLEAR(hh, warden->wards);
    for (struct ward *next; ward; ward = next) {
        next = ward->hh.next;
        ward_free(ward);
    }
    strings_done(&warden->victims);
    cgroups_done(&warden->cgroups);
    series_done(&warden->node);
    series_done(&warden->system);
}
