#include "agent/cdi.h"
#include "agent/inject.h"
#include "agent/slices/slices.h"
#include "base/file.h"
#include "device/mps.h"

#define CAP_NODE "/dev/nvidia-caps/nvidia-cap%d"

struct slice {
    struct stock *stock; /* NULL if there is no such slice */
    const struct layout *layout;
    const struct cut *cut;
};

/* By kubelet's ID, or by a booking's. */
static struct slice find_slice(const struct slices *slices, const char *name)
{
    for_each_stock(stock, slices)
    {
        const struct layout *layout = stock_layout(stock);
        for_each_cut(cut, layout)
        {
            AUTO_FREE char *id = cut_id(layout, cut);
            if ((layout->mps || cut->uuid) && (streq(id, name) || streq(cut->uuid, name)))
                return (struct slice){stock, layout, cut};
        }
    }
    return (struct slice){0};
}

/* With no `position`, by any of its containers. */
static bool has_booked(const struct pod *pod, struct slice slice, const uint16_t *position)
{
    AUTO_FREE char *id = cut_id(slice.layout, slice.cut);
    for (size_t i = 0; i < pod->grants.count; i++)
        if (streq(pod->grants.items[i].uuid, id) &&
            (!position || pod->grants.items[i].position == *position))
            return true;
    return false;
}

static const struct pod *find_rival(const struct admission *admission, const struct pod *pod,
                                    struct slice slice)
{
    for (size_t i = 0; i < admission->n_pods && !has_booked(pod, slice, NULL); i++)
        if (has_booked(admission->pods[i], slice, NULL))
            return admission->pods[i];
    return NULL;
}

/* The container's own booking comes first, and then whatever nobody else has booked. */
void handout_steer(void *arg, const struct admission *admission, const struct caller *caller,
                   const struct strings *available, size_t wanted, struct strings *out)
{
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < available->count && out->count < wanted; i++) {
            struct slice slice = find_slice(arg, available->items[i]);
            if (!slice.stock || strings_has(out, available->items[i]))
                continue;
            const struct seat *seat = &slice.stock->seats[slice.cut->start];
            if (round == 0 ? has_booked(caller->pod, slice, &caller->request->position)
                           : seat->stage == STAGE_OFFERED && !seat->busy &&
                                 !find_rival(admission, caller->pod, slice))
                strings_add(out, available->items[i]);
        }
    }
}

static const char *runtime_name(struct slice slice)
{
    return slice.layout->mps ? slice.stock->uuid : slice.cut->uuid;
}

static int add_slice(const struct slices *slices, struct slice slice, struct handout *handout,
                     struct error *err)
{
    const struct settings *settings = &slices->agent->settings;
    const int *caps = slice.stock->seats[slice.cut->start].caps;
    AUTO_FREE char *node = card_device_node(slice.stock->now.minor);
    if (strings_has(&handout->names, runtime_name(slice)))
        return 0;
    strings_add(&handout->names, runtime_name(slice));
    if (!strings_has(&handout->nodes, node))
        strings_add(&handout->nodes, node);
    for (size_t i = 0; !slice.layout->mps && i < 2; i++) {
        if (caps[i] < 0 && (settings->pass_device_specs || uses_cdi(slices->agent)))
            return error_set(err, "/proc/driver/nvidia-caps/mig-minors has no line for %s",
                             slice.cut->uuid);
        *APPEND(handout->nodes.items, handout->nodes.count) = xprintf(CAP_NODE, caps[i]);
    }
    return 0;
}

/* Its threads are in proportion to its memory. The daemon has one card, so that is device 0. */
static void add_mps(struct slice slice, Dp__Edits *edits)
{
    int64_t memory = mps_memory(slice.cut->profile), all = max64(slice.layout->memory, memory);
    AUTO_FREE char *folder = path_join(mps_dir, slice.stock->uuid);
    AUTO_FREE char *pipes = path_join(folder, MPS_PIPES), *shared = path_join(folder, MPS_MEMORY);
    edits_env(edits, "CUDA_MPS_PIPE_DIRECTORY", MPS_GUEST_PIPES);
    edits_env(edits, "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", "0=%dM", (int)memory);
    edits_env(edits, "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "%d",
              (int)((100 * memory + all - 1) / all));
    edits_mount(edits, MPS_GUEST_PIPES, pipes, false);
    edits_mount(edits, MPS_GUEST_MEMORY, shared, false);
}

static int check_slice(const struct slices *slices, const struct admission *admission,
                       const struct pod *pod, struct slice slice, const char *id, struct error *err)
{
    if (!slice.stock || slice.stock->seats[slice.cut->start].stage != STAGE_OFFERED)
        return error_set(err, "the slice %.64s is being destroyed", id);
    if (!stock_is_healthy(slices, slice.stock))
        return error_set(err, "the card of the slice %.64s is unhealthy", id);
    const struct pod *rival = find_rival(admission, pod, slice);
    if (rival)
        return error_set(
            err, "the slice %.64s is booked for pod %s/%s; let kerf's scheduler place this one", id,
            rival->namespace, rival->name);
    return 0;
}

/* Of several answers for one container, kubelet keeps one value of each variable. */
static int add_other_kinds(const struct slices *slices, const struct admission *admission,
                           const struct caller *caller, struct handout *handout, struct error *err)
{
    for (size_t p = 0; p < admission->n_bookings; p++) {
        for (size_t g = 0; admission->pods[p] == caller->pod && g < admission->bookings[p].count;
             g++) {
            const struct grant *grant = &admission->bookings[p].items[g];
            struct slice slice = find_slice(slices, grant->uuid);
            if (slice.stock && grant->position == caller->request->position &&
                !has_booked(caller->pod, slice, NULL) && add_slice(slices, slice, handout, err) < 0)
                return -1;
        }
    }
    return 0;
}

int handout_grant(void *arg, const struct admission *admission, const struct caller *caller,
                  const Dp__Ids *ids, Dp__Edits *edits, struct error *err)
{
    struct slices *slices = arg;
    AUTO(handout) handout = {.pod = caller->pod, .cdi_kind = xstrdup(SLICES_CDI_KIND)};
    if (caller->pod->fault)
        return error_set(err, "%s", caller->pod->fault);
    for (size_t i = 0; i < ids->n_ids; i++) {
        struct slice slice = find_slice(slices, ids->ids[i]);
        if (check_slice(slices, admission, caller->pod, slice, ids->ids[i], err) < 0 ||
            add_slice(slices, slice, &handout, err) < 0)
            return -1;
    }
    if (add_other_kinds(slices, admission, caller, &handout, err) < 0 ||
        handout_write_cdi(slices, err) < 0)
        return -1;
    inject_devices(slices->agent, &handout, edits);
    for (size_t i = 0; i < ids->n_ids; i++) {
        struct slice slice = find_slice(slices, ids->ids[i]);
        if (!slice.stock)
            continue;
        set_string(&slice.stock->seats[slice.cut->start].holder, caller->pod->uid);
        if (slice.layout->mps)
            add_mps(slice, edits);
    }
    slices_wake(slices, 0);
    return 0;
}

/* The driver makes a capability's node only on demand, so the spec does not count on the host's. */
static json_t *describe_slice(const struct slices *slices, struct slice slice)
{
    const struct agent_options *options = &slices->agent->options;
    const int *caps = slice.stock->seats[slice.cut->start].caps;
    AUTO_FREE char *card = card_device_node(slice.stock->now.minor);
    json_t *nodes = json_pack("[o]", cdi_node(options, card));
    for (size_t i = 0; !slice.layout->mps && i < 2 && caps[i] >= 0; i++) {
        AUTO_FREE char *path = xprintf(CAP_NODE, caps[i]);
        json_t *node = cdi_node(options, path);
        if (slices->caps_major)
            json_object_update_new(node, json_pack("{ss si si}", "type", "c", "major",
                                                   slices->caps_major, "minor", caps[i]));
        json_array_append_new(nodes, node);
    }
    return json_pack("{ss s{so}}", "name", runtime_name(slice), "containerEdits", "deviceNodes",
                     nodes);
}

int handout_write_cdi(struct slices *slices, struct error *err)
{
    /* Before every card is known, a running container's device would go missing from the file. */
    if (!uses_cdi(slices->agent) || (!slices->cdi_devices && !modes_are_settled(slices)))
        return 0;
    AUTO_JSON *devices = json_array();
    for_each_stock(stock, slices)
    {
        const struct layout *layout = stock_layout(stock);
        for_each_cut(cut, layout) if (layout->mps ? cut == layout->cuts : cut->uuid != NULL)
            json_array_append_new(devices,
                                  describe_slice(slices, (struct slice){stock, layout, cut}));
    }
    if (json_equal(devices, slices->cdi_devices))
        return 0;
    if (cdi_write(&slices->agent->options, "kerf-slices.json", SLICES_CDI_KIND, devices, err) < 0)
        return -1;
    json_decref(slices->cdi_devices);
    slices->cdi_devices = MOVE(devices);
    return 0;
}
