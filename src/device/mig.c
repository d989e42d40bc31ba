#include "device/mig.h"

#include <ctype.h>

#include "device/nvml_call.h"

enum { MOST_INDEXES = 64, MOST_LISTED = 64 };

/* A card as it was read, with the driver's names for its parts. */
struct session {
    nvmlDevice_t handle;
    struct mig_card card;
    struct layout *layout;
    unsigned profile_ids[MAX_PROFILES];
    nvmlGpuInstance_t instances[MAX_POSITIONS]; /* by start */
};

/* What a GPU instance holds, and the profile of a compute instance that would fill it. */
struct computes {
    nvmlComputeInstance_t handles[MOST_LISTED];
    unsigned count, slices;
    nvmlComputeInstanceProfileInfo_t largest;
};

void mig_card_done(struct mig_card *card)
{
    layouts_done(&card->layouts);
    for (size_t i = 0; i < LENGTH(card->instances); i++)
        strings_done(&card->instances[i].uuids);
}

static void session_done(struct session *session)
{
    mig_card_done(&session->card);
    nvml_close();
}

char *mig_profile_name(char *text)
{
    char *name = text + (text_starts(text, "MIG ") ? strlen("MIG ") : 0);
    for (char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && *at != '-')
            *at = '.';
    return name;
}

int mig_find_minor(const char *text, const char *key)
{
    size_t length = strlen(key);
    for (const char *line = text; *line; line += strcspn(line, "\n"), line += *line == '\n') {
        if (strncmp(line, key, length) != 0 || line[length] != ' ')
            continue;
        AUTO_FREE char *number = xstrndup(line + length, strcspn(line + length, "\n"));
        int64_t minor;
        return text_to_int(text_trim(number), 0, 1 << 20, &minor) ? (int)minor : -1;
    }
    return -1;
}

static int read_mode(nvmlDevice_t card, bool *ret_on, bool *ret_pending, struct error *err)
{
    unsigned current, pending;
    if (check(CALL(nvmlDeviceGetMigMode, card, &current, &pending), "its MIG mode", err) < 0)
        return -1;
    *ret_on = current == NVML_DEVICE_MIG_ENABLE;
    *ret_pending = pending == NVML_DEVICE_MIG_ENABLE;
    return 0;
}

int mig_set_mode(const char *uuid, bool on, struct error *err)
{
    AUTO(session) session = {0};
    bool current, pending;
    if (nvml_open(uuid, &session.handle, err) < 0 ||
        read_mode(session.handle, &current, &pending, err) < 0)
        return -1;
    if (current == on && pending == on)
        return 0;
    const char *doing = on ? "switching MIG mode on" : "switching MIG mode off";
    if (current != on && nvml_check_idle(session.handle, err) < 0)
        return error_wrap(err, "%s", doing);
    nvmlReturn_t activation = NVML_SUCCESS;
    nvml_pause_xids(); /* the switch can reset the card, which must then be idle */
    nvmlReturn_t result = CALL(nvmlDeviceSetMigMode, session.handle, on, &activation);
    nvml_resume_xids();
    if (check(result, doing, err) < 0)
        return -1;
    if (check(activation, doing, err) < 0)
        return error_wrap(err, "the card needs a reset, or the node a reboot");
    return 0;
}

static int read_computes(nvmlGpuInstance_t instance, struct computes *ret, struct error *err)
{
    *ret = (struct computes){0};
    for (unsigned index = 0; index < MOST_INDEXES; index++) {
        nvmlComputeInstanceProfileInfo_t info;
        nvmlReturn_t result = CALL(nvmlGpuInstanceGetComputeInstanceProfileInfo, instance, index,
                                   NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED, &info);
        if (result == NVML_ERROR_NOT_SUPPORTED)
            continue;
        if (result == NVML_ERROR_INVALID_ARGUMENT && index)
            break;
        unsigned count = 0;
        if (check(result, "reading a compute profile", err) < 0)
            return -1;
        if (info.instanceCount > MOST_LISTED - ret->count)
            return error_set(err, "a compute profile allows %u instances", info.instanceCount);
        if (check(CALL(nvmlGpuInstanceGetComputeInstances, instance, info.id,
                       ret->handles + ret->count, &count),
                  "listing compute instances", err) < 0)
            return -1;
        ret->count += count;
        ret->slices += count * info.sliceCount;
        if (info.sliceCount > ret->largest.sliceCount ||
            (info.sliceCount == ret->largest.sliceCount &&
             info.multiprocessorCount > ret->largest.multiprocessorCount))
            ret->largest = info;
    }
    return 0;
}

static int read_profile(struct session *session, nvmlGpuInstanceProfileInfo_v2_t *info,
                        struct error *err)
{
    nvmlGpuInstancePlacement_t places[MOST_LISTED];
    unsigned count = 0;
    info->name[sizeof info->name - 1] = '\0';
    struct profile profile = {.name = mig_profile_name(info->name),
                              .memory = (int32_t)info->memorySizeMB,
                              .compute = (int32_t)info->sliceCount,
                              .most = (int32_t)info->instanceCount};
    if (check(CALL(nvmlDeviceGetGpuInstancePossiblePlacements_v2, session->handle, info->id, NULL,
                   &count),
              "counting placements", err) < 0 ||
        (count <= LENGTH(places) && check(CALL(nvmlDeviceGetGpuInstancePossiblePlacements_v2,
                                               session->handle, info->id, places, &count),
                                          "listing placements", err) < 0))
        return -1;
    bool fits = count <= LENGTH(places) && info->instanceCount <= MAX_POSITIONS &&
                session->layout->n_profiles < MAX_PROFILES;
    for (unsigned i = 0; fits && i < count; i++) {
        fits = places[i].size && places[i].start + places[i].size <= MAX_POSITIONS;
        profile.size = (int32_t)places[i].size;
        profile.starts |= fits ? 1U << places[i].start : 0;
    }
    if (!fits || !text_is_name(profile.name) || layout_profile(session->layout, profile.name))
        return error_set(err, "the profile \"%s\" is named twice, or is beyond kerf's limits",
                         profile.name);
    session->profile_ids[session->layout->n_profiles] = info->id;
    if (count && profile.most)
        layout_add_profile(session->layout, profile);
    return 0;
}

static int read_instances(struct session *session, size_t profile, struct error *err)
{
    nvmlGpuInstance_t handles[MAX_POSITIONS];
    unsigned count = 0;
    if (check(CALL(nvmlDeviceGetGpuInstances, session->handle, session->profile_ids[profile],
                   handles, &count),
              "listing instances", err) < 0)
        return -1;
    for (unsigned i = 0; i < count; i++) {
        nvmlGpuInstanceInfo_t info;
        if (check(CALL(nvmlGpuInstanceGetInfo, handles[i], &info), "reading an instance", err) < 0)
            return -1;
        unsigned start = info.placement.start;
        if (start >= MAX_POSITIONS || session->instances[start])
            return error_set(err, "its instances changed while they were read");
        session->instances[start] = handles[i];
        session->card.instances[start].id = info.id;
        layout_add_cut(session->layout,
                       (struct cut){.profile = session->layout->profiles[profile].name,
                                    .start = (int32_t)start});
    }
    return 0;
}

static int by_start(const void *a, const void *b)
{
    return ((const struct cut *)a)->start - ((const struct cut *)b)->start;
}

/* Reads the profiles and the GPU instances. */
static int session_start(struct session *session, const char *uuid, struct error *err)
{
    bool on, pending;
    if (nvml_open(uuid, &session->handle, err) < 0 ||
        read_mode(session->handle, &on, &pending, err) < 0)
        return -1;
    struct layout *layout = session->layout =
        layouts_add(&session->card.layouts, (struct layout){.uuid = (char *)uuid});
    for (unsigned index = 0; on && index < MOST_INDEXES; index++) {
        nvmlGpuInstanceProfileInfo_v2_t info = {.version = nvmlGpuInstanceProfileInfo_v2};
        nvmlReturn_t result =
            CALL(nvmlDeviceGetGpuInstanceProfileInfoV, session->handle, index, &info);
        if (result == NVML_ERROR_INVALID_ARGUMENT && index)
            break;
        if (result != NVML_ERROR_NOT_SUPPORTED &&
            (check(result, "reading a profile", err) < 0 || read_profile(session, &info, err) < 0))
            return -1;
    }
    for (size_t i = 0; i < layout->n_profiles; i++)
        if (read_instances(session, i, err) < 0)
            return -1;
    if (layout->n_cuts)
        qsort(layout->cuts, layout->n_cuts, sizeof *layout->cuts, by_start);
    return 0;
}

static int read_devices(struct session *session, struct error *err)
{
    unsigned count = 0;
    if (check(CALL(nvmlDeviceGetMaxMigDeviceCount, session->handle, &count), "counting MIG devices",
              err) < 0)
        return -1;
    for (unsigned index = 0; index < count; index++) {
        nvmlDevice_t device;
        unsigned id, compute_id;
        char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
        nvmlReturn_t result =
            CALL(nvmlDeviceGetMigDeviceHandleByIndex, session->handle, index, &device);
        if (result == NVML_ERROR_NOT_FOUND)
            continue;
        if (check(result, "opening a MIG device", err) ||
            check(CALL(nvmlDeviceGetUUID, device, uuid, sizeof uuid), "a MIG device's UUID", err) ||
            check(CALL(nvmlDeviceGetGpuInstanceId, device, &id), "a MIG device's instance", err) ||
            check(CALL(nvmlDeviceGetComputeInstanceId, device, &compute_id),
                  "a MIG device's compute instance", err))
            return -1;
        if (!text_is_name(uuid))
            return error_set(err, "the UUID \"%s\" is malformed, or of a driver before 470", uuid);
        for (size_t start = 0; start < MAX_POSITIONS; start++) {
            struct mig_instance *instance = &session->card.instances[start];
            if (session->instances[start] && instance->id == id) {
                instance->compute_id = compute_id;
                strings_add(&instance->uuids, uuid);
            }
        }
    }
    return 0;
}

static int read_use(struct session *session, struct error *err)
{
    struct gpu_activity activity = {0};
    int result = nvml_list_processes(session->handle, &activity, err);
    for (size_t c = 0; c < session->layout->n_cuts; c++) {
        struct cut *cut = &session->layout->cuts[c];
        for (size_t p = 0; p < activity.n_processes; p++)
            cut->used |= activity.processes[p].instance == session->card.instances[cut->start].id;
    }
    free(activity.processes);
    return result;
}

int mig_read(const char *uuid, struct mig_card *ret, struct error *err)
{
    AUTO(session) session = {0};
    unsigned minor;
    if (session_start(&session, uuid, err) < 0 || read_devices(&session, err) < 0 ||
        read_use(&session, err) < 0 ||
        check(CALL(nvmlDeviceGetMinorNumber, session.handle, &minor), "its minor number", err) < 0)
        return -1;
    for (size_t c = 0; c < session.layout->n_cuts; c++) {
        struct cut *cut = &session.layout->cuts[c];
        const struct strings *uuids = &session.card.instances[cut->start].uuids;
        struct computes computes;
        if (read_computes(session.instances[cut->start], &computes, err) < 0)
            return -1;
        if (uuids->count == 1 && computes.slices == computes.largest.sliceCount)
            cut->uuid = xstrdup(uuids->items[0]);
    }
    session.card.minor = (int)minor;
    *ret = session.card;
    session.card = (struct mig_card){0};
    return 0;
}

static int destroy(struct session *session, const struct cut *cut, struct error *err)
{
    nvmlGpuInstance_t instance = session->instances[cut->start];
    struct computes computes = {0};
    int result = instance ? read_computes(instance, &computes, err) : 0;
    for (unsigned i = 0; result == 0 && i < computes.count; i++)
        result = check(CALL(nvmlComputeInstanceDestroy, computes.handles[i]),
                       "its compute instance", err);
    if (result < 0 ||
        (instance && check(CALL(nvmlGpuInstanceDestroy, instance), "its GPU instance", err) < 0))
        return error_wrap(err, "destroying the %s at %d", cut->profile, cut->start);
    session->instances[cut->start] = NULL;
    return 0;
}

/* Makes what is missing of a slice. */
static int create(struct session *session, const struct cut *cut, struct error *err)
{
    const struct profile *profile = layout_profile(session->layout, cut->profile);
    if (!profile)
        return error_set(err, "it has no profile %s", cut->profile);
    nvmlGpuInstance_t instance = session->instances[cut->start];
    nvmlGpuInstancePlacement_t place = {(unsigned)cut->start, (unsigned)profile->size};
    unsigned id = session->profile_ids[profile - session->layout->profiles];
    int result = instance ? 0
                          : check(CALL(nvmlDeviceCreateGpuInstanceWithPlacement, session->handle,
                                       id, &place, &instance),
                                  "its GPU instance", err);
    if (result == 0)
        session->instances[cut->start] = instance;
    struct computes computes;
    nvmlComputeInstance_t made;
    if (result < 0 || read_computes(instance, &computes, err) < 0 ||
        (!computes.count &&
         check(CALL(nvmlGpuInstanceCreateComputeInstance, instance, computes.largest.id, &made),
               "its compute instance", err) < 0))
        return error_wrap(err, "making a %s at %d", cut->profile, cut->start);
    return 0;
}

struct step {
    bool creates;
    const struct cut *cut;
};

static int take_step(struct session *session, struct step step, bool backwards, struct error *err)
{
    return (step.creates != backwards ? create : destroy)(session, step.cut, err);
}

int mig_change(const char *uuid, uint64_t doomed, const struct layout *wanted, struct error *err)
{
    AUTO(session) session = {0};
    if (session_start(&session, uuid, err) < 0 || read_use(&session, err) < 0)
        return -1;
    AUTO_FREE struct step *steps = NULL;
    size_t n_steps = 0, taken = 0;
    for (size_t c = 0; c < session.layout->n_cuts; c++) {
        const struct cut *cut = &session.layout->cuts[c];
        if (!(doomed >> cut->start & 1))
            continue;
        if (cut->used)
            return error_set(err, "a process uses the %s at %d", cut->profile, cut->start);
        *APPEND(steps, n_steps) = (struct step){false, cut};
    }
    for (size_t c = 0; wanted && c < wanted->n_cuts; c++) {
        const struct cut *cut = &wanted->cuts[c];
        bool stays = cut->start >= MAX_POSITIONS ||
                     (session.instances[cut->start] && !(doomed >> cut->start & 1));
        if (stays && !layout_cut(session.layout, cut->profile, cut->start))
            return error_set(err, "there is no room for a %s at %d", cut->profile, cut->start);
        if (!stays)
            *APPEND(steps, n_steps) = (struct step){true, cut};
    }
    while (taken < n_steps && take_step(&session, steps[taken], false, err) == 0)
        taken++;
    if (taken == n_steps)
        return 0;
    /* The step that failed may be half done, so it is undone too. */
    struct error undoing, first = *err;
    for (size_t i = taken + 1; i-- > 0;)
        if (take_step(&session, steps[i], true, &undoing) < 0)
            return error_set(err, "%s; and then, to undo that, %s", first.text, undoing.text);
    return -1;
}
