#!/usr/bin/python3
"""The time that control takes to plan slices; bench/plan.c does the work."""

import subprocess
from pathlib import Path

subprocess.run([Path(__file__).resolve().parent.parent / "build/bench-plan"], check=True)
