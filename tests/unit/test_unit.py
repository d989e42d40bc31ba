"""Runs each cmocka program of the sanitized build."""

import os
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
BUILT = HERE.parent.parent / "build/asan/tests/unit"
TIMEOUT = 460 if os.environ.get("KERF_THOROUGH") else 120
PROGRAMS = sorted(
    "-".join(source.relative_to(HERE).with_suffix("").parts) for source in HERE.rglob("test_*.c")
)


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    result = subprocess.run(
        [BUILT / name], capture_output=True, text=True, errors="replace", timeout=TIMEOUT
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "[       OK ]" in result.stdout
