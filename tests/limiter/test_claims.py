"""Containers whose limits come from claims: several to a container, and shared between them."""

import time

import pytest

from limiter.machine import CONTEXT, GIB, refusal
from limiter.program import MIB, OUT_OF_MEMORY

OPERATING_SYSTEM = 304
LAST_PRIORITY = 2**31 - 1
MS = 10**6


def test_claims_add_up_by_card(either):
    claims = either.claim(1000), either.claim(700, card=1), either.claim(2000)
    container = either.container_with(*claims)
    first, second = container.start(), container.start(device=1)
    assert first.fill(2 * MIB) * 2 == 3000 - CONTEXT
    assert second.fill(2 * MIB) * 2 == 700 - CONTEXT


def test_containers_that_share_a_claim_share_its_budget(either):
    claim = either.claim(4096)
    first, second = (either.container_with(claim).start_isolated() for _ in range(2))
    buffer = first.alloc("plain", 3 * GIB)
    assert refusal(second.alloc, "plain", 3 * GIB) == OUT_OF_MEMORY
    first.free(buffer)
    second.alloc("plain", 3 * GIB)


def test_no_claim_is_spent_twice_by_a_container_that_has_two(either):
    a, b = either.claim(2048), either.claim(2048)
    only_a, only_b, both = (either.container_with(*own).start() for own in ([a], [b], [a, b]))
    buffer = both.alloc("plain", 3 * GIB)
    left = only_a.fill(2 * MIB) + only_b.fill(2 * MIB)
    assert 2 * left == 1024 - 3 * CONTEXT
    both.free(buffer)
    assert 2 * (only_a.fill(2 * MIB) + only_b.fill(2 * MIB)) == 3072


def test_racing_containers_get_overlapping_claims_exactly_once(machine):
    a, b, c = (machine.claim(1024) for _ in range(3))
    programs = [machine.container_with(*own).start() for own in ([a, b], [b, c], [a, c], [b])]
    for program in programs:
        program.send("fill", 65536)
    taken = sum(program.answer() for program in programs)
    # Two that want the last of the room at the same moment may both be refused.
    taken += sum(program.fill(65536) for program in programs)
    assert taken == (3072 - 4 * CONTEXT) * 16


def test_the_memory_of_a_killed_process_returns_to_each_claim(machine):
    container = machine.container_with(machine.claim(2048), machine.claim(2048))
    first, second = container.start(), container.start()
    first.alloc("plain", 3 * GIB)
    first.kill()
    second.alloc("plain", (4096 - CONTEXT) * MIB)


def test_cores_add_up_and_are_billed_to_each_claim(machine):
    a, b = machine.claim(1024, cores=10), machine.claim(1024, cores=30)
    both, only_b = machine.container_with(a, b).start(), machine.container_with(b).start()
    both.busy("plain", [MS])
    time.sleep(1)
    assert machine.share(both, 2) == pytest.approx(40, abs=8)
    only_b.busy("plain", [MS])
    time.sleep(0.5)
    before = machine.clocks([both, only_b])
    time.sleep(2)
    assert sum(machine.shares_since(before, [both, only_b])) < 55


def test_a_loan_among_the_claims_stands_still_until_the_agent_lets_it_run(machine):
    own, loan = machine.claim(1024), machine.claim(1024, priority=LAST_PRIORITY)
    own.tell("alone")
    program = machine.container_with(own, loan).start()
    program.send("launch", "plain", MS)
    assert not program.has_answer(1.5)
    loan.tell("alone")
    program.answer()


def test_a_process_takes_no_report_of_its_namesake_in_another_container(make_machine):
    machine = make_machine(driver="550")
    claim = machine.claim(8192)
    large, small = (machine.container_with(claim).start_isolated() for _ in range(2))
    large.load_module(2 * GIB)
    time.sleep(0.05)
    claim.report(large, in_claim=True)
    assert small.view()[0] == 2 * CONTEXT
    assert large.view()[0] == 2 * CONTEXT + 2048


@pytest.mark.parametrize("damage", ["missing", "malformed"])
def test_one_damaged_claim_stops_cuda(either, damage):
    sound, damaged = either.claim(1024), either.claim(1024)
    limits = damaged.files / "grant/limits"
    limits.unlink()
    if damage == "malformed":
        limits.write_text("version 1\ncard\n")
    program = either.container_with(sound, damaged).start(device=None)
    assert refusal(program.call, "cuInit", 0) == OPERATING_SYSTEM
    assert f"claims/{damaged.folder.name}/grant/limits" in program.errors()[0]
