"""Format, static analysis and type checks, over every file that git does not ignore."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
# These get only the processor time that the other tests leave.
pytestmark = pytest.mark.timeout(1800)


def run(*command):
    return subprocess.run(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def check(*command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    result = run(*command)
    assert result.returncode == 0, result.stdout


def sources(*suffixes, interpreter=None):
    """Files with one of these suffixes, and scripts whose first line ends in the interpreter."""
    listing = run("git", "ls-files", "--cached", "--others", "--exclude-standard")
    if listing.returncode != 0:
        pytest.skip(f"git cannot list the sources: {listing.stdout}")

    def matches(path):
        if path.suffix or not interpreter:
            return path.suffix in suffixes
        first_line = path.read_bytes().partition(b"\n")[0]
        return first_line.startswith(b"#!") and first_line.endswith(interpreter.encode())

    names = listing.stdout.splitlines()
    found = [name for name in names if (ROOT / name).is_file() and matches(ROOT / name)]
    assert found
    return found


def test_c_is_formatted():
    check("clang-format", "--dry-run", "--Werror", *sources(".c", ".h"))


def test_clang_tidy_finds_nothing():
    database = ROOT / "build/asan/compile_commands.json"
    if not database.exists():
        pytest.skip("there is no sanitized build; run make sanitized")
    entries = json.loads(database.read_text())
    compiled = {Path(entry["directory"], entry["file"]).resolve() for entry in entries}
    files = [name for name in sources(".c") if ROOT / name in compiled]
    assert files
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(lambda file: run("clang-tidy", "-p", database.parent, file), files)
    findings = [result.stdout for result in results if result.returncode != 0]
    assert not findings, "".join(findings)


def test_python_is_formatted():
    check("ruff", "format", "--diff", "--no-cache", *sources(".py", interpreter="python3"))


def test_ruff_finds_nothing():
    check("ruff", "check", "--no-cache", *sources(".py", interpreter="python3"))


def test_python_outside_the_tests_is_well_typed():
    files = [f for f in sources(".py", interpreter="python3") if not f.startswith("tests/")]
    check("mypy", "--scripts-are-modules", "--ignore-missing-imports", *files)


def test_shellcheck_finds_nothing():
    check("shellcheck", "--external-sources", *sources(".sh", interpreter="sh"))


def test_helm_lint_finds_nothing():
    check("helm", "lint", "--strict", "--kube-version=1.34.0", "deploy/chart")
