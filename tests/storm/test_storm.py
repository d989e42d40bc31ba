"""Short storms, and the conformance cases on their API server."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from storm.conformance import CASES

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
STORM = ROOT / "build/tests/storm/storm"
SANITIZED = ROOT / "build/asan/tests/storm/storm"


class InMemory:
    namespace = "test"

    def __init__(self, process):
        self.process = process

    def call(self, method, url, body=None, kind=None):
        request = {"method": method, "url": url, "type": kind if method == "PATCH" else None}
        print(json.dumps(request | {"body": body}), file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline())
        return reply["status"], reply["body"]

    def events(self, url, _count):
        return self.call("GET", url)[1]

    def compact(self):
        self.call("COMPACT", "/")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_api_server_in_memory(case):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([SANITIZED, "--serve"], **pipes) as process:
        case(InMemory(process))
    assert process.returncode == 0


def storm(program, *flags):
    result = subprocess.run([program, *flags], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr
    return result.stdout


def test_a_short_storm_finds_nothing():
    report = storm(STORM, "--faults=200", "--seed=50")
    assert report.endswith("\n200 faults, 0 violations\n")
    assert int(re.search(r"(\d+)  pods bound", report)[1]) > 100


def test_an_episode_replays_exactly_under_the_sanitizers():
    """The report ends with a digest of every write and its time."""
    flags = ["--faults=20", "--seed=2"]
    assert storm(SANITIZED, *flags, "--episode=1").endswith(storm(STORM, *flags))


@pytest.mark.parametrize("bug", sorted(HERE.glob("bugs/*.patch")), ids=lambda bug: bug.stem)
def test_a_bug_can_still_be_planted(bug):
    subprocess.run(["git", "apply", "--check", "-C1", bug], cwd=ROOT, check=True)
