#include "observer.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "log.h"
#include "os.h"

/* Optional queries may take a tenth of the time, after a first second of them. */
#define QUERY_BURST SECOND
enum { TIME_PER_QUERY = 10 };

enum { FIRST_SAMPLES = 64 };
enum { FIRST_CAPACITY = 512, MAX_CAPACITY = 1 << 16, MAX_PROBES = 6, PROBE_SIZES = 16 };

struct process_list {
    unsigned count;
    nvmlProcessInfo_t processes[];
};

static struct {
    _Atomic enum { UNTRIED, READY, ABSENT } state;
    _Atomic unsigned pid; /* 0 until known. */
    _Atomic(nvmlDevice_t) handles[N_CARDS];
    _Atomic unsigned host_pid, warned;
    _Atomic bool hides_memory;
    _Atomic uint64_t queries_paid_at;
    bool listed[N_CARDS]; /* We have had a context there, so will not be new in NVML's list. */
} observer;

void observer_after_fork(void)
{
    memset(&observer, 0, sizeof observer);
}

bool observer_has_time(void)
{
    return observer.queries_paid_at <=
           os_clock(CLOCK_MONOTONIC_COARSE) + QUERY_BURST * TIME_PER_QUERY;
}

static void pay_for_query(uint64_t start)
{
    uint64_t now = os_clock(CLOCK_MONOTONIC), paid_at = observer.queries_paid_at;
    observer.queries_paid_at = max64(paid_at, start) + (now - start) * TIME_PER_QUERY;
}

void observer_warn_once(enum missing_data missing)
{
    static const char *const texts[] = {
        [MISSING_MEMORY] = "NVML does not show this process's memory, and no agent does: a context "
                           "is charged by estimate, and code not at all",
        [MISSING_UTILIZATION] =
            "NVML does not show this process's load: its compute share rests on "
            "CUDA's events alone, and may be less exact",
    };
    unsigned bit = 1U << missing;
    if (!(atomic_fetch_or(&observer.warned, bit) & bit))
        log_at(LOG_WARNING, "%s", texts[missing]);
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

static struct process_list *list_processes(const struct card *card)
{
    nvmlDevice_t handle = handle_of(card);
    for (unsigned capacity = FIRST_CAPACITY; handle && capacity <= MAX_CAPACITY; capacity *= 8) {
        struct process_list *list = malloc(sizeof *list + capacity * sizeof *list->processes);
        if (!list)
            break;
        list->count = capacity;
        uint64_t start = os_clock(CLOCK_MONOTONIC);
        nvmlReturn_t result =
            REAL(nvmlDeviceGetComputeRunningProcesses_v3)(handle, &list->count, list->processes);
        pay_for_query(start);
        if (!result)
            return list;
        free(list);
        if (result != NVML_ERROR_INSUFFICIENT_SIZE)
            break;
    }
    return NULL;
}

static const nvmlProcessInfo_t *find_process(const struct process_list *list, unsigned pid)
{
    for (unsigned i = 0; list && i < list->count; i++)
        if (list->processes[i].pid == pid)
            return &list->processes[i];
    return NULL;
}

struct process_list *observer_list_processes(const struct card *card)
{
    if (observer.pid || observer.hides_memory)
        return NULL;
    return list_processes(card);
}

/*
 * Allocates and frees a random amount, and returns the number of candidates whose memory changed by
 * just that amount. If there are any, the other candidates are dropped.
 */
static unsigned narrow_candidates(const struct card *card, struct process_list *candidates)
{
    uint64_t bytes = 2 * MIB * (1 + os_clock(CLOCK_MONOTONIC) / MICROSECOND % PROBE_SIZES);
    CUdeviceptr pointer;
    if (REAL(cuMemAlloc_v2)(&pointer, bytes))
        return 0;
    struct process_list *during = list_processes(card);
    REAL(cuMemFree_v2)(pointer);
    struct process_list *after = list_processes(card);

    unsigned kept = 0;
    for (unsigned i = 0; i < candidates->count; i++) {
        const nvmlProcessInfo_t *high = find_process(during, candidates->processes[i].pid);
        const nvmlProcessInfo_t *low = find_process(after, candidates->processes[i].pid);
        if (high && low && high->usedGpuMemory - low->usedGpuMemory == bytes)
            candidates->processes[kept++] = *low;
    }
    if (kept > 0)
        candidates->count = kept;
    free(during);
    free(after);
    return kept;
}

/* Returns the PID under which NVML lists this process, or 0 if that cannot be told. */
static unsigned find_own_pid(const struct card *card, const struct process_list *before,
                             struct process_list *candidates, CUcontext context)
{
    unsigned kept = 0;
    for (unsigned i = 0; !observer.listed[card->index] && i < candidates->count; i++)
        if (!find_process(before, candidates->processes[i].pid))
            candidates->processes[kept++] = candidates->processes[i];
    observer.listed[card->index] = true;
    /* If no process is new, NVML listed us before we had the context, and any of them may be us. */
    bool all_new = kept > 0;
    if (all_new)
        candidates->count = kept;
    if (all_new && find_process(candidates, (unsigned)getpid()))
        return (unsigned)getpid();

    bool sure = all_new && candidates->count == 1;
    if (!sure && candidates->count > 0 && !REAL(cuCtxPushCurrent_v2)(context)) {
        RELAX_CAPTURE();
        for (unsigned probe = 0; probe < MAX_PROBES && !sure; probe++)
            sure = narrow_candidates(card, candidates) == 1;
        REAL(cuCtxPopCurrent_v2)(&context);
    }
    if (!sure)
        return 0;
    return candidates->processes[0].pid;
}

static bool shows_memory(const nvmlProcessInfo_t *process)
{
    return process && process->usedGpuMemory > 0 &&
           process->usedGpuMemory != (unsigned long long)NVML_VALUE_NOT_AVAILABLE;
}

void observer_identify(const struct card *card, struct process_list *before, CUcontext context)
{
    struct process_list *after = NULL;
    if (before && context)
        after = list_processes(card);
    /* A context takes memory, so a figure of 0 bytes means that the driver withholds it. */
    const nvmlProcessInfo_t *same_pid = find_process(after, (unsigned)getpid());
    if (same_pid && !shows_memory(same_pid))
        observer.pid = same_pid->pid;
    else if (after)
        observer.pid = find_own_pid(card, before, after, context);
    if (context && (after || !observer.pid))
        observer.hides_memory = !observer.pid || !shows_memory(find_process(after, observer.pid));
    if (observer.hides_memory && !container_has_agent())
        observer_warn_once(MISSING_MEMORY);
    free(before);
    free(after);
}

bool observer_hides_memory(void)
{
    return observer.hides_memory;
}

bool observer_memory(const struct card *card, uint64_t *bytes)
{
    struct process_list *list = NULL;
    if (observer.pid && !observer.hides_memory)
        list = list_processes(card);
    const nvmlProcessInfo_t *self = find_process(list, observer.pid);
    *bytes = self ? self->usedGpuMemory : 0;
    bool known = list && *bytes != (uint64_t)NVML_VALUE_NOT_AVAILABLE;
    free(list);
    return known;
}

bool observer_card_memory(const struct card *card, uint64_t *bytes)
{
    nvmlDevice_t handle = handle_of(card);
    nvmlMemory_t memory;
    if (!handle || REAL(nvmlDeviceGetMemoryInfo)(handle, &memory))
        return false;
    *bytes = memory.used;
    return true;
}

bool observer_report(const struct card *card, struct process_report *report)
{
    return sources_read_report(container_sources(), card->index, report);
}

struct own_pids observer_own_pids(const struct card *card)
{
    /* The report may still be that of a dead process that had our id, so it is read each time. */
    struct process_report report;
    if (observer_report(card, &report))
        observer.host_pid = report.host_pid;
    return (struct own_pids){observer.pid, observer.host_pid};
}

bool observer_utilization(const struct card *card, uint64_t since_us,
                          struct utilization_window *window)
{
    *window = (struct utilization_window){.until_us = since_us};
    nvmlDevice_t handle = handle_of(card);
    nvmlReturn_t result = NVML_ERROR_NOT_SUPPORTED;
    uint64_t start = os_clock(CLOCK_MONOTONIC);
    unsigned count = 0;
    if (handle)
        result = REAL(nvmlDeviceGetProcessUtilization)(handle, NULL, &count, since_us);
    count += FIRST_SAMPLES; /* Others may start meanwhile. */
    if (result == NVML_ERROR_INSUFFICIENT_SIZE &&
        (window->samples = malloc(count * sizeof *window->samples)))
        result = REAL(nvmlDeviceGetProcessUtilization)(handle, window->samples, &count, since_us);
    pay_for_query(start);
    if (result == NVML_ERROR_NOT_SUPPORTED || result == NVML_ERROR_FUNCTION_NOT_FOUND)
        observer_warn_once(MISSING_UTILIZATION);

    for (unsigned i = 0; !result && window->samples && i < count; i++) {
        nvmlProcessUtilizationSample_t sample = window->samples[i];
        if (sample.timeStamp <= since_us || sample.smUtil > 100)
            continue;
        window->samples[window->count++] = sample;
        window->until_us = max64(sample.timeStamp, window->until_us);
    }
    return window->count > 0;
}
