/*
 * Divides CFS quotas by the node's normalization ratio. A borrower's quotas are kerf's own, so they
 * are only worked out here. An owner's are kubelet's, and are overwritten with a value that follows
 * from the pod's spec alone, so that any later agent can put kubelet's back.
 */
#include <unistd.h>

#include "base/file.h"
#include "features/colocation/agent/qos_manager.h"

/* A new container is seen at once. This is for quotas that kubelet or systemd has reset. */
enum { CHECK_MS = 10000, LEVELS = 2 };

static void normalize_borrower(struct qos_pod *pod, int32_t ratio)
{
    if (pod->has_pod_limits)
        pod->limits.quota = ratio_normalize_quota(pod->stated_quota, ratio);
    for (size_t i = 0; i < pod->n_containers; i++)
        pod->containers[i].limits.quota =
            ratio_normalize_quota(pod->containers[i].stated_quota, ratio);
}

/* A cgroup with no quota keeps none: kubelet can be told to set none, or none for exclusive CPUs.
 */
static int replace_quota(const struct cgroups *cgroups, const char *cgroup, int64_t quota,
                         struct error *err)
{
    if (!cgroup || !quota || !cgroup_has_quota(cgroups, cgroup))
        return 0;
    return cgroup_set_quota(cgroups, cgroup, quota, err);
}

static int normalize_owner(const struct qos_manager *manager, const struct qos_pod *pod,
                           int32_t ratio, struct error *err)
{
    const struct cgroups *cgroups = &manager->cgroups;
    const struct kubelet_quotas *quotas = &pod->kubelet_quotas;
    AUTO_FREE char *cgroup = qos_pod_cgroup(manager, pod);
    int64_t of_pod = ratio_normalize_quota(quotas->pod, ratio);
    /* cgroup v1 refuses a quota above the parent's, so a container could not start again. */
    if (!cgroups->unified && of_pod)
        of_pod = max64(of_pod, quotas->largest);
    int result = -1;
    for (int pass = 0; pass < LEVELS && result < 0; pass++) {
        result = replace_quota(cgroups, cgroup, of_pod, err);
        for (size_t i = 0; i < quotas->n_containers; i++) {
            AUTO_FREE char *own = cgroup_of_container(cgroups, cgroup, quotas->containers[i].id);
            result |= replace_quota(cgroups, own,
                                    ratio_normalize_quota(quotas->containers[i].quota, ratio), err);
        }
    }
    return result;
}

void qos_normalize_owners(struct qos_manager *manager, int32_t ratio)
{
    bool is_wanted = ratio > RATIO_ONE;
    if (!manager->cgroups.pods || (!is_wanted && !manager->normalizing))
        return;
    AUTO_FREE char *marker = path_join(manager->state_dir, NORMALIZING_FILE);
    struct error err, first = {0};
    /* Without the file, the quotas would outlast a ratio that is removed while no agent runs. */
    bool is_marked = file_exists(marker) || file_replace(marker, "", 0, 0600, &first) == 0;
    for (const struct qos_pod *pod = manager->pods; pod; pod = pod->hh.next) {
        if (!pod->kubelet_quotas.largest || (is_wanted && !is_marked))
            continue;
        if (normalize_owner(manager, pod, ratio, &err) < 0 && !*first.text)
            first = err;
    }
    manager->normalize_trouble = first;
    if (*first.text)
        manager->normalize_failures++;
    else
        manager->normalize_failures = 0;
    manager->normalizing = is_wanted || *first.text;
    if (!manager->normalizing)
        unlink(marker);
}

void qos_normalize(struct qos_manager *manager)
{
    const struct qos_config *config = &manager->config;
    for (struct qos_pod *pod = manager->pods; pod; pod = pod->hh.next)
        normalize_borrower(pod, config->normalization);
    if (config->now < manager->normalize_at && config->normalization == manager->normalized_by &&
        !manager->normalize_failures)
        return;
    manager->normalize_at = config->now + CHECK_MS;
    manager->normalized_by = config->normalization;
    qos_normalize_owners(manager, config->normalization);
}
