"""How long control's event loop is held, as another process sees it."""

import multiprocessing
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from http.client import HTTPConnection
from multiprocessing.sharedctypes import Synchronized
from typing import cast


def ask_for_health(address: str, longest: "Synchronized[float]") -> None:
    connection = HTTPConnection(address)
    while True:
        start = time.monotonic()
        connection.request("GET", "/healthz")
        connection.getresponse().read()
        longest.value = max(longest.value, time.monotonic() - start)
        time.sleep(0.01)


@contextmanager
def timing_the_loop(
    network: AbstractContextManager[None], address: str
) -> Iterator["Synchronized[float]"]:
    """Gives the longest that control took to answer another process, which keeps asking."""
    longest = cast("Synchronized[float]", multiprocessing.Value("d", 0.0))
    process = multiprocessing.Process(target=ask_for_health, args=(address, longest))
    with network:
        process.start()
    try:
        yield longest
        if not process.is_alive():
            raise ConnectionError("control stopped answering, so its loop was not timed")
    finally:
        process.terminate()
        process.join()
