"""Limits that are not at work, memory that nobody booked, and cards that fail under their pods."""

import shutil
import struct
import subprocess

import pytest

from e2e.api import repeated, wait_for
from e2e.pods import STAY, container, name_of, pod
from e2e.slices import APPLIED, CutNode, slice_pod
from e2e.test_usage import files_of, outsider, probe, probe_inside
from e2e.troubles import troubles, wait_troubles

REFUSED = "alloc 3000 MiB: CUDA_ERROR_OUT_OF_MEMORY"
# /etc/ld.so.preload then names a file that is not there.
HIDE_LIMITER = "mv /usr/local/kerf /usr/local/elsewhere"
OPT_OUT = {"env": [{"name": "CUDA_DISABLE_CONTROL", "value": "true"}]}


def share(name, card, then, mib=1000, more=(), **spec):
    return pod(name, container(then=then, gpu=1, gpumem=mib) | dict(more), card=card, **spec)


def holding(mib):
    return f"exec gpu-probe --alloc {mib} --hold"


def start(ns, *pods):
    """Unlike ns.run(), it does not expect each container to see its limit."""
    return ns.wait_admitted(ns.create_all(pods))


def test_damaged_files_are_mended_for_new_running_and_restarted_containers(cluster, ns, kerf):
    card, state = cluster.card("node1", "A10")["id"], cluster.dir / "node1/kerf"
    [old] = ns.run(share("old", card, holding(3000), restartPolicy="Always"))
    ns.wait_log(old, "main", REFUSED)

    for library in state.glob("lib/*.so"):
        library.write_bytes(b"")
    (state / "lib/ld.so.preload").write_text("# nothing\n")
    (files_of(cluster, old) / "grant/limits").write_text(f"version 1\ncard {card} 9000 0\n")
    ns.wait_log(ns.create(share("new", card, "gpu-probe --alloc 3000")), "main", REFUSED)
    wait_for(lambda: probe_inside(cluster, old, "--alloc", "3000") == [REFUSED], "the mending")
    assert not troubles(cluster)

    # A running container keeps what it has mounted, so only a restart can mend this.
    for folder in "lib", "containers":
        shutil.rmtree((state / folder).rename(state / "wiped"))
    [text] = wait_troubles(cluster, ("LimiterNotAtWork", "old"))
    assert "container main" in text and "files were removed" in text
    first_run = cluster.container_id(old, "main")
    cluster.kill(old, "main")
    wait_for(lambda: cluster.container_id(old, "main") != first_run, "a restart")
    ns.wait_log(old, "main", REFUSED)
    wait_troubles(cluster)
    assert probe_inside(cluster, old, "--alloc", "3000") == [REFUSED]
    kerf("doctor")


def test_a_container_with_no_limiter_is_named_and_its_memory_is_not_sold(cluster, ns, kerf):
    card, other = (cluster.card("node1", model)["id"] for model in ("T4", "A10"))
    pods = start(
        ns,
        share("bare", card, f"{HIDE_LIMITER}; {holding(9000)}"),
        share("limited", card, holding(500)),
        share("opted-out", card, holding(500), more=OPT_OUT),
        share("whole", other, f"{HIDE_LIMITER}; {holding(9000)}", mib=23028),
    )
    for one in pods:
        ns.wait_log(one, "main", "00 MiB: ok")
    texts = wait_troubles(cluster, ("LimiterNotAtWork", "bare"), ("OverBooking", "bare"))
    assert "not loaded" in texts[0] and "booked 1000 MiB" in texts[1] and "9032" in texts[1]
    assert f"{ns.name}/bare on node1: the limits of container main" in kerf("doctor", status=1)
    assert "LimiterNotAtWork" in kerf("why", "-n", ns.name, "bare", "-o", "json", status=None)

    # The card has 11917 MiB that nobody booked, and under 4000 that nobody holds either.
    waiting = ns.create(share("waiting", card, STAY, mib=5000))
    assert "CardInsufficientMemory" in ns.wait_refused(waiting)
    ns.delete(pods[0])
    ns.wait_granted([waiting])
    wait_troubles(cluster)


def test_memory_held_from_outside_shrinks_a_card_or_is_named_if_it_was_booked(cluster, ns, kerf):
    t4, a10 = (cluster.card("node1", model) for model in ("T4", "A10"))

    def size():
        return cluster.card("node1", "A10")["devmem"]

    with outsider(cluster, a10["id"], 128 - 32):
        ns.run(probe("booked", t4["id"], "--hold", gpumem=10000))
        with outsider(cluster, t4["id"], 8000):
            [text] = wait_troubles(cluster, ("CardShortOfMemory", None))
            assert t4["id"] in text and "8032 are held with no booking, the most by process" in text
            assert "cannot honour its bookings" in kerf("doctor", status=1)
        wait_for(lambda: size() == a10["devmem"] - 128, "the card to shrink")
        rest = size() - 32
        whole = ns.create(share("whole", a10["id"], f"gpu-probe --alloc {rest}", mib=a10["devmem"]))
        ns.wait_log(whole, "main", f"alloc {rest} MiB: ok")
    wait_troubles(cluster)
    wait_for(lambda: size() == a10["devmem"], "the card to have its size again")


def test_pods_on_a_lost_card_are_named_and_so_is_a_card_with_none(cluster, ns, kerf):
    a10, t4, well, _ = cluster.cards("node1")
    victim, _ = ns.run(share("victim", t4["id"], STAY), share("other", well["id"], STAY))
    node = CutNode(cluster, "node1")
    try:
        node.sim("lose", t4["id"])
        node.sim("lose", a10["id"])
        _, text = wait_troubles(cluster, ("CardUnhealthy", None), ("CardLost", "victim"))
        assert t4["id"] in text and "Delete the pod" in ns.wait_event(victim, "CardLost")
        report = kerf("doctor", status=1)
        assert f"{ns.name}/victim on node1: its card {t4['id']}" in report
        assert f"node1: card 0 ({a10['id']}) is withdrawn" in report
        assert "has failed" in kerf("why", "-n", ns.name, "victim", status=None)
    finally:
        node.sim("heal", t4["id"])
        node.sim("heal", a10["id"])
    wait_troubles(cluster)


def test_only_the_pod_on_a_failed_slice_is_named(cluster, ns):
    node = CutNode(cluster, "node1")
    _, _, left, right = (card["id"] for card in cluster.cards("node1"))
    node.label("mig")
    try:
        node.wait_settled([left, right])
        assert node.apply(left, [("3g.20gb", 0), ("3g.20gb", 4)]) == APPLIED
        pods = ns.create_all([slice_pod(name, "mig-3g.20gb", card=left) for name in "ab"])
        [sick] = node.devices_of(ns, pods[0])
        with repeated(lambda: node.sim("xid", sick, 94)):
            [text] = wait_troubles(cluster, ("CardLost", "a"))
        assert sick in text
    finally:
        ns.empty()
        node.restore()


@pytest.mark.chart(
    settings={"nvidia": {"evictPodsWith": ["LimiterNotAtWork", "OverBooking", "CardLost"]}}
)
def test_the_setting_evicts_the_pods_that_have_those_troubles(cluster, ns, create_object):
    a10, t4, _, _ = (card["id"] for card in cluster.cards("node1"))
    budget = {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "guarded"}}}
    budgets = f"/apis/policy/v1/namespaces/{ns.name}/poddisruptionbudgets"
    create_object(budgets, {"metadata": {"name": "guarded"}, "spec": budget})
    sound, guarded, *doomed = start(
        ns,
        share("sound", a10, holding(500)),
        share("guarded", t4, STAY, labels={"app": "guarded"}),
        share("bare", a10, f"{HIDE_LIMITER}; {holding(500)}"),
        share("greedy", a10, holding(3000), more=OPT_OUT),
        share("stranded", t4, STAY),
    )
    node = CutNode(cluster, "node1")
    node.sim("lose", t4)
    try:
        for one, kind in zip(doomed, ["LimiterNotAtWork", "OverBooking", "CardLost"], strict=True):
            assert kind in ns.wait_event(one, "Evicting")
            cluster.wait_gone(one)
        assert "disruption budget" in ns.wait_event(guarded, "EvictionFailed")
    finally:
        node.sim("heal", t4)
    assert sorted(map(name_of, ns.pods())) == ["guarded", "sound"]
    assert "deletionTimestamp" not in ns.latest(sound)["metadata"]


def test_a_state_folder_that_takes_no_files_withholds_the_node_until_it_does(cluster, ns, kerf):
    """The folder is replaced under the agent, which must start again to see the new one."""
    folder, unusable = "/var/lib/kerf", ("StateFolderUnusable", None)

    def mount(options):
        cluster.on_node("node1", "mount", "-t", "tmpfs", "-o", options, "tmpfs", folder)

    mount("ro,size=16m")
    try:
        [text] = wait_troubles(cluster, unusable)
        assert "Read-only file system" in text
        assert "node1: no GPU pod is placed there: containers' files" in kerf("doctor", status=1)
        waiting = ns.create(pod("waiting", container(gpu=1, gpumem=1000), on="node1"))
        assert "NodeAgentAway" in ns.wait_refused(waiting)
        mount("remount,rw")
        ns.wait_granted([waiting])
        wait_troubles(cluster)
        # A file that the agent is replacing just then leaves room again, which is filled too.
        fill = "sh", "-c", f"cat /dev/zero >>{folder}/filler || true"
        with repeated(lambda: cluster.on_node("node1", *fill)):
            assert "No space left on device" in wait_troubles(cluster, unusable)[0]
        cluster.on_node("node1", "rm", f"{folder}/filler")
        wait_troubles(cluster)
        mount("remount,noexec")
        cluster.api.delete(f"/api/v1/namespaces/kerf/pods/{name_of(cluster.agent('node1'))}")
        assert "mounted noexec" in wait_troubles(cluster, ("HookCannotRun", None))[0]
    finally:
        ns.empty()
        cluster.on_node("node1", "umount", "--lazy", folder)
        cluster.replace_agent("node1")


def test_a_container_that_hamis_monitor_left_blocked_resumes(cluster, ns):
    """A stand-in for HAMi's limiter maps its file, in which the word that blocks launches is -1."""
    folder, controls = cluster.dir / "node1/vgpu", 2008900
    source = f"""#include <fcntl.h>
        #include <sys/mman.h>
        __attribute__((constructor)) static void map(void) {{
            int fd = open("/usr/local/vgpu/1.cache", O_RDWR);
            mmap(0, {controls} + 8, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        }}"""
    folder.mkdir(exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libvgpu.so"]
    subprocess.run(command, input=source, text=True, check=True)
    cache = folder / "1.cache"
    cache.write_bytes(
        struct.pack("3i", 19920718, 1, 2).ljust(controls, b"\0") + struct.pack("13i", 1, *[-1] * 12)
    )
    then = f"{HIDE_LIMITER}; export LD_PRELOAD=/usr/local/vgpu/libvgpu.so; {holding(500)}"
    mounts = {"volumeMounts": [{"name": "vgpu", "mountPath": "/usr/local/vgpu"}]}
    volumes = [{"name": "vgpu", "hostPath": {"path": str(folder)}}]
    card = cluster.card("node1", "A10")["id"]
    blocked = ns.create(share("blocked", card, then, more=mounts, volumes=volumes))
    assert "left blocked by HAMi's monitor" in ns.wait_event(blocked, "Resumed")
    assert struct.unpack_from("2i", cache.read_bytes(), controls + 4) == (0, -1)
    assert not troubles(cluster)

    with open(cache, "r+b") as file:
        file.write(struct.pack("2i", 19920718, 2))
    [text] = wait_troubles(cluster, ("MayBeBlockedByHami", "blocked"))
    assert "a format that kerf does not know" in text
