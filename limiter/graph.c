/*
 * Hooks for graphs that allocate. Only the driver knows how far a graph's allocations overlap, so a
 * graph is uploaded before its launch. The memory that the upload took is then charged, or released
 * if it does not fit.
 */
#include "graph.h"

#include "budget.h"
#include "footprint.h"
#include "pool.h"

static bool admit_params(const CUDA_MEM_ALLOC_NODE_PARAMS *params)
{
    return !params ||
           pool_admit_node(container_card_at(params->poolProps.location), params->bytesize);
}

static bool admit_any_node(const CUgraphNodeParams *params)
{
    return !params || params->type != CU_GRAPH_NODE_TYPE_MEM_ALLOC || admit_params(&params->alloc);
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                size_t n_after, CUDA_MEM_ALLOC_NODE_PARAMS *params)
{
    if (!admit_params(params))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return REAL(cuGraphAddMemAllocNode)(node, graph, after, n_after, params);
}

CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t n_after,
                        CUgraphNodeParams *params)
{
    if (!admit_any_node(params))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return REAL(cuGraphAddNode)(node, graph, after, n_after, params);
}

CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                           const CUgraphEdgeData *edges, size_t n_after, CUgraphNodeParams *params)
{
    if (!admit_any_node(params))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return REAL(cuGraphAddNode_v2)(node, graph, after, edges, n_after, params);
}

CUresult cuGraphAddNode_v3(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                           const CUgraphEdgeData *edges, size_t n_after, CUgraphNodeParams *params)
{
    if (!admit_any_node(params))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return REAL(cuGraphAddNode_v3)(node, graph, after, edges, n_after, params);
}

static CUresult upload(CUgraphExec exec, CUstream stream)
{
    for (bool retried = false;; retried = true) {
        footprint_begin_change();
        CUresult result = REAL(cuGraphUpload)(exec, stream);
        struct card *card = pool_overdrawn_by_graphs();
        footprint_end_change();
        if (result || !card)
            return result;
        driver_wait_for(stream);
        budget_sweep(card->budget);
        pool_trim_all(card);
        if (retried)
            return CUDA_ERROR_OUT_OF_MEMORY;
    }
}

CUresult graph_prepare(CUgraphExec exec, CUstream stream)
{
    if (!pool_graphs_allocate() || driver_may_capture(stream))
        return CUDA_SUCCESS;
    return upload(exec, stream);
}

CUresult graph_launched(CUresult result)
{
    if (pool_graphs_allocate())
        pool_settle_all();
    return result;
}

CUresult cuGraphUpload(CUgraphExec exec, CUstream stream)
{
    if (!pool_graphs_allocate())
        return REAL(cuGraphUpload)(exec, stream);
    return upload(exec, stream);
}

CUresult cuGraphUpload_ptsz(CUgraphExec exec, CUstream stream)
{
    return cuGraphUpload(exec, per_thread(stream));
}
