#include "device/nvml.h"

#include <dlfcn.h>

#include "base/file.h"

#define LIBRARY "libnvidia-ml.so.1"

#define CALLS(X)                        \
    X(nvmlInit_v2)                      \
    X(nvmlErrorString)                  \
    X(nvmlDeviceGetCount_v2)            \
    X(nvmlDeviceGetHandleByIndex_v2)    \
    X(nvmlDeviceGetUUID)                \
    X(nvmlDeviceGetName)                \
    X(nvmlDeviceGetMinorNumber)         \
    X(nvmlDeviceGetMemoryInfo)          \
    X(nvmlDeviceGetPciInfo_v3)          \
    X(nvmlDeviceGetMigMode)             \
    X(nvmlDeviceGetSupportedEventTypes) \
    X(nvmlDeviceRegisterEvents)         \
    X(nvmlEventSetCreate)               \
    X(nvmlEventSetWait_v2)

#define POINTER(name) __typeof__(name) *(name);
static struct {
    CALLS(POINTER)
} api;

static void *library;
static bool started;
static nvmlEventSet_t events;

/* A function that this driver lacks fails like any other call. */
#define CALL(name, ...) (api.name ? api.name(__VA_ARGS__) : NVML_ERROR_FUNCTION_NOT_FOUND)

static int check(nvmlReturn_t result, const char *doing, struct error *err)
{
    if (result == NVML_SUCCESS)
        return 0;
    return error_set(err, "%s: %s (NVML error %d)", doing,
                     api.nvmlErrorString ? api.nvmlErrorString(result) : "failed", (int)result);
}

/* For what some cards or drivers cannot do. */
static int check_optional(nvmlReturn_t result, const char *doing, struct error *err)
{
    bool absent = result == NVML_ERROR_NOT_SUPPORTED || result == NVML_ERROR_FUNCTION_NOT_FOUND;
    return absent ? 0 : check(result, doing, err);
}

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
#define RESOLVE(name) api.name = dlsym(library, #name);
    CALLS(RESOLVE)
    return 0;
}

int nvml_count(const char *driver_root, unsigned *ret, struct error *err)
{
    if (!library && load(driver_root, err) < 0)
        return -1;
    if (!started) {
        if (check(CALL(nvmlInit_v2), "starting NVML", err) < 0)
            return -1;
        started = true;
        if (CALL(nvmlEventSetCreate, &events) != NVML_SUCCESS)
            events = NULL;
    }
    return check(CALL(nvmlDeviceGetCount_v2, ret), "counting the cards", err);
}

static int read_numa_node(const char *host_root, const nvmlPciInfo_t *pci)
{
    AUTO_FREE char *path = xprintf("%s/sys/bus/pci/devices/%04x:%02x:%02x.0/numa_node", host_root,
                                   pci->domain, pci->bus, pci->device);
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
    unsigned minor = 0, mig = NVML_DEVICE_MIG_DISABLE, pending;
    if (check(CALL(nvmlDeviceGetHandleByIndex_v2, index, &facts.handle), "opening it", err) < 0)
        return -1;
    nvmlDevice_t card = facts.handle;
    if (check(CALL(nvmlDeviceGetUUID, card, facts.uuid, sizeof facts.uuid), "its UUID", err) ||
        check(CALL(nvmlDeviceGetName, card, facts.name, sizeof facts.name), "its name", err) ||
        check_optional(CALL(nvmlDeviceGetMinorNumber, card, &minor), "its minor number", err) ||
        check_optional(CALL(nvmlDeviceGetPciInfo_v3, card, &pci), "its PCI address", err) ||
        check_optional(CALL(nvmlDeviceGetMigMode, card, &mig, &pending), "its MIG mode", err))
        return -1;
    facts.mig = mig == NVML_DEVICE_MIG_ENABLE;
    if (!facts.mig &&
        check_optional(CALL(nvmlDeviceGetMemoryInfo, card, &memory), "its memory", err))
        return -1;
    if (!text_is_name(facts.uuid))
        return error_set(err, "its UUID \"%s\" is malformed", facts.uuid);
    text_make_printable(facts.name);
    facts.minor = (int)minor;
    facts.memory = (int64_t)(memory.total >> 20);
    facts.numa = read_numa_node(host_root, &pci);
    *ret = facts;
    return 0;
}

int nvml_watch_xids(nvmlDevice_t card, struct error *err)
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

int nvml_wait_xid(unsigned timeout_ms, nvmlEventData_t *ret, struct error *err)
{
    nvmlReturn_t result =
        events ? CALL(nvmlEventSetWait_v2, events, ret, timeout_ms) : NVML_ERROR_NOT_SUPPORTED;
    if (result == NVML_SUCCESS)
        return ret->eventType == nvmlEventTypeXidCriticalError;
    return result == NVML_ERROR_TIMEOUT ? 0 : check(result, "waiting for Xids", err);
}
