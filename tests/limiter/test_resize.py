"""Processes follow the limits of a container that is resized while they run."""

import os
import signal
import struct

from limiter.machine import CONTEXT, GIB, LIMITER, compile_c, refusal
from limiter.program import MIB, OUT_OF_MEMORY

UNCHARGED_BYTES = 128  # The last field of a usage file. Before it is `limits_version`.


def resize(container, mib, cores=0, policy="default"):
    """Does what the agent would."""
    draft = container.files / "grant/draft"
    draft.write_text(
        f"version 1\ncard {container.machine.uuids[0]} {mib} {cores}\npolicy {policy}\n"
    )
    draft.rename(container.files / "grant/limits")
    with open(container.files / "usage", "r+b", buffering=0) as usage:
        at = usage.seek(-UNCHARGED_BYTES - 8, 2)
        [version] = struct.unpack("Q", usage.read(8))
        usage.seek(at)
        usage.write(struct.pack("Q", version + 1))


def has_uncharged(container):
    return any((container.files / "usage").read_bytes()[-UNCHARGED_BYTES:])


def test_every_process_gets_a_larger_limit_and_then_a_smaller(either):
    container = either.container(4000)
    first, second = container.start(), container.start()
    assert refusal(first.alloc, "plain", 6000 * MIB) == OUT_OF_MEMORY
    resize(container, 8000)
    buffer = first.alloc("plain", 6000 * MIB)
    first.free(buffer)
    resize(container, 3000)
    assert refusal(second.alloc, "plain", 3000 * MIB) == OUT_OF_MEMORY
    assert 2 * first.fill(2 * MIB) == 3000 - 2 * CONTEXT


STOPS_AFTER_READING = """
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
ssize_t read(int fd, void *bytes, size_t size) {
    ssize_t length = syscall(SYS_read, fd, bytes, size);
    if (length > 0 && memmem(bytes, length, " 7777 0", 7))
        raise(SIGSTOP);
    return length;
}
"""


def test_an_allocation_that_a_shrink_overtakes_is_refused(machine, tmp_path):
    """The process is stopped between its look at the limit and its charge."""
    stopper = compile_c(tmp_path / "stop.so", STOPS_AFTER_READING, "-shared", "-fPIC")
    container = machine.container(8000)
    program = container.start(LD_PRELOAD=f"{stopper}:{LIMITER}")
    program.alloc("plain", MIB)
    resize(container, 7777)
    program.send("alloc", "plain", 6000 * MIB)
    os.waitpid(program.pid, os.WUNTRACED)
    resize(container, 3000)
    program.popen.send_signal(signal.SIGCONT)
    assert refusal(program.answer) == OUT_OF_MEMORY


def test_managed_memory_is_charged_once_a_whole_card_has_shrunk(machine):
    container = machine.container(40960)
    program = container.start()
    program.alloc("plain", GIB)
    assert not has_uncharged(container)
    resize(container, 4000)
    assert refusal(program.alloc, "managed", 5 * GIB) == OUT_OF_MEMORY
    assert not has_uncharged(container)
    resize(container, 40960)
    program.alloc("managed", 50 * GIB)
    assert has_uncharged(container)
    program.exit()
    container.start()
    assert not has_uncharged(container)


def test_a_busy_process_is_held_to_its_new_share_of_time(machine):
    container = machine.container(cores=70, policy="force")
    program = container.start()
    program.busy("plain", [10**6])
    assert machine.share(program, 1) > 45
    resize(container, 4096, 15, "force")
    machine.share(program, 0.5)
    assert machine.share(program, 1.5) < 30
