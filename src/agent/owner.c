#include "agent/owner.h"

#include "agent/store.h"
#include "agent/usage_file.h"
#include "base/file.h"
#include "limiter_files.h"

enum { UID_LENGTH = 36, MOST_BYTES = 4 << 20 };

/* ".../podUID/...", or with systemd "...-podUID.slice/..." and '_' for '-'. The last one counts,
 * since a node can itself run in a pod.
 */
static void find_pod(const char *cgroups, struct owner *owner)
{
    for (const char *at = cgroups; (at = strstr(at, "pod"));) {
        at += strlen("pod");
        if (strspn(at, "0123456789abcdef-_") != UID_LENGTH)
            continue;
        memcpy(owner->pod, at, UID_LENGTH);
        for (char *dash; (dash = strchr(owner->pod, '_'));)
            *dash = '-';
    }
}

/* A mount's line has its source and then its place: "... /STATE/containers/UID_NAME/usage PLACE".
 */
static void find_container(const char *mounts, struct owner *owner)
{
    const char *end = strstr(mounts, "/usage " GUEST_USAGE " ");
    const char *slash = end ? memrchr(mounts, '/', (size_t)(end - mounts)) : NULL;
    const char *gap = slash ? memchr(slash, '_', (size_t)(end - slash)) : NULL;
    if (!gap || gap - slash > OWNER_NAME_SIZE || end - gap > OWNER_NAME_SIZE)
        return;
    memcpy(owner->granted_pod, slash + 1, (size_t)(gap - slash - 1));
    memcpy(owner->container, gap + 1, (size_t)(end - gap - 1));
}

struct owner owner_parse(const char *cgroups, const char *mounts)
{
    struct owner owner = {0};
    find_pod(cgroups, &owner);
    find_container(mounts, &owner);
    return owner;
}

static char *read_proc(const char *host_root, unsigned pid, const char *name)
{
    AUTO_FREE char *path = xprintf("%s/proc/%u/%s", host_root, pid, name);
    AUTO(buf) text = {0};
    struct error ignored; /* the process may have ended */
    file_read(path, MOST_BYTES, &text, &ignored);
    return xstrdup(buf_text(&text));
}

struct owner owner_read(const char *host_root, unsigned pid)
{
    AUTO_FREE char *cgroups = read_proc(host_root, pid, "cgroup");
    AUTO_FREE char *mounts = read_proc(host_root, pid, "mountinfo");
    return owner_parse(cgroups, mounts);
}

uint64_t owner_launches(const struct owner *owner, const char *state_dir)
{
    if (!text_is_name(owner->granted_pod) || !text_is_name(owner->container))
        return 0;
    AUTO_FREE char *folder =
        store_container_folder(state_dir, owner->granted_pod, owner->container);
    AUTO_FREE char *path = path_join(folder, "usage");
    return usage_file_launches(path);
}
