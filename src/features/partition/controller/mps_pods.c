#include "features/partition/controller/mps_pods.h"

#include "vendor/nvidia/public/geometry.h"
#include "vendor/nvidia/public/mps.h"
#include "vendor/nvidia/public/names.h"

static bool is_mps_client(const json_t *container)
{
    const char *resource;
    json_t *amount;
    json_object_foreach (json_at(container, "resources", "limits"), resource, amount)
        if (resource_profile(resource) && !text_starts(resource, MIG_PREFIX))
            return true;
    return false;
}

static bool is_mounted_at(const json_t *mount, const char *folder)
{
    const char *path = text_or(json_text_at(mount, "mountPath"), "");
    return text_starts(path, folder) && !path[strlen(folder) + strspn(path + strlen(folder), "/")];
}

/* Whether the volume starts empty, and nothing but this one mount can reach its files. */
static bool is_scratch_space(const json_t *spec, const char *name)
{
    size_t i, n_mounts = 0;
    const json_t *item;
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);)
        json_array_foreach (json_at(walk.container, "volumeMounts"), i, item)
            n_mounts += streq(json_text_at(item, "name"), name);
    json_array_foreach (json_at(spec, "volumes"), i, item)
        if (streq(json_text_at(item, "name"), name))
            return n_mounts == 1 && json_at(item, "emptyDir");
    return false;
}

void mps_pod_mutate(struct admission_request *admission)
{
    if (!streq(admission->kind, "Pod") || admission->old)
        return;
    const json_t *spec = json_at(admission->object, "spec");
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);) {
        json_t *mount, *mounts = json_at(walk.container, "volumeMounts");
        size_t i;
        json_array_foreach (mounts, i, mount) {
            const char *volume = json_text_at(mount, "name");
            if (!is_mounted_at(mount, MPS_CONTAINER_MEMORY) || !is_mps_client(walk.container) ||
                !is_scratch_space(spec, volume))
                continue;
            warning_add(
                &admission->warnings,
                "container %.63s: the MPS server's " MPS_CONTAINER_MEMORY
                ", which all clients of the card share, takes the place of the volume %.63s",
                walk.name, volume);
            json_array_remove(mounts, i);
            break;
        }
    }
}

static void check_client(struct warnings *warnings, const struct container_walk *walk)
{
    static const char *const folders[] = {MPS_CONTAINER_MEMORY, MPS_CONTAINER_PIPES};
    size_t i;
    const json_t *item;
    json_array_foreach (json_at(walk->container, "volumeMounts"), i, item)
        for (size_t f = 0; f < LENGTH(folders); f++)
            if (is_mounted_at(item, folders[f]))
                warning_add(&warnings->faults,
                            "container %.63s: the volume %.63s hides the MPS server's %s, so CUDA "
                            "will fail to start; mount it elsewhere",
                            walk->name, text_or(json_text_at(item, "name"), ""), folders[f]);
    json_array_foreach (json_at(walk->container, "env"), i, item)
        if (streq(json_text_at(item, "name"), MPS_PIPES_VARIABLE) &&
            !streq(json_text_at(item, "value"), MPS_CONTAINER_PIPES))
            warning_add(&warnings->faults,
                        "container %.63s: " MPS_PIPES_VARIABLE " leads away from the MPS server, "
                        "so CUDA will fail to start; leave it out",
                        walk->name);
}

void mps_pod_find_warnings(struct warnings *warnings, const json_t *pod)
{
    for (struct container_walk walk = {.spec = json_at(pod, "spec")}; container_next(&walk);)
        if (is_mps_client(walk.container))
            check_client(warnings, &walk);
}
