#include "observer.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "log.h"
#include "os.h"

enum { FIRST_CAPACITY = 512, MAX_CAPACITY = 1 << 16, PROBE_ROUNDS = 6, PROBE_SIZES = 16 };

struct census {
    unsigned count;
    nvmlProcessInfo_t processes[];
};

static struct {
    _Atomic enum { UNTRIED, READY, ABSENT } state;
    _Atomic unsigned pid; /* 0 until known. */
    _Atomic(nvmlDevice_t) handles[N_CARDS];
    bool listed[N_CARDS]; /* We have made a context there, so are no newcomer. */
} observer;

void observer_after_fork(void)
{
    memset(&observer, 0, sizeof observer);
}

static bool ready(void)
{
    if (observer.state == UNTRIED)
        observer.state = REAL(nvmlInit_v2)() ? ABSENT : READY;
    return observer.state == READY;
}

static nvmlDevice_t handle_of(const struct card *card)
{
    nvmlDevice_t handle = observer.handles[card->index];
    if (!handle && ready() && !REAL(nvmlDeviceGetHandleByUUID)(card->uuid, &handle))
        observer.handles[card->index] = handle;
    return observer.handles[card->index];
}

int observer_index(const char *uuid)
{
    unsigned count;
    if (!ready() || REAL(nvmlDeviceGetCount_v2)(&count))
        return -1;
    for (unsigned i = 0; i < count; i++) {
        nvmlDevice_t handle;
        char text[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
        if (!REAL(nvmlDeviceGetHandleByIndex_v2)(i, &handle) &&
            !REAL(nvmlDeviceGetUUID)(handle, text, sizeof text) && strcmp(text, uuid) == 0)
            return (int)i;
    }
    return -1;
}

static struct census *take_census(const struct card *card)
{
    nvmlDevice_t handle = handle_of(card);
    for (unsigned capacity = FIRST_CAPACITY; handle && capacity <= MAX_CAPACITY; capacity *= 8) {
        struct census *census = malloc(sizeof *census + capacity * sizeof *census->processes);
        if (!census)
            break;
        census->count = capacity;
        nvmlReturn_t result = REAL(nvmlDeviceGetComputeRunningProcesses_v3)(handle, &census->count,
                                                                            census->processes);
        if (!result)
            return census;
        free(census);
        if (result != NVML_ERROR_INSUFFICIENT_SIZE)
            break;
    }
    return NULL;
}

static const nvmlProcessInfo_t *census_find(const struct census *census, unsigned pid)
{
    for (unsigned i = 0; census && i < census->count; i++)
        if (census->processes[i].pid == pid)
            return &census->processes[i];
    return NULL;
}

struct census *observer_census(const struct card *card)
{
    return observer.pid ? NULL : take_census(card);
}

/* Allocates and frees a telltale amount, and returns how many suspects' memory did the same. If any
 * did, only those are kept.
 */
static unsigned narrow(const struct card *card, struct census *suspects)
{
    uint64_t bytes = 2 * MIB * (1 + os_clock(CLOCK_MONOTONIC) / MICROSECOND % PROBE_SIZES);
    CUdeviceptr pointer;
    if (REAL(cuMemAlloc_v2)(&pointer, bytes))
        return 0;
    struct census *during = take_census(card);
    REAL(cuMemFree_v2)(pointer);
    struct census *after = take_census(card);

    unsigned kept = 0;
    for (unsigned i = 0; i < suspects->count; i++) {
        const nvmlProcessInfo_t *high = census_find(during, suspects->processes[i].pid);
        const nvmlProcessInfo_t *low = census_find(after, suspects->processes[i].pid);
        if (high && low && high->usedGpuMemory - low->usedGpuMemory == bytes)
            suspects->processes[kept++] = *low;
    }
    if (kept > 0)
        suspects->count = kept;
    free(during);
    free(after);
    return kept;
}

static unsigned find_newcomer(const struct card *card, const struct census *before,
                              struct census *suspects, CUcontext context)
{
    unsigned kept = 0;
    for (unsigned i = 0; !observer.listed[card->index] && i < suspects->count; i++)
        if (!census_find(before, suspects->processes[i].pid))
            suspects->processes[kept++] = suspects->processes[i];
    observer.listed[card->index] = true;
    /* With no newcomer, the driver listed us before the context, and anyone may be us. */
    bool all_new = kept > 0;
    if (all_new)
        suspects->count = kept;
    if (all_new && census_find(suspects, (unsigned)getpid()))
        return (unsigned)getpid();

    bool sure = all_new && suspects->count == 1;
    if (!sure && suspects->count > 0 && !REAL(cuCtxPushCurrent_v2)(context)) {
        RELAX_CAPTURE();
        for (unsigned round = 0; round < PROBE_ROUNDS && !sure; round++)
            sure = narrow(card, suspects) == 1;
        REAL(cuCtxPopCurrent_v2)(&context);
    }
    return sure ? suspects->processes[0].pid : 0;
}

void observer_identify(const struct card *card, struct census *before, CUcontext context)
{
    struct census *after = before && context ? take_census(card) : NULL;
    if (after)
        observer.pid = find_newcomer(card, before, after, context);
    if (context && !observer.pid)
        log_at(LOG_WARNING, "NVML does not show this process: its context and code are not "
                            "measured, and beside a busy neighbour it gets less than its share");
    free(before);
    free(after);
}

bool observer_memory(const struct card *card, uint64_t *bytes)
{
    struct census *census = observer.pid ? take_census(card) : NULL;
    const nvmlProcessInfo_t *self = census_find(census, observer.pid);
    *bytes = self ? self->usedGpuMemory : 0;
    bool known = census && *bytes != (uint64_t)NVML_VALUE_NOT_AVAILABLE;
    free(census);
    return known;
}

bool observer_load(const struct card *card, uint64_t *since, double *load)
{
    nvmlDevice_t handle = observer.pid ? handle_of(card) : NULL;
    unsigned count = 0, found = 0, percent = 0;
    if (!handle || REAL(nvmlDeviceGetProcessUtilization)(handle, NULL, &count, *since) !=
                       NVML_ERROR_INSUFFICIENT_SIZE)
        return false;
    count += FIRST_CAPACITY; /* Others may start meanwhile. */
    nvmlProcessUtilizationSample_t *samples = calloc(count, sizeof *samples);
    if (!samples || REAL(nvmlDeviceGetProcessUtilization)(handle, samples, &count, *since))
        count = 0;
    for (unsigned i = 0; i < count; i++) {
        if (samples[i].pid != observer.pid || samples[i].smUtil > 100)
            continue;
        found++;
        percent += samples[i].smUtil;
        if (samples[i].timeStamp > *since)
            *since = samples[i].timeStamp;
    }
    free(samples);
    *load = found ? percent / 100.0 / found : 0;
    return found > 0;
}
