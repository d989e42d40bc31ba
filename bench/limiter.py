#!/usr/bin/python3
"""What the limiter adds to a launch and to an allocation, on the simulated driver."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {
            "LD_LIBRARY_PATH": str(BUILD / "sim"),
            "KERF_SIM_GPUS": "a100-40gb",
            "KERF_SIM_STATE": scratch,
            "CUDA_DEVICE_MEMORY_LIMIT": "4g",
            "CUDA_DEVICE_MEMORY_SHARED_CACHE": f"{scratch}/usage",
        }
        command = [str(BUILD / "limiter/gpu-check"), "overhead", str(BUILD / "libkerf-limit.so")]
        return subprocess.run(command, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
