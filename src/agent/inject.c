#include "agent/inject.h"

#include <inttypes.h>

#include "agent/cdi.h"
#include "agent/checkpoint.h"
#include "agent/store.h"
#include "base/file.h"

#define DEVICE_LIST_FOLDER "/var/run/nvidia-container-devices"

struct share {
    struct agent *agent;
    const struct pod *pod;
    const struct request *request;
    const struct grant *grants; /* request->count of them */
    Dp__Edits *edits;
};

static char *join(const struct strings *items, const char *prefix)
{
    struct buf text = {0};
    for (size_t i = 0; i < items->count; i++)
        buf_printf(&text, "%s%s%s", i ? "," : "", prefix, items->items[i]);
    return buf_take(&text);
}

static void list_by_cdi(const struct agent *agent, const struct handout *handout, Dp__Edits *edits)
{
    AUTO_FREE char *prefix = xprintf("%s=", handout->cdi_kind);
    if (uses_strategy(agent, "cdi-annotations")) {
        /* Kubelet keeps annotations apart by container, so the key need not be unique. */
        AUTO_FREE char *key =
            xprintf("%snvidia-device-plugin_%.36s", agent->settings.cdi_prefix, handout->pod->uid);
        AUTO_FREE char *names = join(&handout->names, prefix);
        edits_annotate(edits, key, names);
    }
    for (size_t i = 0; uses_strategy(agent, "cdi-cri") && i < handout->names.count; i++) {
        AUTO_FREE char *name = xprintf("%s%s", prefix, handout->names.items[i]);
        edits_cdi_device(edits, name);
    }
}

static void add_device_nodes(const struct agent *agent, const struct strings *paths,
                             Dp__Edits *edits)
{
    for (size_t i = 0; i < paths->count; i++) {
        AUTO_FREE char *host_path = device_node_on_host(&agent->options, paths->items[i]);
        edits_device_node(edits, paths->items[i], host_path);
    }
}

/* For NVIDIA's container runtime, which reads the list from a variable or from mounts. */
static void list_for_runtime(const struct agent *agent, const struct handout *handout,
                             Dp__Edits *edits)
{
    const struct settings *settings = &agent->settings;
    AUTO_FREE char *ids = join(&handout->names, "");
    bool by_mounts = uses_strategy(agent, "volume-mounts");
    edits_env(edits, "NVIDIA_VISIBLE_DEVICES", "%s", by_mounts ? DEVICE_LIST_FOLDER : ids);
    for (size_t i = 0; by_mounts && i < handout->names.count; i++) {
        AUTO_FREE char *path = path_join(DEVICE_LIST_FOLDER, handout->names.items[i]);
        edits_mount(edits, path, "/dev/null", false);
    }
    if (settings->gdrcopy)
        edits_env(edits, "NVIDIA_GDRCOPY", "enabled");
    if (settings->gds)
        edits_env(edits, "NVIDIA_GDS", "enabled");
    if (settings->mofed)
        edits_env(edits, "NVIDIA_MOFED", "enabled");
    if (!settings->pass_device_specs)
        return;
    AUTO(strings) control = {0};
    list_control_nodes(&agent->options, &control);
    add_device_nodes(agent, &control, edits);
    add_device_nodes(agent, &handout->nodes, edits);
}

void inject_devices(const struct agent *agent, const struct handout *handout, Dp__Edits *edits)
{
    if (uses_strategy(agent, "envvar") || uses_strategy(agent, "volume-mounts"))
        list_for_runtime(agent, handout, edits);
    if (uses_cdi(agent))
        list_by_cdi(agent, handout, edits);
}

void handout_done(struct handout *handout)
{
    strings_done(&handout->names);
    strings_done(&handout->nodes);
    free(handout->cdi_kind);
}

static const char *core_policy(const struct settings *settings)
{
    return settings->no_core_limit ? "disable" : settings->core_policy;
}

/* A loan books no compute, but is still held to what it asked for. */
static int32_t cores_of(const struct share *share, const struct grant *grant)
{
    return share->pod->loan ? share->request->cores : grant->cores;
}

/* HAMi's variables. The limiter goes by the limits file, but programs and people read these. */
static void tell_limits(const struct share *share)
{
    const struct settings *settings = &share->agent->settings;
    Dp__Edits *edits = share->edits;
    for (int i = 0; i < share->request->count; i++) {
        AUTO_FREE char *name = xprintf("CUDA_DEVICE_MEMORY_LIMIT_%d", i);
        edits_env(edits, name, "%dm", share->grants[i].memory);
    }
    edits_env(edits, "CUDA_DEVICE_SM_LIMIT", "%d", cores_of(share, share->grants));
    edits_env(edits, "CUDA_DEVICE_MEMORY_SHARED_CACHE", GUEST_USAGE);
    edits_env(edits, "CUDA_TASK_PRIORITY", "%d", share->request->priority);
    edits_env(edits, "LIBCUDA_LOG_LEVEL", "%" PRId64, settings->limiter_log_level);
    if (settings->memory_scaling > 1)
        edits_env(edits, "CUDA_OVERSUBSCRIBE", "true");
    if (!streq(core_policy(settings), "default"))
        edits_env(edits, "GPU_CORE_UTILIZATION_POLICY", "%s", core_policy(settings));
    edits_env(edits, GRANT_STAMP, "%s/%s", share->pod->uid, share->request->container);
}

static int mount_limiter(const struct share *share, struct error *err)
{
    const struct agent *agent = share->agent;
    const char *state_dir = agent->options.state_dir;
    AUTO(buf) limits = {0};
    buf_printf(&limits, "version 1\n");
    for (const struct grant *grant = share->grants; grant < share->grants + share->request->count;
         grant++)
        buf_printf(&limits, "card %s %d %d\n", grant->uuid, grant->memory, cores_of(share, grant));
    buf_printf(&limits, "policy %s\npriority %d\nlog-level %" PRId64 "\n",
               core_policy(&agent->settings), share->request->priority,
               agent->settings.limiter_log_level);
    AUTO_FREE char *folder =
        store_container_folder(state_dir, share->pod->uid, share->request->container);
    if (store_put_container(folder, limits.data, err) < 0)
        return -1;
    AUTO_FREE char *grant = path_join(folder, "grant"), *usage = path_join(folder, "usage");
    AUTO_FREE char *preload = store_preload_path(state_dir);
    edits_mount(share->edits, GUEST_LIMITER, agent->limiter, true);
    edits_mount(share->edits, GUEST_GRANT, grant, true);
    edits_mount(share->edits, GUEST_USAGE, usage, false);
    if (!share->request->unlimited)
        edits_mount(share->edits, "/etc/ld.so.preload", preload, true);
    return 0;
}

int inject_grant(struct agent *agent, const struct pod *pod, const struct request *request,
                 Dp__Edits *edits, struct error *err)
{
    struct share share = {agent, pod, request, pod->grants.items, .edits = edits};
    while (share.grants->position != request->position)
        share.grants++;
    AUTO(handout) handout = {.pod = pod};
    for (int i = 0; i < request->count; i++) {
        const char *uuid = share.grants[i].uuid;
        AUTO_FREE char *name = card_name(cards_find(&agent->cards, uuid), &agent->settings);
        AUTO_FREE char *node = card_device_node(gpus_find(&agent->gpus, uuid)->facts.minor);
        strings_add(&handout.names, name);
        strings_add(&handout.nodes, node);
    }
    if (uses_cdi(agent) && !(handout.cdi_kind = cdi_provide(agent, &handout.names, err)))
        return -1;
    inject_devices(agent, &handout, edits);
    tell_limits(&share);
    return mount_limiter(&share, err);
}
