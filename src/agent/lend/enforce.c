#include <unistd.h>

#include "agent/lend/warden.h"
#include "base/file.h"

enum {
    RECHECK_MS = 30000, /* kubelet and systemd can reset a cgroup */
    LEVELS = 3,         /* class, pod, container */
    EVICT_PAUSE_MS = 4000,
    EVICT_ECHO_MS = 10000, /* a pod that is not leaving by then was kept by its disruption budget */
    EVICT_GRACE_MS = 30000, /* after which a leaving pod is no longer counted on */
    EVICT_AGAIN_MS = 60000,
};

static int64_t tighter(int64_t a, int64_t b)
{
    return a == NO_CAP ? b : b == NO_CAP ? a : min64(a, b);
}

static struct caps under(struct caps caps, int64_t ceiling, bool lift)
{
    caps.quota = caps.quota == NO_CAP ? NO_CAP : tighter(caps.quota, ceiling);
    return lift ? NO_CAPS : caps;
}

/* cgroup v1 refuses a quota above the parent's, so there a pod's own must follow the squeeze. */
static int cap_ward(const struct warden *warden, struct ward *ward, bool lift, struct error *err)
{
    const struct cgroups *cgroups = &warden->cgroups;
    bool follows = !cgroups->unified && ward->kube_qos == KUBE_BEST_EFFORT;
    int64_t ceiling =
        tighter(ward->capped ? ward->caps.quota : NO_CAP, follows ? warden->quota : NO_CAP);
    if ((!ward->capped && !ward->n_containers) || (ward->settled && ward->ceiling == ceiling))
        return 0;
    AUTO_FREE char *group = ward_group(warden, ward);
    if (!cgroup_exists(cgroups, group)) /* yet */
        return 0;
    int result =
        ward->capped ? cgroup_set_caps(cgroups, group, under(ward->caps, ceiling, lift), err) : 0;
    for (size_t i = 0; i < ward->n_containers; i++) {
        const struct capped_container *container = &ward->containers[i];
        AUTO_FREE char *own = cgroup_of_container(cgroups, group, container->id);
        if (own)
            result |= cgroup_set_caps(cgroups, own, under(container->caps, ceiling, lift), err);
    }
    ward->settled = result == 0;
    ward->ceiling = ceiling;
    return result;
}

/* A pass goes downwards, which suits growth. Shrinking on v1 gets one level further each pass. */
void enforce_quota(struct warden *warden, int64_t quota, bool lift)
{
    AUTO_FREE char *group = cgroup_of_class(warden->cgroups.pods, KUBE_BEST_EFFORT);
    struct error err;
    warden->quota = quota;
    for (int pass = 0; pass < LEVELS; pass++) {
        int result = cgroup_set_quota(&warden->cgroups, group, quota, &err);
        for (struct ward *ward = warden->wards; ward; ward = ward->hh.next)
            result |= cap_ward(warden, ward, lift, &err);
        if (result == 0)
            return;
    }
    warden->trouble = err;
}

/* The next quota. With no borrower there is none, since the system has BestEffort pods too. */
static int64_t squeeze(struct warden *warden, const struct machine_use *machine)
{
    const struct orders *orders = &warden->orders;
    const struct cgroups *cgroups = &warden->cgroups;
    AUTO_FREE char *group = cgroup_of_class(cgroups->pods, KUBE_BEST_EFFORT);
    int64_t node = odometer_read(&warden->quick[0], machine ? machine->cpu_time : -1, orders->now);
    int64_t pods =
        odometer_read(&warden->quick[1], cgroup_cpu_time(cgroups, cgroups->pods), orders->now);
    int64_t squeezed =
        odometer_read(&warden->quick[2], cgroup_cpu_time(cgroups, group), orders->now);
    const struct ward *ward = warden->wards;
    while (ward && !(ward->kube_qos == KUBE_BEST_EFFORT &&
                     (ward->capped || ward->classes.labelled_qos == QOS_BE)))
        ward = ward->hh.next;
    if (!ward || node < 0 || squeezed < 0 || !orders->capacity.cpu)
        return ward ? warden->quota : NO_CAP;
    pods = max64(pods, squeezed);
    struct cpu_picture cpu = {orders->capacity.cpu, orders->reserved.cpu, pods - squeezed,
                              node - pods};
    return guard_next_quota(warden->quota, guard_budget(&orders->guard, cpu), cpu.capacity);
}

static void unsettle(struct warden *warden)
{
    for (struct ward *ward = warden->wards; ward; ward = ward->hh.next)
        ward->settled = false;
}

static bool has_borrower(const struct warden *warden)
{
    for (const struct ward *ward = warden->wards; ward; ward = ward->hh.next)
        if (ward->capped && ward->n_containers)
            return true;
    return false;
}

void enforce_limits(struct warden *warden, const struct machine_use *machine)
{
    const struct orders *orders = &warden->orders;
    bool on = orders->guard.enable;
    warden->lost = on && !warden->cgroups.pods && has_borrower(warden);
    if (warden->lost)
        error_write(&warden->trouble, "no cgroup of this node's pods is under %s",
                    warden->cgroup_root);
    if ((!on && !warden->limiting) || !warden->cgroups.pods)
        return;
    AUTO_FREE char *mark = path_join(warden->state_dir, LIMITING_FILE);
    if (!warden->limiting && file_replace(mark, "", 0, 0600, &warden->trouble) < 0)
        error_prepend(&warden->trouble, "a later agent will not know to lift the limits");
    if (!on || !warden->limiting || orders->now >= warden->recheck_at) {
        warden->recheck_at = orders->now + RECHECK_MS;
        unsettle(warden);
    }
    enforce_quota(warden, on ? squeeze(warden, machine) : NO_CAP, !on);
    warden->limiting = on || *warden->trouble.text;
    if (!warden->limiting)
        unlink(mark);
    if (!on)
        warden->recheck_at = 0;
}

void enforce_memory(struct warden *warden, const struct machine_use *machine)
{
    const struct orders *orders = &warden->orders;
    int64_t used = machine->memory[MEMORY_WITHOUT_CACHE];
    int64_t to_free = guard_memory_to_free(&orders->guard, used, machine->memory_total);
    warden->memory_percent = used * 100 / machine->memory_total;
    if (!orders->guard.enable || !to_free || orders->now < warden->evict_at)
        return;
    warden->evict_at = orders->now + EVICT_PAUSE_MS;
    AUTO_FREE struct evictee *candidates = NULL;
    size_t count = 0;
    for (struct ward *ward = warden->wards; ward; ward = ward->hh.next) {
        if (!ward->evictable)
            continue;
        AUTO_FREE char *group = warden->cgroups.pods ? ward_group(warden, ward) : NULL;
        int64_t memory = group ? cgroup_memory(&warden->cgroups, group, MEMORY_WITHOUT_CACHE) : 0;
        if (ward->leaving && !ward->past.evicted_at)
            ward->past.evicted_at = orders->now;
        int64_t waited = ward->past.evicted_at ? orders->now - ward->past.evicted_at : INT64_MAX;
        if (waited < (ward->leaving ? EVICT_GRACE_MS : EVICT_ECHO_MS))
            to_free -= max64(memory, 0);
        else if (!ward->leaving && waited >= EVICT_AGAIN_MS)
            *APPEND(candidates, count) =
                (struct evictee){ward, ward->name, ward->priority, max64(memory, 0)};
    }
    size_t chosen = guard_choose(candidates, count, to_free);
    if (!warden->cgroups.pods) /* no size is known, so see what one pod frees */
        chosen = chosen > 0;
    for (size_t i = 0; candidates && i < chosen; i++) {
        struct ward *ward = candidates[i].pod;
        ward->past.evicted_at = orders->now;
        strings_add(&warden->victims, ward->uid);
    }
}
