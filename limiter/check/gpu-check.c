/* The measurements behind `make check-gpu` and `make bench`. Each command uses the first card. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "../../sim/client.h"
#include "nvidia/nvml.h"

#define NVML(name) ((__typeof__(&(name)))client_symbol("libnvidia-ml.so.1", #name))
#define MIB ((size_t)1 << 20)

static bool failed;

static void verdict(bool good, const char *what)
{
    printf("%s  %s\n", good ? "ok  " : "FAIL", what);
    failed |= !good;
}

static nvmlDevice_t nvml_device(CUdevice device)
{
    CUuuid bytes;
    char uuid[GPU_UUID_SIZE];
    nvmlDevice_t handle;
    MUST(cuDeviceGetUuid, &bytes, device);
    gpu_uuid_format(&bytes, uuid);
    return NVML(nvmlInit_v2)() || NVML(nvmlDeviceGetHandleByUUID)(uuid, &handle) ? NULL : handle;
}

static void inventory(char **args)
{
    (void)args;
    int count;
    MUST(cuDeviceGetCount, &count);
    for (int i = 0; i < count; i++) {
        char name[NVML_DEVICE_NAME_V2_BUFFER_SIZE] = "?", line[256];
        char version[NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE] = "?";
        nvmlMemory_t memory = {0};
        nvmlPciInfo_t pci = {0};
        nvmlDevice_t card = nvml_device(i);
        bool good = card && !NVML(nvmlDeviceGetName)(card, name, sizeof name) &&
                    !NVML(nvmlSystemGetDriverVersion)(version, sizeof version) &&
                    !NVML(nvmlDeviceGetMemoryInfo)(card, &memory) &&
                    !NVML(nvmlDeviceGetPciInfo_v3)(card, &pci);
        snprintf(line, sizeof line, "card %d: %s, %llu MiB, at %s, driver %s", i, name,
                 memory.total / MIB, pci.busId, version);
        verdict(good, line);
    }
}

/* Each allocates this much, frees it again, and returns what the allocation returned. */

static CUresult try_plain(size_t bytes)
{
    CUdeviceptr pointer;
    CUresult result = CU(cuMemAlloc_v2)(&pointer, bytes);
    return result ? result : CU(cuMemFree_v2)(pointer);
}

static CUresult try_pitched(size_t bytes)
{
    CUdeviceptr pointer;
    size_t pitch;
    CUresult result = CU(cuMemAllocPitch_v2)(&pointer, &pitch, MIB - 4, bytes / MIB, 4);
    return result ? result : CU(cuMemFree_v2)(pointer);
}

static CUresult try_managed(size_t bytes)
{
    CUdeviceptr pointer;
    CUresult result = CU(cuMemAllocManaged)(&pointer, bytes, CU_MEM_ATTACH_GLOBAL);
    return result ? result : CU(cuMemFree_v2)(pointer);
}

static CUresult try_ordered_on(size_t bytes, CUstream stream)
{
    CUdeviceptr pointer;
    CUresult result = CU(cuMemAllocAsync)(&pointer, bytes, stream);
    return result ? result : CU(cuMemFreeAsync)(pointer, stream);
}

static CUresult try_ordered(size_t bytes)
{
    return try_ordered_on(bytes, NULL);
}

static CUresult try_virtual(size_t bytes)
{
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp prop = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUresult result = CU(cuMemCreate)(&handle, bytes, &prop, 0);
    return result ? result : CU(cuMemRelease)(handle);
}

static CUresult try_array(size_t bytes)
{
    CUarray array;
    CUDA_ARRAY_DESCRIPTOR shape = {MIB / 64, bytes / MIB * 4, CU_AD_FORMAT_FLOAT, 4};
    CUresult result = CU(cuArrayCreate_v2)(&array, &shape);
    return result ? result : CU(cuArrayDestroy)(array);
}

static CUstream begin_graph(void)
{
    CUstream stream;
    MUST(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    MUST(cuStreamBeginCapture_v2, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    return stream;
}

static CUgraphExec end_graph(CUstream stream)
{
    CUgraph graph;
    CUgraphExec exec;
    MUST(cuStreamEndCapture, stream, &graph);
    MUST(cuGraphInstantiateWithFlags, &exec, graph, 0);
    return exec;
}

static CUresult try_graph(size_t bytes)
{
    CUstream stream = begin_graph();
    CUresult result = try_ordered_on(bytes, stream);
    CUgraphExec exec = end_graph(stream);
    result = result ? result : CU(cuGraphLaunch)(exec, stream);
    MUST(cuStreamSynchronize, stream);
    MUST(cuGraphExecDestroy, exec);
    MUST(cuDeviceGraphMemTrim, 0);
    return result;
}

/* Run it under a limit of args[0] MiB. */
static void memory(char **args)
{
    static const struct {
        const char *name;
        CUresult (*attempt)(size_t bytes);
    } kinds[] = {
        {"plain", try_plain},     {"pitched", try_pitched},
        {"managed", try_managed}, {"stream-ordered", try_ordered},
        {"virtual", try_virtual}, {"array", try_array},
        {"graph", try_graph},
    };
    size_t limit = strtoul(args[0], NULL, 10) * MIB, at_start, total, at_end;
    nvmlMemory_t view = {0};
    char line[128];
    MUST(cuMemGetInfo_v2, &at_start, &total);
    NVML(nvmlDeviceGetMemoryInfo)(nvml_device(0), &view);
    verdict(total == limit && view.total == limit, "CUDA and NVML show the limit as the total");
    snprintf(line, sizeof line, "the context is charged: %zu MiB", (total - at_start) / MIB);
    verdict(at_start < total, line);

    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        bool good = kinds[i].attempt(limit + 2 * MIB) == CUDA_ERROR_OUT_OF_MEMORY;
        for (int round = 0; round < 8; round++)
            good &= kinds[i].attempt(limit / 4) == CUDA_SUCCESS;
        MUST(cuCtxSynchronize, );
        MUST(cuMemGetInfo_v2, &at_end, &total);
        snprintf(line, sizeof line, "%s memory is limited and refunded", kinds[i].name);
        verdict(good && at_end + limit / 8 > at_start, line);
    }
}

/* Prints the kernel's iterations in a millisecond. */
static void speed(char **args)
{
    (void)args;
    CUfunction kernel = client_kernel();
    for (uint64_t iterations = 1000;; iterations *= 2) {
        double start = client_seconds();
        client_must(client_launch(kernel, iterations, NULL), "launch");
        MUST(cuCtxSynchronize, );
        double seconds = client_seconds() - start;
        if (seconds > 0.25 && iterations > 1000) {
            printf("%.0f\n", (double)iterations / seconds / 1000);
            return;
        }
    }
}

/* Prints launches a second, given: "kernel" or "graph", iterations a launch, and seconds. */
static void rate(char **args)
{
    enum { GRAPH_KERNELS = 10 };
    uint64_t iterations = strtoull(args[1], NULL, 10);
    double seconds = strtod(args[2], NULL);
    CUfunction kernel = client_kernel();
    CUstream stream = begin_graph();
    for (int i = 0; i < GRAPH_KERNELS; i++)
        client_must(client_launch(kernel, iterations / GRAPH_KERNELS, stream), "launch");
    CUgraphExec graph = end_graph(stream);
    __typeof__(&cuGraphLaunch) launch_graph = strcmp(args[0], "graph") ? NULL : CU(cuGraphLaunch);

    /* Batches grow until they outlast a pause of the host. The first quarter is a warm-up. */
    double begin = client_seconds(), start = begin, now = begin;
    uint64_t launches = 0;
    for (uint64_t batch = 1; now < begin + seconds || launches == 0;) {
        double before = now;
        for (uint64_t i = 0; i < batch; i++)
            client_must(launch_graph ? launch_graph(graph, stream)
                                     : client_launch(kernel, iterations, stream),
                        "launch");
        MUST(cuStreamSynchronize, stream);
        now = client_seconds();
        launches += batch;
        batch *= now - before < 0.1 ? 2 : 1;
        if (before < begin + seconds / 4) {
            start = now;
            launches = 0;
        }
    }
    printf("%.2f\n", (double)launches / (now - start));
}

enum { ROUNDS = 31, CALLS = 5000, MOST_LIVE = 100000, SMALL = 512 };

/* The driver's functions, or the limiter's, with the buffers that they have made. */
struct side {
    __typeof__(&cuLaunchKernel) launch;
    __typeof__(&cuMemAlloc_v2) allocate;
    __typeof__(&cuMemFree_v2) release;
    CUfunction kernel;
    CUdeviceptr live[MOST_LIVE];
    size_t n_live;
    unsigned random;
};

static void launch_once(struct side *side)
{
    uint64_t none = 0;
    client_must(side->launch(side->kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&none}, NULL),
                "launch");
}

/* Frees one buffer and makes another. Holding the freed address keeps it from coming straight back.
 */
static void replace_once(struct side *side)
{
    CUdeviceptr *slot = &side->live[(size_t)rand_r(&side->random) % side->n_live], old = *slot;
    client_must(side->allocate(slot, SMALL), "allocate");
    client_must(side->release(old), "free");
}

static double time_calls(void (*call)(struct side *side), struct side *side)
{
    struct timespec start, end;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    for (int i = 0; i < CALLS; i++)
        call(side);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    MUST(cuCtxSynchronize, );
    return ((double)(end.tv_sec - start.tv_sec) * 1e9 + (double)(end.tv_nsec - start.tv_nsec)) /
           CALLS;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void compare(const char *what, double target_ns, void (*call)(struct side *side),
                    struct side sides[2])
{
    double native[ROUNDS], added[ROUNDS];
    for (int i = 0; i < ROUNDS; i++) {
        native[i] = time_calls(call, &sides[0]);
        added[i] = time_calls(call, &sides[1]) - native[i];
    }
    qsort(native, ROUNDS, sizeof *native, ascending);
    qsort(added, ROUNDS, sizeof *added, ascending);
    char line[160];
    snprintf(line, sizeof line, "%s: %+.0f ns on %.0f ns (target %.0f)", what, added[ROUNDS / 2],
             native[ROUNDS / 2], target_ns);
    /* A real driver's calls are slow enough for their noise to exceed the target. */
    verdict(added[ROUNDS / 2] <= target_ns || added[ROUNDS / 2] <= native[ROUNDS / 2] / 20, line);
}

/* Times the driver and the limiter at path args[0] by turns, in one process. Do not preload it. */
static void overhead(char **args)
{
    static struct side sides[2];
    for (int i = 0; i < 2; i++) {
        const char *library = i ? args[0] : "libcuda.so.1";
        sides[i].launch = client_symbol(library, "cuLaunchKernel");
        sides[i].allocate = client_symbol(library, "cuMemAlloc_v2");
        sides[i].release = client_symbol(library, "cuMemFree_v2");
        sides[i].kernel = client_kernel();
    }
    compare("an unthrottled launch", 50, launch_once, sides);
    for (size_t count = 10; count <= MOST_LIVE; count *= 100) {
        for (struct side *side = sides; side < sides + 2; side++)
            while (side->n_live < count)
                client_must(side->allocate(&side->live[side->n_live++], SMALL), "allocate");
        char what[64];
        snprintf(what, sizeof what, "an allocation and a free, %zu live", count);
        compare(what, 1000, replace_once, sides);
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        int n_args;
        void (*run)(char **args);
    } commands[] = {
        {"inventory", 0, inventory}, {"memory", 1, memory},     {"speed", 0, speed},
        {"rate", 3, rate},           {"overhead", 1, overhead},
    };
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        if (argc == commands[i].n_args + 2 && strcmp(argv[1], commands[i].name) == 0) {
            MUST(cuInit, 0);
            client_must(client_use(0), "context");
            commands[i].run(argv + 2);
            return failed;
        }
    }
    fputs("gpu-check is a part of `make check-gpu`\n", stderr);
    return 2;
}
