"""Compute shares, judged by the simulator's own books."""

import struct
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import pytest

from limiter.machine import Machine
from limiter.program import PER_THREAD
from limiter.races import DRIVERS, MS, US, Race, Track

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
RACES = {
    **{f"{driver}-10-beside-three": Race((10,), 3, {"driver": driver}) for driver in DRIVERS},
    "550-30-beside-one": Race((30,), 1, {"driver": "550"}),
    "550-four-quarters": Race((25,) * 4, 0, {"driver": "550"}),
    "ten-tenths": Race((10,) * 10),
    "one-sample-a-second": Race((30,), 1, {"sample_hz": 1, "averaging": "seen"}),
    "only-the-latest-sample": Race((10,), 0, {"averaging": "latest"}, (20 * MS,)),
    "short-slices": Race((30,), 1, {"slice_us": 1024, "driver": "565"}, reported=True),
    "long-kernel-before-a-short-pause": Race(
        (30,), durations=[10 * US] * 3 + [3 * MS], loop={"pause": 0.003}
    ),
    "long-kernel-before-a-long-pause": Race(
        (10,), durations=[10 * US] * 50 + [20 * MS], loop={"pause": 0.02}
    ),
    "quicker-than-its-thread": Race((10,), 1, durations=[300 * US], loop={"pause": 0.0005}),
}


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
def track(tmp_path_factory):
    with Track(tmp_path_factory.mktemp("track"), list(RACES.values())) as running:
        yield running


@pytest.fixture(scope="module")
def results(track):
    with closing(track.stack):
        return dict(zip(RACES, track.results(SECONDS), strict=True))


@pytest.fixture(scope="module", autouse=True)
def head_start(request):
    """The long runs go on during the short tests, so the tests that judge them come last."""
    wanted = {name for item in request.session.items for name in getattr(item, "fixturenames", ())}
    for name in "track", "race":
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


def test_the_usage_file_shows_on_which_cards_a_container_launches(make_machine):
    container = make_machine("t4:3").container(cores=100, cards=[0, 1, 2], policy="disable")

    def launches():
        """On any card, then on each."""
        return struct.unpack_from("4Q", (container.files / "usage").read_bytes()[-50 * 8 :])

    program = container.start()
    program.alloc("plain", 1)
    time.sleep(0.3)
    assert launches() == (1, 0, 0, 0)
    program.busy("plain", [MS], devices=[0, 2], sync=True)
    deadline = time.monotonic() + 10
    while min(launches()[1::2]) < 15:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert launches()[2] == 0


def test_a_stream_may_be_destroyed_right_after_a_launch(either):
    program = either.container(cores=50, policy="force").start()
    for _ in range(20):
        program.launch_on_passing_stream(10 * US, 30)
    assert program.launch("plain", 10 * US, 1000) < 3


def test_long_kernels_that_follow_short_ones_are_paid_for_in_full(machine):
    container = machine.container(cores=5, policy="force")
    program = container.start()
    for _ in range(20):
        program.launch("plain", US, 100)
        program.sync()
    program.launch("plain", 10 * MS, 50)  # 10 s of debt, of which the file holds only 5.
    program.sync()
    start = time.monotonic()
    for _ in range(2):
        program.launch("plain", 10 * MS, 3)
        program.sync()
    assert time.monotonic() - start > 7


def test_a_share_holds_without_nvmls_samples(machine):
    machine.sim("no-samples")
    machine.native().busy("plain", [20 * MS])
    program = machine.container(cores=30).start()
    program.busy("plain", [10 * MS])
    time.sleep(0.5)
    assert 25 < machine.share(program, 2) < 35
    assert "does not show this process's load" in program.errors()[0]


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


def test_nor_does_one_threads_default_stream_hold_up_anothers(machine):
    program = machine.container(cores=30, policy="force").start()
    program.in_background("launch", "collective", MS, 2, PER_THREAD)
    program.wait_for_background()
    assert program.launch("plain", MS, 2, PER_THREAD) < 4


def test_a_loan_that_pauses_between_launches_cannot_queue_without_bound(machine):
    container = machine.container(priority=LAST_PRIORITY)
    container.tell("alone")
    program = container.start()
    for _ in range(30):
        program.launch("plain", US, 50)
        program.sync()
    program.busy("plain", [1000 * MS] * 12, pause=0.009)
    time.sleep(1)
    assert program.progress() * 12 <= 80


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
    assert outcomes(case).shares == pytest.approx([30] * cards, abs=2)


@pytest.mark.parametrize("name", COLLECTIVES)
def test_l3_collective_work_keeps_its_share_and_keeps_moving(outcomes, name):
    outcome = outcomes(COLLECTIVES[name])
    print(outcome)
    assert outcome.shares == pytest.approx([30, 30], abs=2)
    # At least half of the share is work, rather than one rank spinning for the other.
    assert outcome.rounds * 5 * MS > 0.15 * outcome.seconds * 1000 * MS


@pytest.mark.parametrize("name", FREE)
def test_l3_with_no_share_throughput_is_native(outcomes, name):
    print(outcomes(FREE[name]), outcomes(None))
    assert outcomes(FREE[name]).shares[0] >= 0.99 * outcomes(None).shares[0] > 90


@pytest.mark.parametrize("name", RACES)
def test_a_share_holds_whatever_the_driver_shows(results, name):
    print(results[name])
    # A slice that is not the usual one takes some seconds to learn.
    points = 4 if "slice_us" in RACES[name].behaviour else 2
    assert results[name] == pytest.approx(RACES[name].possible(), abs=points)
