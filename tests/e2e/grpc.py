"""Just enough protobuf and HTTP/2 to call a plugin or kubelet, and to stand in for a plugin."""

import socket
import struct
import subprocess
import threading
from contextlib import chdir, contextmanager, suppress

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, SETTINGS, PING = 0, 1, 4, 6
END_STREAM, ACK, END_HEADERS = 1, 1, 4


def field(number, value):
    """A length-delimited protobuf field of under 128 bytes."""
    return bytes([number << 3 | 2, len(value)]) + value


def values(message, number):
    """One field's values, from a message whose fields are all length-delimited."""
    found, at = [], 0
    while at < len(message):
        tag, length, shift = message[at], 0, 0
        while True:
            at += 1
            length |= (message[at] & 127) << shift
            shift += 7
            if message[at] < 128:
                break
        if tag >> 3 == number:
            found.append(message[at + 1 : at + 1 + length])
        at += 1 + length
    return found


def prefixed(message):
    return struct.pack(">BI", 0, len(message)) + message


def call(path, method, request=b""):
    """The reply to a unary call on the socket at `path`."""
    command = ["curl", "--silent", "--http2-prior-knowledge", "--max-time", "30"]
    command += ["--unix-socket", path.name, "--data-binary", "@-"]
    command += ["--header", "content-type: application/grpc", f"http://localhost/v1beta1.{method}"]
    return subprocess.check_output(command, input=prefixed(request), cwd=path.parent)[5:]


def frame(kind, flags, stream, payload=b""):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def headers(stream, pairs, flags=0):
    texts = ((name.encode(), value.encode()) for name, value in pairs.items())
    block = b"".join(bytes([0, len(n)]) + n + bytes([len(v)]) + v for n, v in texts)
    return frame(HEADERS, END_HEADERS | flags, stream, block)


def frames(connection, skip=0):
    """Yields (kind, flags, stream, payload) until the peer hangs up."""
    with connection.makefile("rb") as file:
        file.read(skip)
        while len(head := file.read(9)) == 9:
            yield *struct.unpack(">BBI", head[3:]), file.read(int.from_bytes(head[:3]))


def unix_socket(how, path):
    """`how` is "bind" or "connect". A whole path can be too long for either."""
    made = socket.socket(socket.AF_UNIX)
    with chdir(path.parent):
        getattr(made, how)(path.name)
    return made


@contextmanager
def other_plugin(path, resource, ids):
    """Registers as NVIDIA's plugin does: once, and over any socket of its name."""
    devices = b"".join(field(1, field(1, one.encode()) + field(2, b"Healthy")) for one in ids)

    def answer(connection):
        """Kubelet's first call asks for the options, and its second follows the list."""
        connection.sendall(frame(SETTINGS, 0, 0))
        for kind, flags, stream, payload in frames(connection, len(PREFACE)):
            if kind in (SETTINGS, PING) and not flags & ACK:
                connection.sendall(frame(kind, ACK, 0, payload if kind == PING else b""))
            elif kind == DATA and flags & END_STREAM:
                reply = headers(stream, {":status": "200", "content-type": "application/grpc"})
                reply += frame(DATA, 0, stream, prefixed(devices if stream > 1 else b""))
                end = headers(stream, {"grpc-status": "0"}, END_STREAM)
                connection.sendall(reply if stream > 1 else reply + end)

    def answer_until_closed(connection):
        with suppress(OSError), connection:
            answer(connection)

    def accept():
        with suppress(OSError):
            while True:
                open_ones.append(listener.accept()[0])
                threading.Thread(target=answer_until_closed, args=open_ones[-1:]).start()

    path.unlink(missing_ok=True)
    with unix_socket("bind", path) as listener:
        open_ones = [listener]
        listener.listen()
        threading.Thread(target=accept).start()
        try:
            words = b"v1beta1", path.name.encode(), resource.encode()
            request = b"".join(field(n + 1, word) for n, word in enumerate(words))
            call(path.with_name("kubelet.sock"), "Registration/Register", request)
            yield
        finally:
            path.unlink(missing_ok=True)
            for one in open_ones:
                with suppress(OSError):
                    one.shutdown(socket.SHUT_RDWR)
