/* An ordinary CUDA program that says what it can see and get: the workload of the demo. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client.h"
#include "nvidia/nvml.h"

enum { MIB = 1 << 20, KERNEL_ITERATIONS = 1000000, KERNELS_PER_ROUND = 20 };

static const char usage[] =
    "Usage: gpu-probe [--alloc MIB]... [--insist MIB] [--code MIB] [--busy SECONDS]\n"
    "                 [--hold] [--loop]\n"
    "       gpu-probe --watch\n"
    "Prints each visible card, then acts on the first one, in the order given.\n\n"
    "  --alloc MIB     allocate and keep this much, and print the result\n"
    "  --insist MIB    the same, and if it is refused, try until it is not\n"
    "  --code MIB      load a module that takes this much\n"
    "  --busy SECONDS  keep the card busy for this long\n"
    "  --hold          wait for SIGTERM\n"
    "  --loop          allocate, launch and free until SIGTERM, with a line each second\n"
    "  --watch         only open each card through NVML, as a monitor does, and wait for "
    "SIGTERM\n\n"
    "Example: gpu-probe --alloc 2000 --alloc 2000 --hold\n";

static void print_cards(void)
{
    int count;
    MUST(cuInit, 0);
    MUST(cuDeviceGetCount, &count);
    for (int i = 0; i < count; i++) {
        CUuuid uuid;
        char text[GPU_UUID_SIZE];
        size_t free_bytes, total;
        MUST(cuDeviceGetUuid, &uuid, i);
        gpu_uuid_format(&uuid, text);
        CUresult result = client_use(i);
        if (!result)
            result = CU(cuMemGetInfo_v2)(&free_bytes, &total);
        if (result)
            printf("card %d %s: %s\n", i, text, client_error_name(result));
        else
            printf("card %d %s total %zu MiB free %zu MiB\n", i, text, total / MIB,
                   free_bytes / MIB);
    }
}

static CUresult try_allocate(unsigned long mib)
{
    CUdeviceptr pointer;
    CUresult result = client_use(0);
    if (!result)
        result = CU(cuMemAlloc_v2)(&pointer, mib * MIB);
    return result;
}

static CUresult print_result(unsigned long mib, CUresult result)
{
    printf("alloc %lu MiB: %s\n", mib, result ? client_error_name(result) : "ok");
    return result;
}

static void allocate(unsigned long mib)
{
    print_result(mib, try_allocate(mib));
}

static void insist(unsigned long mib)
{
    if (!print_result(mib, try_allocate(mib)))
        return;
    while (try_allocate(mib))
        usleep(20000);
    print_result(mib, CUDA_SUCCESS);
}

static void load_code(unsigned long mib)
{
    char ptx[128];
    CUmodule module;
    snprintf(ptx, sizeof ptx,
             ".version 6.0\n.target sm_50\n.address_size 64\n.global .b8 table[%lu];\n", mib * MIB);
    client_must(client_use(0), "context");
    MUST(cuModuleLoadData, &module, ptx);
}

static CUresult run_kernels(CUfunction kernel, int count)
{
    CUresult result = CUDA_SUCCESS;
    while (!result && count-- > 0)
        result = client_launch(kernel, KERNEL_ITERATIONS, NULL);
    if (result)
        return result;
    return CU(cuCtxSynchronize)();
}

static void busy(unsigned long seconds)
{
    client_must(client_use(0), "context");
    CUfunction kernel = client_kernel();
    unsigned long kernels = 0;
    for (double end = client_seconds() + (double)seconds; client_seconds() < end;
         kernels += KERNELS_PER_ROUND)
        client_must(run_kernels(kernel, KERNELS_PER_ROUND), "launch");
    printf("busy %lu s: %lu kernels\n", seconds, kernels);
}

static CUresult loop_once(CUfunction kernel, size_t *total)
{
    CUdeviceptr pointer;
    size_t free_bytes;
    CUresult result = CU(cuMemAlloc_v2)(&pointer, (size_t)16 * MIB);
    if (result)
        return result;
    CUresult ran = run_kernels(kernel, 1), freed = CU(cuMemFree_v2)(pointer);
    if (ran)
        return ran;
    if (freed)
        return freed;
    return CU(cuMemGetInfo_v2)(&free_bytes, total);
}

static void loop(unsigned long unused)
{
    (void)unused;
    client_must(client_use(0), "context");
    CUfunction kernel = client_kernel();
    double next_line = 0;
    for (unsigned long round = 1;; round++) {
        size_t total;
        CUresult result = loop_once(kernel, &total);
        if (result) {
            printf("loop %lu: %s\n", round, client_error_name(result));
        } else if (client_seconds() >= next_line) {
            printf("loop %lu: ok, total %zu MiB\n", round, total / MIB);
            next_line = client_seconds() + 1;
        }
        usleep(10000);
    }
}

static void hold(unsigned long unused)
{
    (void)unused;
    for (;;)
        pause();
}

static void watch(void)
{
#define NVML(name) ((__typeof__(&(name)))client_symbol("libnvidia-ml.so.1", #name))
    unsigned count = 0;
    nvmlDevice_t card;
    if (NVML(nvmlInit_v2)() == NVML_SUCCESS)
        while (NVML(nvmlDeviceGetHandleByIndex_v2)(count, &card) == NVML_SUCCESS)
            count++;
    printf("watching %u\n", count);
    hold(0);
}

static const struct action {
    const char *option;
    bool takes_number;
    void (*run)(unsigned long number);
} actions[] = {
    {"--alloc", true, allocate}, {"--code", true, load_code}, {"--busy", true, busy},
    {"--loop", false, loop},     {"--hold", false, hold},     {"--insist", true, insist},
};

/* Goes through the arguments, to check them or to `act`. False if one is wrong. */
static bool follow(char **args, bool act)
{
    for (; *args; args++) {
        const struct action *action = NULL;
        for (size_t i = 0; i < sizeof actions / sizeof *actions; i++)
            if (strcmp(*args, actions[i].option) == 0)
                action = &actions[i];
        if (!action)
            return false;
        unsigned long number = 0;
        if (action->takes_number) {
            char *end = NULL;
            if (*++args)
                number = strtoul(*args, &end, 10);
            if (end == *args || *end || number > UINT32_MAX)
                return false;
        }
        if (act)
            action->run(number);
    }
    return true;
}

/* A container's first process ignores SIGTERM unless it has a handler. */
static void stop(int signal_number)
{
    (void)signal_number;
    _exit(0);
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGTERM, stop);
    if (argc == 2 && strcmp(argv[1], "--watch") == 0)
        watch();
    if (!follow(argv + 1, false)) {
        bool asked = argc == 2 && strcmp(argv[1], "--help") == 0;
        fputs(usage, asked ? stdout : stderr);
        return asked ? 0 : 2;
    }
    print_cards();
    follow(argv + 1, true);
    return 0;
}
