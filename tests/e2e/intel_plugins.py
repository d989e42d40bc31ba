"""Runs a device plugin with no kubelet, on a simulated tree, and asks it what it offers."""

import shlex
import socket
import threading
from collections import defaultdict
from contextlib import contextmanager, nullcontext, suppress

from e2e import grpc
from e2e.api import wait_for
from e2e.standalone import running

SOCKETS = "/var/lib/kubelet/device-plugins"


def decode(message):
    """The values of each field of a protobuf message, by number."""
    found, rest = defaultdict(list), iter(message)

    def number(first):
        return first if first < 128 else first & 127 | number(next(rest)) << 7

    for byte in rest:
        tag, value = number(byte), number(next(rest))
        found[tag >> 3].append(bytes(next(rest) for _ in range(value)) if tag & 7 == 2 else value)
    return found


def text_of(message, number):
    return b"".join(decode(message)[number]).decode()


def acknowledge(connection, kind, flags, payload):
    if kind in (grpc.SETTINGS, grpc.PING) and not flags & grpc.ACK:
        connection.sendall(grpc.frame(kind, grpc.ACK, 0, payload if kind == grpc.PING else b""))


@contextmanager
def registrations(folder):
    """Stands in for kubelet's socket. Yields the name of each resource's own, as they register."""
    registered = {}

    def answer(connection):
        with suppress(OSError), connection:
            connection.sendall(grpc.frame(grpc.SETTINGS, 0, 0))
            for kind, flags, stream, payload in grpc.frames(connection, len(grpc.PREFACE)):
                acknowledge(connection, kind, flags, payload)
                if kind == grpc.DATA and payload:
                    head = {":status": "200", "content-type": "application/grpc"}
                    reply = grpc.headers(stream, head)
                    reply += grpc.frame(grpc.DATA, 0, stream, grpc.prefixed(b""))
                    reply += grpc.headers(stream, {"grpc-status": "0"}, grpc.END_STREAM)
                    connection.sendall(reply)
                    registered[text_of(payload[5:], 3)] = text_of(payload[5:], 2)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=answer, args=listener.accept()[:1]).start()

    with grpc.unix_socket("bind", folder / "kubelet.sock") as listener:
        listener.listen()
        threading.Thread(target=accept).start()
        try:
            yield registered
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            for file in folder.iterdir():
                file.unlink()


def listed(path):
    """The first list of the plugin at `path`: each id's health and NUMA nodes."""
    head = {":method": "POST", ":scheme": "http", ":authority": "localhost"}
    head |= {":path": "/v1beta1.DevicePlugin/ListAndWatch", "content-type": "application/grpc"}
    request = grpc.PREFACE + grpc.frame(grpc.SETTINGS, 0, 0) + grpc.headers(1, head)
    request += grpc.frame(grpc.DATA, grpc.END_STREAM, 1, grpc.prefixed(b""))
    with grpc.unix_socket("connect", path) as connection:
        connection.settimeout(60)
        connection.sendall(request)
        bodies = (payload for kind, _, _, payload in grpc.frames(connection) if kind == grpc.DATA)
        body = next(
            body for body in bodies if body[5:]
        )  # Intel's plugins begin with an empty list.
    assert int.from_bytes(body[1:5]) == len(body) - 5
    return {
        text_of(device, 1): (
            text_of(device, 2),
            [sum(decode(node)[1]) for node in decode(b"".join(decode(device)[3]))[1]],
        )
        for device in decode(body[5:])[1]
    }


def allocated(path, one_id):
    """What a container gets for the id."""
    request = grpc.field(1, grpc.field(1, one_id.encode()))
    [answer] = decode(grpc.call(path, "DevicePlugin/Allocate", request))[1]
    names = "env", "mounts", "nodes", "annotations", "cdi"
    return {
        name: {tuple(value for n in (1, 2, 3) for value in decode(item)[n]) for item in items}
        for name, items in zip(names, map(decode(answer).__getitem__, range(1, 6)), strict=True)
    }


def offers(tree, command, resources):
    """Runs the command until it has registered `resources`, which are like "gpu/i915". Returns each
    resource's ids, with their health, NUMA nodes and edits; and the log."""
    tree.folder(SOCKETS)
    folder, log = tree.at(SOCKETS), tree.place("/log")
    wanted = {name.replace("/", ".intel.com/") for name in resources}
    with registrations(folder) as registered, running(nullcontext(), log, *command) as process:
        wait_for(lambda: wanted <= registered.keys() or process.poll() is not None, "the plugin")
        assert process.poll() is None, log.read_text()
        found = {
            resource.replace(".intel.com/", "/"): {
                one_id: {"state": state} | allocated(folder / name, one_id)
                for one_id, state in listed(folder / name).items()
            }
            for resource, name in registered.copy().items()
        }
    return found, log.read_text()


def in_pod(tree, pod_spec, program, root):
    """A command that runs a static program as the pod's container: with its arguments, and with
    nothing but /sys and its volumes in a root that is read-only. No device file can be opened."""
    [container] = pod_spec["containers"]
    sources = {volume["name"]: volume.get("hostPath") for volume in pod_spec["volumes"]}
    mounts = [(program, "/plugin", True), (tree.at("/sys"), "/sys", True)]
    for mount in container["volumeMounts"]:
        source = tree.at(sources[mount["name"]]["path"])
        if not source.exists():
            source.mkdir(parents=True)
        mounts.append((source, mount["mountPath"], mount.get("readOnly")))
    steps = [["mount", "--bind", "-o", "ro", root, root]]
    for source, target, read_only in mounts:
        place = root / target.lstrip("/")
        place.parent.mkdir(parents=True, exist_ok=True)
        place.mkdir(exist_ok=True) if source.is_dir() else place.touch()
        steps.append(
            ["mount", "--bind", "-o", f"nodev,{'ro' if read_only else 'rw'}", source, place]
        )
    steps.append(["exec", "chroot", root, "/plugin", *container["args"]])
    script = " && ".join(shlex.join(map(str, step)) for step in steps)
    return ["unshare", "--mount", "--net", "sh", "-c", script]
