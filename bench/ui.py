#!/usr/bin/python3
"""`kerf ui` in headless Chromium, with 1,000 nodes and 10,000 pods from a stand-in API server."""

import json
import statistics
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from stand_in import CARDS, KERF, Handler, Object, StandIn, card_id, node, node_name
from targets import verdict

from e2e.browser import CHROMIUM, Browser, free_address, kerf_ui  # isort: skip
from e2e.standalone import cpu_seconds, mebibytes  # isort: skip

NODES, PODS, WAITING, TARGET_SECONDS, ROUNDS = 1000, 10000, 200, 2, 7

# Resolves once the condition holds and a frame has been painted with it.
PAINTED = """new Promise((resolve) => {
    const look = () => CONDITION
        ? requestAnimationFrame(() => setTimeout(resolve)) : setTimeout(look, 10);
    look();
})"""


def share_of(p: int) -> tuple[int, int]:
    """The card and the MiB of a pod, whose node is `p % NODES`."""
    return p // NODES % CARDS, 1024 * (2 + (p * p // 7 + p // NODES * 11) % 38)


def pod(p: int) -> Object:
    """The bound pods come first, then those that wait, then the agents."""
    metadata: Object = {"uid": str(uuid.UUID(int=p)), "resourceVersion": "1"}
    if p >= PODS + WAITING:
        labels = {"app.kubernetes.io/name": "kerf", "app.kubernetes.io/component": "agent"}
        metadata |= {"name": f"agent-{p % NODES}", "namespace": "kerf", "labels": labels}
        status = {"conditions": [{"type": "Ready", "status": "True"}]}
        return {"metadata": metadata, "spec": {"nodeName": node_name(p % NODES)}, "status": status}
    card, mib = share_of(p)
    metadata |= {"name": f"server-{p:05}", "namespace": f"team-{p % 200}"}
    metadata["creationTimestamp"] = time.strftime("%FT%TZ", time.gmtime(time.time() - p % 9000))
    limits = {"nvidia.com/gpu": "1", "nvidia.com/gpumem": str(mib), "nvidia.com/gpucores": "30"}
    spec: Object = {"containers": [{"name": "main", "resources": {"limits": limits}}]}
    spec["schedulerName"] = "kerf-scheduler"
    if p < PODS:
        booking = f"{card_id(p % NODES, card)},NVIDIA,{mib},30:;"
        metadata["annotations"] = {"hami.io/vgpu-devices-allocated": booking}
        spec["nodeName"] = node_name(p % NODES)
    else:
        limits |= {"nvidia.com/gpu": "8", "nvidia.com/gpumem": str(81000 - p % 20)}
    return {"metadata": metadata, "spec": spec}


def metrics(n: int) -> str:
    """What the agent of a node measures. The load differs at each call."""
    lines, used = [], [0] * CARDS
    for p in range(n, PODS, NODES):
        card, mib = share_of(p)
        size = (mib << 20) * (1 + p * 37 // 11 % 9) // 10
        used[card] += size
        labels = f'namespace="team-{p % 200}",pod="server-{p:05}",container="main"'
        labels = f'{{node="n",{labels},device_uuid="{card_id(n, card)}"}}'
        lines.append(f"hami_vgpu_memory_used_bytes{labels} {size}")
    for card in range(CARDS):
        labels = f'{{node="n",device_uuid="{card_id(n, card)}"}}'
        lines.append(f"hami_host_gpu_memory_used_bytes{labels} {used[card]}")
        lines.append(f"hami_host_gpu_utilization_ratio{labels} {time.time_ns() // 1000 % 31}")
    return "\n".join(lines)


class WithAgents(Handler):
    """Also answers what a command asks and control does not."""

    def special(self) -> str | None:
        if self.path.endswith("/proxy/metrics"):
            self.server.events["scrapes"] += 1
            return metrics(int(self.path.partition("agent-")[2].partition(":")[0]))
        if "/deployments" in self.path:
            return json.dumps({"items": [{"metadata": {"namespace": "kerf"}}]})
        if "/pods/server-" in self.path:
            return json.dumps(pod(int(self.path.rpartition("-")[2])))
        if "spec.nodeName" in self.path and "watch=" not in self.path:
            items = [pod(p) for p in range(PODS, PODS + WAITING)]
            return json.dumps({"metadata": {"resourceVersion": "1"}, "items": items})
        return None if "?" in self.path else "{}"

    def do_GET(self) -> None:
        self.server.events["calls"] += 1
        with suppress(OSError):
            if (text := self.special()) is None:
                super().do_GET()
                return
            self.send_response(200)
            self.end_headers()
            self.wfile.write(text.encode())


@contextmanager
def served() -> Iterator[tuple[StandIn, int, str]]:
    """Gives the stand-in, the process id of `kerf ui`, and the page's address."""
    server = StandIn((NODES, node), (PODS + WAITING + NODES, pod))
    server.RequestHandlerClass = WithAgents
    server.socket.listen(128)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = free_address(nullcontext())
    with server, tempfile.TemporaryDirectory() as folder:
        kubeconfig = Path(folder, "kubeconfig")
        kubeconfig.write_text(
            "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\n"
            f"clusters: [{{name: c, cluster: {{server: 'http://127.0.0.1:{server.server_port}'}}}}]"
        )
        flag = f"--kubeconfig={kubeconfig}"
        with kerf_ui(nullcontext, Path(folder, "log"), KERF, address, flag) as process:
            yield server, process.pid, f"http://{address}/"
        server.shutdown()


def seconds_until(browser: Any, condition: str, start: float) -> float:
    browser.value(PAINTED.replace("CONDITION", condition))
    return time.monotonic() - start


def report(what: str, seconds: list[float], has_target: bool = True) -> None:
    line = f"  {what}: median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s"
    if has_target:
        line += f" (target: within {TARGET_SECONDS} s, {verdict(max(seconds) < TARGET_SECONDS)})"
    print(line, flush=True)


def draw(browser: Any, url: str) -> float:
    start = time.monotonic()
    browser.open(url)
    return seconds_until(
        browser, f"document.querySelectorAll('.cell').length == {NODES * CARDS}", start
    )


def follow(browser: Any, server: StandIn, n: int) -> float:
    """From the deletion of the only pod on a card until that card is painted empty."""
    p = 3 * NODES + n
    cell = f"document.querySelector('.cell[href$=\"{card_id(n, 3)}\"]')"
    start = time.monotonic()
    server.show("DELETED", pod(p))
    return seconds_until(browser, f"{cell}.style.getPropertyValue('--booked') == 0", start)


def search(browser: Any, n: int) -> float:
    browser.press("/")
    start = time.monotonic()
    browser.call("Input.insertText", text=f"server-{n:05}")
    seconds = seconds_until(browser, "document.querySelectorAll('.node').length == 1", start)
    browser.press("Escape")
    return seconds


def costs(what: str, server: StandIn, pid: int, seconds: int) -> None:
    cpu, before = cpu_seconds(pid), server.events.copy()
    time.sleep(seconds)
    calls = server.events - before
    rate, to_agents = calls["calls"] / seconds, calls["scrapes"] / seconds
    print(
        f"  {what}: kerf takes {100 * (cpu_seconds(pid) - cpu) / seconds:.1f}% of a core, and makes"
        f" {rate:.1f} calls a second, {to_agents:.1f} of them to agents"
    )


def main() -> None:
    if not CHROMIUM:
        print("skipped: it needs Chromium")
        return
    start = time.monotonic()
    with served() as (server, pid, url):
        print(
            f"kerf ui with {NODES} nodes of {CARDS} cards, {PODS} pods and {WAITING} that wait,"
            f" read in {time.monotonic() - start:.1f} s:"
        )
        with Browser(nullcontext()) as browser:
            report("the map is drawn", [draw(browser, url) for _ in range(ROUNDS)])
            report("a change is shown", [follow(browser, server, n) for n in range(ROUNDS)])
            report("a search is shown", [search(browser, n) for n in range(ROUNDS)], False)
            browser.wait_text(".figure", "TiB booked")
            costs("with the page open", server, pid, 20)
            assert not browser.errors, browser.errors
        time.sleep(10)
        costs("with no page", server, pid, 10)
        print(f"  peak resident: {mebibytes(pid, 'VmHWM'):.0f} MiB")


if __name__ == "__main__":
    main()
