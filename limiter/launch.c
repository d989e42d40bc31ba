/* Hooks for starting work on a card, and for waiting for it. */
#include "graph.h"
#include "pool.h"
#include "throttle.h"

static CUresult launched(struct probe *probe, CUresult result)
{
    if (probe)
        meter_stop(probe, result == CUDA_SUCCESS);
    return result;
}

static CUstream legacy(CUstream stream)
{
    return stream;
}

/* Defines the four kinds of launch, for one reading of stream 0. */
#define LAUNCH_HOOKS(suffix, stream_meant)                                                         \
    CUresult cuLaunchKernel##suffix(                                                               \
        CUfunction function, unsigned int grid_x, unsigned int grid_y, unsigned int grid_z,        \
        unsigned int block_x, unsigned int block_y, unsigned int block_z,                          \
        unsigned int shared_bytes, CUstream stream, void **params, void **extra)                   \
    {                                                                                              \
        struct probe *probe = throttle_admit(stream_meant(stream));                                \
        return launched(probe, REAL(cuLaunchKernel##suffix)(function, grid_x, grid_y, grid_z,      \
                                                            block_x, block_y, block_z,             \
                                                            shared_bytes, stream, params, extra)); \
    }                                                                                              \
                                                                                                   \
    CUresult cuLaunchCooperativeKernel##suffix(                                                    \
        CUfunction function, unsigned int grid_x, unsigned int grid_y, unsigned int grid_z,        \
        unsigned int block_x, unsigned int block_y, unsigned int block_z,                          \
        unsigned int shared_bytes, CUstream stream, void **params)                                 \
    {                                                                                              \
        struct probe *probe = throttle_admit(stream_meant(stream));                                \
        return launched(probe, REAL(cuLaunchCooperativeKernel##suffix)(                            \
                                   function, grid_x, grid_y, grid_z, block_x, block_y, block_z,    \
                                   shared_bytes, stream, params));                                 \
    }                                                                                              \
                                                                                                   \
    CUresult cuLaunchKernelEx##suffix(const CUlaunchConfig *config, CUfunction function,           \
                                      void **params, void **extra)                                 \
    {                                                                                              \
        struct probe *probe = config ? throttle_admit(stream_meant(config->hStream)) : NULL;       \
        return launched(probe, REAL(cuLaunchKernelEx##suffix)(config, function, params, extra));   \
    }                                                                                              \
                                                                                                   \
    CUresult cuGraphLaunch##suffix(CUgraphExec exec, CUstream stream)                              \
    {                                                                                              \
        CUresult result = graph_prepare(exec, stream_meant(stream));                               \
        if (result)                                                                                \
            return result;                                                                         \
        struct probe *probe = throttle_admit(stream_meant(stream));                                \
        return graph_launched(launched(probe, REAL(cuGraphLaunch##suffix)(exec, stream)));         \
    }

LAUNCH_HOOKS(, legacy)
LAUNCH_HOOKS(_ptsz, per_thread)

/* The program may now rest for long, so its other processes must hear what has been given back. */
static CUresult synchronized(CUresult result)
{
    meter_collect();
    pool_synchronized();
    return result;
}

CUresult cuCtxSynchronize(void)
{
    return synchronized(REAL(cuCtxSynchronize)());
}

CUresult cuCtxSynchronize_v2(CUcontext context)
{
    return synchronized(REAL(cuCtxSynchronize_v2)(context));
}

CUresult cuStreamSynchronize(CUstream stream)
{
    return synchronized(REAL(cuStreamSynchronize)(stream));
}

CUresult cuStreamSynchronize_ptsz(CUstream stream)
{
    return synchronized(REAL(cuStreamSynchronize_ptsz)(stream));
}

CUresult cuEventSynchronize(CUevent event)
{
    return synchronized(REAL(cuEventSynchronize)(event));
}
