"""What the soak does to the cluster. A fault that finds no target yields a false value."""

import itertools
import signal
import time

from e2e.pods import name_of, node_of, statuses_of


def runs(one, container):
    return any(s["name"] == container and "running" in s["state"] for s in statuses_of(one))


class Faults:
    """Half of kerf's processes are spared at a time, so that their memory has a history."""

    def __init__(self, cluster, rng, agent_kills):
        self.cluster, self.rng, self.spared_half = cluster, rng, 0
        self.agent_kills = agent_kills
        self.nodes = itertools.cycle(reversed(cluster.nodes))
        self.kinds = [
            self.kill_control,
            self.kill_scheduler,
            self.kill_agent,
            self.kill_kubelet,
            self.kill_api_server,
            self.cut_watches,
            self.stall_the_leader,
        ]

    def kill_one(self, component, container):
        pods = sorted(self.cluster.kerf_pods(component), key=name_of)
        pods = [one for n, one in enumerate(pods) if n % 2 != self.spared_half]
        return self.kill(self.rng.choice(pods), container)

    def kill(self, one, container):
        if not one or not runs(one, container):
            return None
        if container == "agent":
            self.agent_kills[node_of(one)].append(time.time())
        self.cluster.kill(one, container)
        return name_of(one)

    def kill_control(self):
        return self.kill_one("control", "control")

    def kill_scheduler(self):
        return self.kill(self.cluster.leader(), "kube-scheduler")

    def kill_agent(self):
        return self.kill_one("agent", "agent")

    def kill_kubelet(self):
        node = next(self.nodes)
        self.cluster.kill_daemon(f"{node}/kubelet")
        return node

    def kill_api_server(self):
        self.cluster.kill_daemon("apiserver")
        return "apiserver"

    def cut_watches(self):
        """Resets every pod's connections to the API server, and counts them."""
        command = "ss", "--kill", "--tcp", "--no-header", "src", "198.51.100.1:443"
        return self.cluster.script("exec", *command).count("\n")

    def stall_the_leader(self):
        """It wakes to calls that have timed out, and perhaps to another leader."""
        leader, seconds = self.cluster.leader(), self.rng.uniform(1, 4)
        if not leader or not runs(leader, "control"):
            return None
        send = self.cluster.signaller(leader, "control", ends=False)
        send(signal.SIGSTOP)
        time.sleep(seconds)
        send(signal.SIGCONT)
        return name_of(leader)
