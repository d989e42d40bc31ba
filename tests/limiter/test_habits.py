"""Habits of real drivers that the simulator lacks. A thin library in front of it adds each."""

import time

import pytest

from limiter.machine import BUILD, CONTEXT, GIB, compile_c, refusal
from limiter.program import MIB, OUT_OF_MEMORY

PRELUDE = """#include <dlfcn.h>
    #include <unistd.h>
    #include "nvidia/cuda.h"
    #define SIM(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
"""


@pytest.fixture
def start_with(machine, tmp_path):
    """Starts a program, limited to 4096 MiB, on a driver that the source overrides in part."""

    def start(source):
        inner = tmp_path / "libsimu.so.1"
        simulator = (BUILD / "sim/libcuda.so.1").read_bytes()
        inner.write_bytes(simulator.replace(b"libcuda.so.1", inner.name.encode()))
        flags = ["-shared", "-fPIC", "-Wl,-Bsymbolic,--no-as-needed", "-xnone", inner]
        compile_c(tmp_path / "libcuda.so.1", PRELUDE + source, *flags)
        return machine.container(4096).start(LD_LIBRARY_PATH=f"{tmp_path}:{BUILD}/sim")

    return start


def test_padding_to_whole_pages_cannot_outrun_the_limit(machine, start_with):
    program = start_with("""CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes) {
        return SIM(cuMemAlloc_v2)(pointer, (bytes + (2 << 20) - 1) >> 21 << 21);
    }""")
    program.fill(MIB + 1)
    assert 4094 <= machine.used() <= 4096


@pytest.mark.parametrize(
    "kind, call, parameters, arguments",
    [
        ("virtual", "cuMemUnmap", "CUdeviceptr a, size_t b", "a, b"),
        ("virtual", "cuMemRelease", "CUmemGenericAllocationHandle a", "a"),
        ("ordered", "cuMemAllocAsync", "CUdeviceptr *a, size_t b, CUstream c", "a, b, c"),
    ],
    ids=["unmap", "release", "ordered"],
)
def test_a_call_that_waits_for_the_card_holds_no_other_thread_up(
    start_with, kind, call, parameters, arguments
):
    """It may be waiting for a collective, whose other rank the other thread has yet to launch."""
    program = start_with(f"""static _Atomic int calls;
        int count_calls(int *count) {{ *count = calls; return 0; }}
        CUresult {call}({parameters}) {{
            if (calls++ == 0)
                pause();
            return SIM({call})({arguments});
        }}""")
    program.in_background("cycle", kind, GIB, 1)
    while not program.make("count_calls"):
        time.sleep(0.01)
    program.send("cycle", kind, GIB, 3)
    assert program.has_answer(10)
    program.answer()
    assert program.view()[0] >= CONTEXT + 1024


@pytest.mark.parametrize("times, granted", [(1, True), (99, False)])
def test_a_pool_that_takes_more_than_it_needs_is_trimmed_and_tried_again(
    machine, start_with, times, granted
):
    program = start_with(f"""
        CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, CUstream stream) {{
            static int calls;
            return SIM(cuMemAllocAsync)(pointer, calls++ < {times} ? 2 * bytes : bytes, stream);
        }}""")
    if granted:
        program.alloc("ordered", 3 * GIB)
    else:
        assert refusal(program.alloc, "ordered", 3 * GIB) == OUT_OF_MEMORY
    assert program.view()[0] == machine.used() == CONTEXT + 3072 * granted


@pytest.mark.parametrize("default", [False, True])
def test_a_pool_of_managed_memory_is_charged(start_with, default):
    program = start_with("""
        CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *props) {
            CUmemPoolProps host = {CU_MEM_ALLOCATION_TYPE_PINNED, 0, {CU_MEM_LOCATION_TYPE_HOST}};
            return SIM(cuMemPoolCreate)(pool, &host);
        }
        CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location,
                                        CUmemAllocationType type) {
            static CUmemoryPool pools[8];
            if (!pools[location->type])
                cuMemPoolCreate(&pools[location->type], 0);
            *pool = pools[location->type];
            return CUDA_SUCCESS;
        }""")
    pool = program.managed_pool(default)
    pointer = program.make("cuMemAllocFromPoolAsync", 3 * GIB, pool, 0)
    assert program.view()[0] == CONTEXT + 3072
    assert refusal(program.make, "cuMemAllocFromPoolAsync", GIB, pool, 0) == OUT_OF_MEMORY
    program.call("cuMemFreeAsync", pointer, 0)
    program.sync()
    assert program.view()[0] == CONTEXT


def test_a_graph_uploaded_when_it_was_instantiated_is_still_refused(machine, start_with):
    program = start_with("int upload(CUgraphExec exec) { return SIM(cuGraphUpload)(exec, 0); }")
    stream = program.begin_capture()
    for _ in range(2):
        program.make("cuMemAllocAsync", 3 * GIB, stream)
    graph = program.end_capture(stream)
    program.call("upload", graph)
    program.view()
    assert refusal(program.call, "cuGraphLaunch", graph, stream) == OUT_OF_MEMORY
    assert machine.used() == CONTEXT
