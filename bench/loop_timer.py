"""How long control's event loop is held, as another process sees it."""

import multiprocessing
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from multiprocessing.connection import Connection
from pathlib import Path


@dataclass
class Hold:
    """In seconds. On a busy machine, control also waits for a processor."""

    longest: float = 0  # until control answered
    busiest: float = 0  # the most CPU time that control took before an answer


def cpu_seconds(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def ask_for_health(address: str, pid: int, pipe: Connection) -> None:
    connection, hold = HTTPConnection(address), Hold()
    while not pipe.poll(0.01):
        start, used = time.monotonic(), cpu_seconds(pid)
        connection.request("GET", "/healthz")
        connection.getresponse().read()
        hold.longest = max(hold.longest, time.monotonic() - start)
        hold.busiest = max(hold.busiest, cpu_seconds(pid) - used)
    pipe.send(hold)


@contextmanager
def timing_the_loop(
    network: AbstractContextManager[None], address: str, pid: int
) -> Iterator[Hold]:
    """Another process keeps asking control during the block. The result is filled in after it."""
    hold, (ours, theirs) = Hold(), multiprocessing.Pipe()
    process = multiprocessing.Process(target=ask_for_health, args=(address, pid, theirs))
    with network, theirs:
        process.start()
    try:
        yield hold
        ours.send("stop")
        vars(hold).update(vars(ours.recv()))
    finally:
        process.terminate()
        process.join()
