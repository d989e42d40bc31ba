#include "device/nvml.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "device/nvml_call.h"

#define LIBRARY "libnvidia-ml.so.1"

struct nvml_api nvml_api;
pthread_rwlock_t nvml_handles = PTHREAD_RWLOCK_INITIALIZER;

static void *library;
static bool started;
static nvmlEventSet_t events;
static pthread_rwlock_t events_lock = PTHREAD_RWLOCK_INITIALIZER;
static _Atomic int pauses; /* threads that wait to replace `events` */

char *driver_library_folder(const char *root)
{
    static const char *const folders[] = {
        "usr/lib64",
        "usr/lib/x86_64-linux-gnu",
        "usr/lib/aarch64-linux-gnu",
        "lib64",
        "lib/x86_64-linux-gnu",
        "lib/aarch64-linux-gnu",
        "usr/lib",
        "usr/lib/x86_64-linux-gnu/nvidia/current",
    };
    for (size_t i = 0; i < LENGTH(folders); i++) {
        AUTO_FREE char *folder = path_join(root, folders[i]);
        AUTO_FREE char *path = path_join(folder, LIBRARY);
        if (file_exists(path))
            return MOVE(folder);
    }
    return NULL;
}

static int load(const char *root, struct error *err)
{
    /* On the host itself the loader's own search goes first, as for any other program. */
    if (streq(root, "/"))
        library = dlopen(LIBRARY, RTLD_LAZY);
    if (!library) {
        AUTO_FREE char *folder = driver_library_folder(root);
        AUTO_FREE char *path = folder ? path_join(folder, LIBRARY) : NULL;
        library = dlopen(path ? path : LIBRARY, RTLD_LAZY);
        if (!library)
            return path ? error_set(err, "%s", dlerror())
                        : error_set(err, "there is no " LIBRARY " under %s", root);
    }
#define RESOLVE(name) nvml_api.name = dlsym(library, #name);
    CALLS(RESOLVE)
    return 0;
}

int nvml_count(const char *driver_root, unsigned *ret, struct error *err)
{
    if (!library && load(driver_root, err) < 0)
        return -1;
    if (!started) {
        if (check(CALL(nvmlInit_v2), "starting NVML", err) < 0) {
            dlclose(MOVE(library)); /* the driver that comes may bring another version of it */
            return -1;
        }
        started = true;
        if (CALL(nvmlEventSetCreate, &events) != NVML_SUCCESS)
            events = NULL;
    }
    return check(CALL(nvmlDeviceGetCount_v2, ret), "counting the cards", err);
}

static int read_numa_node(const char *host_root, const char *address)
{
    AUTO_FREE char *path = xprintf("%s/sys/bus/pci/devices/%s/numa_node", host_root, address);
    AUTO(buf) text = {0};
    struct error ignored;
    int64_t node = -1;
    if (file_read(path, 32, &text, &ignored) == 0 && text.length)
        text_to_int(text_trim(text.data), 0, 1023, &node);
    return (int)node;
}

int nvml_probe(unsigned index, const char *host_root, struct gpu_facts *ret, struct error *err)
{
    struct gpu_facts facts = {0};
    nvmlMemory_t memory = {0};
    nvmlPciInfo_t pci = {0};
    unsigned minor = 0, mig = UINT_MAX, pending;
    int major = 0, revision = 0;
    if (check(CALL(nvmlDeviceGetHandleByIndex_v2, index, &facts.handle), "opening it", err) < 0)
        return -1;
    nvmlDevice_t card = facts.handle;
    if (check(CALL(nvmlDeviceGetUUID, card, facts.uuid, sizeof facts.uuid), "its UUID", err) ||
        check(CALL(nvmlDeviceGetName, card, facts.name, sizeof facts.name), "its name", err) ||
        check_optional(CALL(nvmlDeviceGetMinorNumber, card, &minor), "its minor number", err) ||
        check_optional(CALL(nvmlDeviceGetPciInfo_v3, card, &pci), "its PCI address", err) ||
        check_optional(CALL(nvmlDeviceGetCudaComputeCapability, card, &major, &revision),
                       "its compute capability", err) ||
        check_optional(CALL(nvmlDeviceGetMigMode, card, &mig, &pending), "its MIG mode", err))
        return -1;
    facts.capability = major * 10 + revision;
    facts.can_mig = mig != UINT_MAX;
    facts.mig = mig == NVML_DEVICE_MIG_ENABLE;
    if (!facts.mig &&
        check_optional(CALL(nvmlDeviceGetMemoryInfo, card, &memory), "its memory", err))
        return -1;
    if (!text_is_name(facts.uuid))
        return error_set(err, "its UUID \"%s\" is malformed", facts.uuid);
    text_make_printable(facts.name);
    if (CALL(nvmlSystemGetDriverVersion, facts.driver, sizeof facts.driver) != NVML_SUCCESS)
        *facts.driver = '\0';
    facts.minor = (int)minor;
    facts.memory = (int64_t)(memory.total >> 20);
    snprintf(facts.address, sizeof facts.address, "%04x:%02x:%02x.0", pci.domain, pci.bus,
             pci.device);
    facts.numa = read_numa_node(host_root, facts.address);
    *ret = facts;
    return 0;
}

int nvml_check_memory(nvmlDevice_t card, struct error *err)
{
    unsigned corrected, uncorrected, pending = 0, failed = 0;
    nvmlEnableState_t retiring = NVML_FEATURE_DISABLED;
    if (check_optional(
            CALL(nvmlDeviceGetRemappedRows, card, &corrected, &uncorrected, &pending, &failed),
            "its remapped rows", err) ||
        check_optional(CALL(nvmlDeviceGetRetiredPagesPendingStatus, card, &retiring),
                       "its retired pages", err))
        return -1;
    if (failed || pending || retiring)
        return error_set(err, "its memory %s",
                         failed ? "cannot be repaired" : "needs a reset of the card");
    return 0;
}

static int count_nvlinks(nvmlDevice_t from, nvmlDevice_t to)
{
    nvmlPciInfo_t peer, remote;
    nvmlEnableState_t active;
    int count = 0;
    if (CALL(nvmlDeviceGetPciInfo_v3, to, &peer) != NVML_SUCCESS)
        return 0;
    for (unsigned link = 0; link < NVML_NVLINK_MAX_LINKS; link++)
        count += CALL(nvmlDeviceGetNvLinkState, from, link, &active) == NVML_SUCCESS && active &&
                 CALL(nvmlDeviceGetNvLinkRemotePciInfo_v2, from, link, &remote) == NVML_SUCCESS &&
                 remote.domain == peer.domain && remote.bus == peer.bus &&
                 remote.device == peer.device;
    return count;
}

int nvml_link_score(nvmlDevice_t a, nvmlDevice_t b)
{
    nvmlGpuTopologyLevel_t level;
    int links = count_nvlinks(a, b);
    if (links != count_nvlinks(b, a) ||
        CALL(nvmlDeviceGetTopologyCommonAncestor, a, b, &level) != NVML_SUCCESS)
        return 0;
    return 60 - (int)level + 100 * links;
}

enum { FIRST_ROOM = 64, MOST_ROOM = 1 << 16 };

/* A process that both computes and draws is in both lists, each time with all of its memory. */
static void add_process(struct gpu_activity *activity, const nvmlProcessInfo_t *info)
{
    for (size_t i = 0; i < activity->n_processes; i++)
        if (activity->processes[i].pid == info->pid)
            return;
    bool known = info->usedGpuMemory != (unsigned long long)NVML_VALUE_NOT_AVAILABLE;
    *APPEND(activity->processes, activity->n_processes) =
        (struct gpu_process){.pid = info->pid,
                             .instance = info->gpuInstanceId,
                             .bytes = known ? info->usedGpuMemory : 0};
}

static nvmlReturn_t list_processes(nvmlDevice_t card, bool graphics, struct gpu_activity *activity)
{
    nvmlReturn_t result = NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned room = FIRST_ROOM; result == NVML_ERROR_INSUFFICIENT_SIZE && room <= MOST_ROOM;
         room *= 4) {
        AUTO_FREE nvmlProcessInfo_t *infos = xcalloc(room, sizeof *infos);
        unsigned count = room;
        result = graphics ? CALL(nvmlDeviceGetGraphicsRunningProcesses_v3, card, &count, infos)
                          : CALL(nvmlDeviceGetComputeRunningProcesses_v3, card, &count, infos);
        for (unsigned i = 0; result == NVML_SUCCESS && i < count; i++)
            add_process(activity, &infos[i]);
    }
    return result;
}

int nvml_list_processes(nvmlDevice_t card, struct gpu_activity *activity, struct error *err)
{
    if (check_optional(list_processes(card, false, activity), "its processes", err) < 0)
        return -1;
    return check_optional(list_processes(card, true, activity), "its processes", err);
}

int nvml_check_idle(nvmlDevice_t card, struct error *err)
{
    struct gpu_activity activity = {0};
    int result = nvml_list_processes(card, &activity, err);
    if (result == 0 && activity.n_processes)
        result = error_set(err, "process %u still uses it", activity.processes->pid);
    free(activity.processes);
    return result;
}

int nvml_open(const char *uuid, nvmlDevice_t *ret, struct error *err)
{
    pthread_rwlock_rdlock(&nvml_handles);
    return check(CALL(nvmlDeviceGetHandleByUUID, uuid, ret), "opening it", err);
}

void nvml_close(void)
{
    pthread_rwlock_unlock(&nvml_handles);
}

/* False if the driver cannot say. */
static bool read_loads(nvmlDevice_t card, unsigned window_ms, struct gpu_activity *activity)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t since =
        (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000 - window_ms * 1000ULL;
    unsigned count = 0;
    nvmlReturn_t result = CALL(nvmlDeviceGetProcessUtilization, card, NULL, &count, since);
    count += FIRST_ROOM;
    AUTO_FREE nvmlProcessUtilizationSample_t *samples = xcalloc(count, sizeof *samples);
    if (result == NVML_ERROR_INSUFFICIENT_SIZE)
        result = CALL(nvmlDeviceGetProcessUtilization, card, samples, &count, since);
    for (size_t p = 0; result == NVML_SUCCESS && p < activity->n_processes; p++) {
        unsigned found = 0, total = 0;
        for (unsigned i = 0; i < count; i++) {
            if (samples[i].pid == activity->processes[p].pid && samples[i].smUtil <= 100) {
                found++;
                total += samples[i].smUtil;
            }
        }
        activity->processes[p].load = found ? total / found : 0;
    }
    return result == NVML_SUCCESS || result == NVML_ERROR_NOT_FOUND; /* the latter: all are idle */
}

int nvml_sample(nvmlDevice_t card, unsigned window_ms, struct gpu_activity *ret, struct error *err)
{
    nvmlMemory_t memory = {0};
    nvmlUtilization_t rates = {0};
    struct gpu_activity activity = {0};
    if (check_optional(CALL(nvmlDeviceGetMemoryInfo, card, &memory), "its memory", err) ||
        check_optional(CALL(nvmlDeviceGetUtilizationRates, card, &rates), "its load", err) ||
        nvml_list_processes(card, &activity, err)) {
        free(activity.processes);
        return -1;
    }
    activity.bytes = memory.used;
    activity.load = rates.gpu;
    activity.knows_loads = !activity.n_processes || read_loads(card, window_ms, &activity);
    *ret = activity;
    return 0;
}

static int watch_xids(nvmlDevice_t card, struct error *err)
{
    unsigned long long types = 0;
    if (check_optional(CALL(nvmlDeviceGetSupportedEventTypes, card, &types), "its events", err) < 0)
        return -1;
    if (!events || !(types & nvmlEventTypeXidCriticalError))
        return 0;
    return check_optional(
        CALL(nvmlDeviceRegisterEvents, card, nvmlEventTypeXidCriticalError, events),
        "watching its Xids", err);
}

int nvml_watch_xids(nvmlDevice_t card, struct error *err)
{
    pthread_rwlock_rdlock(&events_lock);
    int result = watch_xids(card, err);
    pthread_rwlock_unlock(&events_lock);
    return result;
}

void nvml_pause_xids(void)
{
    pauses++;
    pthread_rwlock_wrlock(&events_lock);
    if (events)
        CALL(nvmlEventSetFree, events);
}

void nvml_resume_xids(void)
{
    unsigned count = 0;
    struct error ignored;
    nvmlDevice_t card;
    if (CALL(nvmlEventSetCreate, &events) != NVML_SUCCESS)
        events = NULL;
    CALL(nvmlDeviceGetCount_v2, &count);
    for (unsigned i = 0; i < count; i++)
        if (CALL(nvmlDeviceGetHandleByIndex_v2, i, &card) == NVML_SUCCESS)
            watch_xids(card, &ignored);
    pthread_rwlock_unlock(&events_lock);
    pauses--;
}

int nvml_wait_xid(unsigned timeout_ms, nvmlEventData_t *ret, struct error *err)
{
    enum { TURN_MS = 500 }; /* the longest that a pause has to wait */
    nvmlReturn_t result = NVML_ERROR_TIMEOUT;
    for (unsigned waited = 0; result == NVML_ERROR_TIMEOUT && waited < timeout_ms;
         waited += TURN_MS) {
        while (pauses)
            usleep(10000);
        pthread_rwlock_rdlock(&events_lock);
        result =
            events ? CALL(nvmlEventSetWait_v2, events, ret, TURN_MS) : NVML_ERROR_NOT_SUPPORTED;
        pthread_rwlock_unlock(&events_lock);
    }
    if (result == NVML_SUCCESS)
        return ret->eventType == nvmlEventTypeXidCriticalError;
    return result == NVML_ERROR_TIMEOUT ? 0 : check(result, "waiting for Xids", err);
}
