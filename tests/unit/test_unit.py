"""Runs each cmocka program of the sanitized build."""

import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
BUILT = HERE.parent.parent / "build/asan/tests/unit"


@pytest.mark.parametrize("name", sorted(source.stem for source in HERE.glob("test_*.c")))
def test_program(name):
    result = subprocess.run(
        [BUILT / name], capture_output=True, text=True, errors="replace", timeout=120
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "[       OK ]" in result.stdout
