"""The memory limit, by every kind of allocation."""

import pytest

from limiter.machine import CONTEXT, GIB, refusal
from limiter.program import MIB, OUT_OF_MEMORY, PER_THREAD

INVALID_VALUE = 1
ON_HOST = 2
KINDS = ["plain", "pitched", "managed", "ordered", "pool", "virtual", "array", "array3d", "mipmap"]
GRAPH_KINDS = ["cuGraphAddMemAllocNode", "cuGraphAddNode", "cuGraphAddNode_v2"]


def test_every_kind_is_charged_refused_and_refunded(either):
    container = either.container(4096)
    program, other = container.start(), container.start()
    for kind in KINDS + GRAPH_KINDS:
        block = program.alloc(kind, 3 * GIB)
        assert other.view() == [2 * CONTEXT + 3072, 4096], kind
        assert refusal(program.alloc, kind, GIB) == OUT_OF_MEMORY, kind
        assert refusal(other.alloc, "plain", GIB) == OUT_OF_MEMORY, kind
        program.free(block)
        program.sync()
        if kind in GRAPH_KINDS:
            program.call("cuDeviceGraphMemTrim", 0)
        assert other.view() == [2 * CONTEXT, 4096], kind
        assert kind in GRAPH_KINDS or either.books("list")[0]["peak"] <= 4 * GIB, kind


@pytest.mark.parametrize("route", [[12000, 0], [13000, PER_THREAD]], ids=["cuda12", "cuda13"])
def test_l2_usage_returns_to_its_start(machine, route):
    program = machine.container(4096).start(route)
    for kind in "plain", "ordered", "pool", "virtual":
        program.cycle(kind, GIB, 10_000)
        assert program.view() == [CONTEXT, 4096], kind
        assert refusal(program.alloc, kind, 5 * GIB) == OUT_OF_MEMORY
    assert program.nvml_view() == [4096, 4096 - CONTEXT, CONTEXT]


def test_example_11_the_limit_is_exact_to_the_byte(machine):
    holder, program = (machine.standalone(CUDA_DEVICE_MEMORY_LIMIT_0="1024m") for _ in range(2))
    holder.alloc("plain", (1000 - 2 * CONTEXT) * MIB)
    assert refusal(program.alloc, "plain", 25165825) == OUT_OF_MEMORY
    program.alloc("plain", 25165824)


def test_l6_oversubscription_never_shows_memory_that_the_card_lacks(make_machine):
    machine = make_machine("a30")
    first, second = machine.container(20000).start(), machine.container(20000).start()
    first.alloc("plain", 19000 * MIB)
    card_free = machine.native(device=None).nvml_view()[1]
    assert card_free < 6000
    assert second.view() == [20000 - card_free, 20000]
    assert second.nvml_view() == [20000, card_free, CONTEXT]

    assert refusal(second.alloc, "plain", 19000 * MIB) == OUT_OF_MEMORY
    second.alloc("plain", int(card_free) * MIB)
    first.exit()
    second.alloc("plain", (20000 - CONTEXT - int(card_free)) * MIB)


def test_sizes_that_would_wrap_are_refused(either):
    program = either.container().start()
    for kind in "plain", "managed", "ordered", "pool", "cuGraphAddNode":
        for size in 2**64 - 1, 2**64 - CONTEXT * MIB, 2**63:
            assert refusal(program.alloc, kind, size) == OUT_OF_MEMORY
    assert refusal(program.mipmap, 2**32, 2**32 - 1) == OUT_OF_MEMORY
    assert program.view()[0] == CONTEXT


def test_the_drivers_own_errors_come_through_and_cost_nothing(either):
    program = either.container().start()
    block = program.alloc("plain", GIB)
    assert refusal(program.alloc, "plain", 0) == INVALID_VALUE
    assert refusal(program.call, "cuMemAlloc_v2", 0, GIB) == INVALID_VALUE
    assert refusal(program.physical, GIB + 1) == INVALID_VALUE
    assert refusal(program.call, "cuMemFree_v2", 12345) == INVALID_VALUE
    program.call("cuMemFree_v2", 0)

    context = program.make("cuCtxPopCurrent_v2")
    assert refusal(program.free, block) == 201  # No context.
    program.call("cuCtxSetCurrent", context)
    assert program.view()[0] == CONTEXT + 1024
    program.free(block)
    assert refusal(program.free, block) == INVALID_VALUE
    assert program.view()[0] == CONTEXT


def test_many_small_buffers_are_all_remembered(either):
    program = either.container().start()
    assert program.shuffle(20_480) == CONTEXT + 80
    assert program.view()[0] == CONTEXT


def test_every_level_of_a_mipmap_is_charged_in_advance(machine):
    container = machine.container(2 * CONTEXT + 330)
    program, other = container.start(), container.start()
    assert refusal(program.mipmap, 8192, 14) == OUT_OF_MEMORY
    program.mipmap(8192, 2)
    assert other.view()[0] == 2 * CONTEXT + 256 + 64


def test_virtual_memory_is_charged_until_its_last_reference_goes(either):
    container = either.container()
    program, other = container.start(), container.start()
    address = program.make("cuMemAddressReserve", 3 * GIB, 0, 0, 0)
    for i, location in enumerate([None, ON_HOST, None]):
        handle = program.physical(GIB, location)
        program.call("cuMemMap", address + i * GIB, GIB, 0, handle, 0)
        program.call("cuMemRelease", handle)
    assert other.view()[0] == 2 * CONTEXT + 2048

    handle = program.make("cuMemRetainAllocationHandle", address + 4096)
    program.call("cuMemUnmap", address, 3 * GIB)
    assert other.view()[0] == either.used() == 2 * CONTEXT + 1024
    program.call("cuMemRelease", handle)
    assert other.view()[0] == either.used() == 2 * CONTEXT


def test_a_pool_is_charged_for_what_it_hoards_until_that_is_needed(either):
    container = either.container()
    program, other = container.start(), container.start()
    program.hoard(program.own_pool())
    program.cycle("pool", 3 * GIB, 3)
    assert other.view()[0] == either.used() == 2 * CONTEXT + 3072
    program.call("cuMemPoolTrimTo", program.own_pool(), 2 * GIB)
    assert other.view()[0] == 2 * CONTEXT + 2048
    program.alloc("plain", 3 * GIB)
    assert other.view()[0] == either.used() == 2 * CONTEXT + 3072


def test_a_destroyed_pool_is_charged_until_its_last_buffer_goes(either):
    container = either.container()
    program, other = container.start(), container.start()
    block = program.alloc("pool", GIB)
    program.call("cuMemPoolDestroy", program.own_pool())
    assert program.view()[0] == 2 * CONTEXT + 1024
    program.free(block)
    assert other.view()[0] == either.used() == 2 * CONTEXT


def test_memory_is_charged_to_the_card_that_holds_it(either):
    program = either.container(cards=[0, 1]).start(device=1)
    stream, pool = program.make("cuStreamCreate", 0), program.make("cuDeviceGetDefaultMemPool", 1)
    program.use(0)
    program.make("cuMemAllocFromPoolAsync", GIB, pool, 0)
    program.make("cuMemAllocAsync", GIB, stream)
    program.physical(GIB, 1 | 1 << 32)
    program.make("cuMemAllocFromPoolAsync", 8 * GIB, program.new_pool(ON_HOST), 0)
    assert [program.nvml_view(card)[2] for card in (0, 1)] == [CONTEXT, CONTEXT + 3072]


@pytest.mark.parametrize("overlap", [False, True])
def test_a_captured_graph_is_charged_its_peak(either, overlap):
    program = either.container().start()
    stream = program.begin_capture()
    assert refusal(program.make, "cuMemAllocAsync", 5 * GIB, stream) == OUT_OF_MEMORY
    first = program.make("cuMemAllocAsync", 3 * GIB, stream)
    if not overlap:
        program.call("cuMemFreeAsync", first, stream)
    program.call("cuMemFreeAsync", program.make("cuMemAllocAsync", 3 * GIB, stream), stream)
    graph = program.end_capture(stream)
    assert program.view()[0] == CONTEXT

    for call in "cuGraphUpload", "cuGraphUpload_ptsz", "cuGraphLaunch":
        if overlap:
            assert refusal(program.call, call, graph, stream) == OUT_OF_MEMORY
        else:
            program.call(call, graph, stream)
        assert program.view()[0] == either.used() == CONTEXT + (0 if overlap else 3072)


def test_contexts_are_charged_and_take_their_buffers_with_them(either):
    container = either.container()
    program, other = container.start(), container.start()
    program.alloc("ordered", 64 * MIB)  # Belongs to no context.
    base = 2 * CONTEXT + 64
    for version, *args in ("v2", 0, 0), ("v3", 0, 0, 0, 0), ("v4", 0, 0, 0):
        context = program.make(f"cuCtxCreate_{version}", *args)
        for kind in "plain", "managed", "array":
            program.alloc(kind, GIB)
        assert other.view()[0] == base + CONTEXT + 3072
        program.call("cuCtxDestroy_v2", context)
        assert other.view()[0] == either.used() == base

    program.use()
    program.alloc("plain", GIB)
    program.call("cuDevicePrimaryCtxRelease", 0)
    assert other.view()[0] == base + 1024
    for end in "cuDevicePrimaryCtxRelease_v2", "cuDevicePrimaryCtxReset_v2":
        program.call(end, 0)
        assert other.view()[0] == either.used() == base - CONTEXT
        program.use()
        program.alloc("plain", GIB)


def test_a_context_that_does_not_fit_is_refused(either):
    assert refusal(either.container(CONTEXT - 1).start) == OUT_OF_MEMORY
    assert either.used() == 0
    container = either.container(2 * CONTEXT - 1)
    assert refusal(container.start().make, "cuCtxCreate_v2", 0, 0) == OUT_OF_MEMORY
    assert refusal(container.start) == OUT_OF_MEMORY
    assert either.books("list")[0]["peak"] == CONTEXT * MIB


def test_what_modules_take_is_charged_too(either):
    program = either.container().start(KERF_SIM_FOREIGN_PIDS=1)
    module = program.load_module(2 * GIB)
    assert program.view()[0] == CONTEXT + 2048
    assert refusal(program.alloc, "plain", 2 * GIB) == OUT_OF_MEMORY
    program.call("cuModuleUnload", module)
    program.alloc("plain", 2 * GIB)


def test_a_process_that_nvml_lists_before_its_context_is_still_recognised(either):
    either.native().alloc("plain", GIB)
    program = either.container().start(device=None, KERF_SIM_FOREIGN_PIDS=1)
    program.call("cuInit", 0)
    program.physical(2 * MIB)
    program.use()
    program.load_module(2 * GIB)
    assert program.view()[0] == CONTEXT + 2 + 2048
