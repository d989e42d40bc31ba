"""Compute shares, judged by the simulator's own books."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import pytest

from limiter.machine import ROOT, Machine
from limiter.program import PER_THREAD

US, MS = 1000, 1_000_000
SECONDS = 30
LAST_PRIORITY = 2**31 - 1


@dataclass
class Case:
    """`ranks` has the devices of each process. The cores and policy are the container's."""

    kind: str = "plain"
    durations: tuple = (MS,)
    ranks: tuple = ((0,),)
    neighbours: int = 0
    gpus: str = "a100-40gb:2"
    cores: int = 30
    policy: str = "force"
    sanitized: bool = False
    loop: dict = field(default_factory=dict)
    start: dict = field(default_factory=dict)


WORK = {
    "50us": {"durations": [50 * US]},
    "1ms": {},
    "20ms": {"durations": [20 * MS]},
    "graph": {"kind": "graph", "durations": [5 * MS]},
}
HELD = {
    **{f"{name}-alone": Case(**work) for name, work in WORK.items()},
    **{f"{name}-neighbour": Case(**work, neighbours=1) for name, work in WORK.items()},
    "extended": Case("extended", start={"route": [13000, 0]}),
    "cooperative": Case("cooperative", start={"route": [12000, PER_THREAD]}),
    "per-thread": Case(start={"route": [12000, PER_THREAD]}),
    "188-sms": Case(gpus="rtx-pro-6000"),
    "two-cards": Case(ranks=[[0, 1]]),
    "two-cards-two-processes": Case(durations=[3 * MS], ranks=[[0], [1]]),
    "two-processes": Case(durations=[10 * MS], ranks=[[0], [0]]),
    "waits-for-each": Case(durations=[5 * MS], loop={"sync": True}),
    "mixed": Case(durations=[200 * US] * 20 + [30 * MS], loop={"streams": 3}, sanitized=True),
    "foreign-pids": Case(durations=[20 * MS], neighbours=1, start={"KERF_SIM_FOREIGN_PIDS": 1}),
}
COLLECTIVES = {
    "one-process": Case("collective", [5 * MS], [[0, 1]], sanitized=True),
    "two-processes": Case("collective", [5 * MS], [[0], [1]]),
    "waits-for-each": Case("collective", [5 * MS], [[0], [1]], loop={"sync": True}),
}
FREE = {"no-share": Case(cores=0), "disabled": Case(policy="disable")}


@dataclass
class Outcome:
    shares: list
    rounds: int
    seconds: float


def set_going(machine, case):
    cards = sorted({device for rank in case.ranks for device in rank})
    container = machine.container(4096, case.cores, cards, case.policy)
    for _ in range(case.neighbours):
        machine.native().busy("plain", [20 * MS])
    programs = [container.start(device=None, **case.start) for _ in case.ranks]
    for program, devices in zip(programs, case.ranks, strict=True):
        program.busy(case.kind, case.durations, devices, **case.loop)
    return programs


@pytest.fixture(scope="module")
def race(tmp_path_factory):
    """Starts all cases side by side, each on a machine of its own. Gives what ends the race."""
    with ExitStack() as stack:

        def new_machine(case):
            machine = Machine(tmp_path_factory.mktemp("share"), case.gpus, case.sanitized)
            return stack.enter_context(closing(machine))

        runs = {}
        for case in [*HELD.values(), *COLLECTIVES.values(), *FREE.values()]:
            machine = new_machine(case)
            runs[id(case)] = machine, set_going(machine, case)
        machine = new_machine(Case())
        runs[id(None)] = machine, [machine.native()]
        machine.processes[0].busy("plain", [MS])

        before = {key: (m.clocks(ps), ps[0].progress()) for key, (m, ps) in runs.items()}
        start = time.monotonic()

        def finish():
            time.sleep(max(0, start + SECONDS - time.monotonic()))
            with stack:
                return {
                    key: Outcome(
                        m.shares_since(before[key][0], ps),
                        ps[0].progress() - before[key][1],
                        time.monotonic() - start,
                    )
                    for key, (m, ps) in runs.items()
                }

        yield finish


@pytest.fixture(scope="module")
def outcomes(race):
    """A look-up by case."""
    results = race()
    return lambda case: results[id(case)]


@pytest.fixture(scope="module")
def check_gpu(tmp_path_factory):
    """`make check-gpu`, running on a machine of its own."""
    machine = Machine(tmp_path_factory.mktemp("check"), "a100-40gb:2")
    variables = {name: str(value) for name, value in machine.environment.items()}
    variables |= {"CHECK_SECONDS": "8", "CHECK_SHARES": "graph:5000"}
    with subprocess.Popen(
        ["make", "-C", ROOT, "check-gpu"],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as make:
        yield make
        if make.poll() is None:
            os.killpg(make.pid, signal.SIGTERM)


@pytest.fixture(scope="module", autouse=True)
def head_start(request):
    """The long runs go on during the short tests, so the tests that judge them come last."""
    wanted = {name for item in request.session.items for name in getattr(item, "fixturenames", ())}
    for name in "check_gpu", "race":
        if name in wanted:
            request.getfixturevalue(name)


def waited(program):
    """Whether 400 ms of work is held back. Under a share of 10% it takes over 3 s to launch."""
    program.send("launch", "plain", 20 * MS, 20)
    return not program.has_answer(1.5)


@pytest.mark.parametrize(
    "policy, contention, valid_for, throttled",
    [
        ("default", None, 0, True),
        ("default", "shared", 60, True),
        ("default", "alone", 60, False),
        ("default", "alone", -1, True),
        ("force", "alone", 60, True),
        ("disable", "outranked", 60, False),
    ],
)
def test_policies(machine, policy, contention, valid_for, throttled):
    container = machine.container(cores=10, policy=policy)
    if contention:
        container.tell(contention, valid_for)
    assert waited(container.start()) == throttled


@pytest.mark.parametrize("policy, throttled", [("FORCE", True), ("", True), ("DISABLE", False)])
def test_policies_from_hamis_variables(machine, policy, throttled):
    program = machine.standalone(CUDA_DEVICE_SM_LIMIT=10, GPU_CORE_UTILIZATION_POLICY=policy)
    assert waited(program) == throttled


def test_an_outranked_container_all_but_stops_and_then_resumes(machine):
    container = machine.container(cores=0)
    program = container.start()
    program.busy("plain", [5 * MS], sync=True)
    container.tell("outranked")
    time.sleep(0.3)
    before = program.progress()
    assert machine.share(program, 2.5) < 2
    assert program.progress() > before
    container.tell("shared")
    assert machine.share(program, 1) > 30


def test_the_last_priority_stops_within_a_second_whatever_its_policy_and_share(make_machine):
    runs = []
    for policy in "default", "force", "disable":
        for cores in 0, 30, 100:
            container = make_machine().container(cores=cores, policy=policy, priority=LAST_PRIORITY)
            container.tell("alone")
            program = container.start()
            program.busy("graph" if cores == 100 else "plain", [20 * MS])
            runs.append((container, program))

    def work():
        """Launches and GPU time. The second stands still only once the queue has run dry."""
        return [(p.progress(), c.machine.clocks([p])[0][0]) for c, p in runs]

    def all_move_on():
        before, deadline = work(), time.monotonic() + 10
        while any(now[0] < then[0] + 5 for now, then in zip(work(), before, strict=True)):
            assert time.monotonic() < deadline
            time.sleep(0.1)

    all_move_on()
    for container, _ in runs:
        container.tell("outranked")
    time.sleep(1)
    stopped = work()
    time.sleep(4.5)  # Together, longer than any other launch waits.
    assert work() == stopped
    for i, (container, _) in enumerate(runs):
        container.tell("alone" if i % 2 else "shared")
    all_move_on()
    for container, _ in runs:
        container.tell("alone", -1)  # The agent has fallen silent.
    time.sleep(1)
    stopped = work()
    time.sleep(0.5)
    assert work() == stopped


def test_the_usage_file_shows_whether_a_container_launches(machine):
    container = machine.container(cores=100, policy="disable")

    def launches():
        return int.from_bytes((container.files / "usage").read_bytes()[-8:], sys.byteorder)

    program = container.start()
    program.alloc("plain", 1)
    at_rest = launches()
    time.sleep(0.3)
    assert launches() == at_rest > 0
    program.busy("plain", [MS], sync=True)
    deadline = time.monotonic() + 10
    while launches() < at_rest + 5:
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_without_nvmls_samples_the_share_is_still_a_ceiling(machine):
    machine.sim("no-samples")
    machine.native().busy("plain", [20 * MS])
    program = machine.container(cores=30).start()
    program.busy("plain", [10 * MS])
    assert 10 < machine.share(program, 2) < 35


def test_a_capture_is_neither_delayed_nor_disturbed(either):
    program = either.container(cores=10, policy="force").start()
    other_stream = program.make("cuStreamCreate", 1)
    program.launch("plain", 50 * MS, 1, other_stream)
    capturing = program.begin_capture()
    assert program.launch("plain", 1000 * MS, 100, capturing) < 1
    # These are measured, with calls that a capture forbids unless the caller is careful.
    program.launch("plain", MS, 5, other_stream)
    assert program.end_capture(capturing)


def test_a_rank_whose_peer_is_late_is_not_stalled_for_ever(machine):
    container = machine.container(cores=30, cards=[0, 1], policy="force")
    early = container.start()
    # The third launch finds two unfinished, and neither can end until the peer starts.
    assert early.launch("collective", MS, 3) < 8
    container.start(device=1).launch("collective", MS, 3)
    early.sync()


def test_kernels_that_spin_in_one_stream_do_not_hold_up_another(machine):
    program = machine.container(cores=30, policy="force").start()
    program.launch("collective", MS, 2, program.make("cuStreamCreate", 1))
    assert program.launch("plain", MS, 2) < 4


def test_throttling_outlives_the_context_that_it_began_in(either):
    program = either.container(cores=10, policy="force").start()
    context = program.make("cuCtxCreate_v2", 0, 0)
    program.launch("plain", 5 * MS, 3)
    program.call("cuCtxDestroy_v2", context)
    assert waited(program)


@pytest.mark.parametrize("name", HELD)
def test_l3_a_forced_share_of_30_percent_holds(outcomes, name):
    case = HELD[name]
    cards = len({device for rank in case.ranks for device in rank})
    print(outcomes(case))
    assert outcomes(case).shares == pytest.approx([30] * cards, abs=5)


@pytest.mark.parametrize("name", COLLECTIVES)
def test_l3_collective_work_keeps_its_share_and_keeps_moving(outcomes, name):
    outcome = outcomes(COLLECTIVES[name])
    print(outcome)
    assert outcome.shares == pytest.approx([30, 30], abs=5)
    # At least half of the share is work, rather than one rank spinning for the other.
    assert outcome.rounds * 5 * MS > 0.15 * outcome.seconds * 1000 * MS


@pytest.mark.parametrize("name", FREE)
def test_l3_with_no_share_throughput_is_native(outcomes, name):
    print(outcomes(FREE[name]), outcomes(None))
    assert outcomes(FREE[name]).shares[0] >= 0.99 * outcomes(None).shares[0] > 90


def test_check_gpu_passes_on_the_simulator(check_gpu):
    output = check_gpu.communicate()[0]
    assert check_gpu.returncode == 0, output
    assert output.count("\nok  ") == 2 + 9 + 2 + 4
