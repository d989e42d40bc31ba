"""Headless Chromium, driven by its DevTools protocol over a pipe, and the page of `kerf ui`."""

import base64
import fcntl
import json
import os
import select
import shutil
import signal
import socket
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from e2e.api import wait_for
from e2e.standalone import running

PROGRAMS = os.environ.get("CHROMIUM", "chromium-headless-shell"), "chromium", "google-chrome"
CHROMIUM = next(filter(None, map(shutil.which, PROGRAMS)), None)
FLAGS = """--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run
    --disable-background-networking --disable-component-update --disable-sync --no-proxy-server
    --disable-dev-shm-usage --log-level=3""".split()
ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
NO_BUS = {f"DBUS_{bus}_BUS_ADDRESS": "disabled:" for bus in ("SYSTEM", "SESSION")}
KEY_CODES = {"Enter": 13, "Escape": 27, "Tab": 9}


def free_address(network):
    with network, socket.create_server(("127.0.0.1", 0)) as trial:
        return f"127.0.0.1:{trial.getsockname()[1]}"


@contextmanager
def kerf_ui(network, log, kerf, address, *flags):
    """Runs the command from when it serves. `network` gives a context to start it in."""
    log.write_text("")
    with running(network(), log, kerf, "ui", f"--listen={address}", *flags) as process:
        wait_for(lambda: "Serving" in log.read_text() or process.poll(), "kerf ui", period=0.02)
        yield process
        assert process.poll() is None, log.read_text()


class Browser:
    """A context manager with one tab. `errors` has all that its pages threw or were refused."""

    def __init__(self, network):
        self.network, self.errors, self.requests = network, [], []
        self.n_calls, self.unread, self.session = 0, b"", {}

    def __enter__(self):
        self.profile = tempfile.mkdtemp(prefix="kerf-browser-")
        flags = [*FLAGS, ONLY_LOOPBACK, f"--user-data-dir={self.profile}", "about:blank"]
        if os.geteuid() == 0:  # it does not start otherwise
            flags.insert(0, "--no-sandbox")
        (commands, self.output), (self.input, answers) = os.pipe(), os.pipe()
        ends = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 10) for end in (commands, answers)]
        actions = [(os.POSIX_SPAWN_DUP2, end, 3 + i) for i, end in enumerate(ends)]
        with self.network:
            self.pid = os.posix_spawn(
                CHROMIUM, [CHROMIUM, *flags], os.environ | NO_BUS, file_actions=actions, setsid=True
            )
        for end in commands, answers, *ends:
            os.close(end)
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in "Runtime", "Log", "Network":
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.resize(1280, 800)
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        os.close(self.input)
        os.close(self.output)
        shutil.rmtree(self.profile, ignore_errors=True)

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.input], [], [], 120)[0], "Chromium does not answer"
            assert (data := os.read(self.input, 1 << 20)), "Chromium has ended"
            self.unread += data
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)

    def note(self, method, params):
        if method == "Runtime.exceptionThrown":
            self.errors.append(params["exceptionDetails"])
        elif method == "Log.entryAdded" and params["entry"]["source"] != "network":
            self.errors += [params["entry"]] if params["entry"]["level"] == "error" else []
        elif method == "Network.requestWillBeSent":
            self.requests.append(params["request"]["url"])

    def call(self, method, **params):
        self.n_calls += 1
        message = {"id": self.n_calls, "method": method, "params": params} | self.session
        os.write(self.output, json.dumps(message).encode() + b"\0")
        while (answer := self.receive()).get("id") != self.n_calls:
            self.note(answer.get("method"), answer.get("params"))
        assert "error" not in answer, f"{method}: {answer['error']}"
        return answer["result"]

    def value(self, script):
        answer = self.call(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, f"{script}: {answer['result']}"
        return answer["result"].get("value")

    def open(self, url):
        self.call("Page.navigate", url="about:blank")
        self.call("Page.navigate", url=url)

    def texts(self, selector):
        return self.value(
            f"[...document.querySelectorAll({json.dumps(selector)})].map((e) => e.textContent)"
        )

    def wait_text(self, selector, text):
        """Returns the whole text of the first such element that has `text`."""

        def found():
            texts = self.texts(selector)
            assert not self.errors
            return [each for each in texts if text in each]

        try:
            return wait_for(found, f"{text!r} in {selector}", timeout=30, period=0.05)[0]
        except AssertionError:
            print(self.texts("body"))
            raise

    def click(self, selector):
        point = self.value(f"""{{
            const element = document.querySelector({json.dumps(selector)});
            element.scrollIntoView({{block: "nearest"}});
            const box = element.getClientRects()[0];
            ({{x: box.x + box.width / 2, y: box.y + box.height / 2}});
        }}""")
        for kind in "mousePressed", "mouseReleased":
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **point)

    def press(self, *keys):
        for key in keys:
            text = key if len(key) == 1 else "\r" * (key == "Enter")
            event = {"key": key, "windowsVirtualKeyCode": KEY_CODES.get(key, 0)}
            self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
            self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def resize(self, width, height, scale=1):
        size = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)

    def screenshot(self, file):
        Path(file).write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
