"""Programs that run in a cluster's network but outside any pod, and what they cost."""

import os
import re
import subprocess
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path


def mebibytes(pid, field="VmRSS"):
    [kibibytes] = re.findall(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) / 1024


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def running(network, log, *command):
    """Starts the command within the context `network`, and stops it after the block."""
    with open(log, "ab") as output, network:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(30)


def metric(network, address, name):
    """A metric of kerf's that has no labels, or None while nothing answers."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), network, direct.open(f"http://{address}/metrics") as response:
        return float(re.search(rf"(?m)^{name} (\S+)", response.read().decode())[1])
    return None
