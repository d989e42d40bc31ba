"""kerf and the real NVML of driver 535, which loads without a card and then fails to start."""

import re
import shutil
import subprocess

from limiter.machine import BUILD, ROOT

from nvidia.software import HELPERS, HOOKS, exports, installed, link_with_kerf

NVML = "nvidia/debian/usr/lib/*/nvidia/current/libnvidia-ml.so.1"


def test_kerfs_image_loads_nvml_and_kerf_passes_on_its_error(sandbox, tmp_path):
    """The image must hold every library that NVML links against.

    The agent looks for cards only once it has its Node, so a small program makes its call.
    """
    image, archive = tmp_path / "image", tmp_path / "image.tar"
    installed(NVML)
    shutil.copytree(installed("nvidia/debian"), image / "driver", symlinks=True)
    subprocess.run([ROOT / "scripts/image", "kerf", archive, "--files-only"], check=True)
    subprocess.run(["tar", "-xf", archive, "-C", image], check=True)
    link_with_kerf("count", image)
    said = sandbox.run("chroot", image, "/count", "/driver")
    assert said == "starting NVML: Driver Not Loaded (NVML error 9)\n"


def called():
    """The functions of NVML that the agent and the limiter look up."""
    agent = re.findall(r"X\((nvml\w+)\)", (ROOT / "src/vendor/nvidia/nvml/nvml_call.h").read_text())
    assert len(agent) > 40
    return {*agent, *(name for name in HOOKS | HELPERS if name.startswith("nvml"))}


def test_nvml_has_every_function_that_kerf_calls():
    """Only a claim's attribute `addressingMode` is missing under this driver."""
    assert called() - exports(installed(NVML)) == {"nvmlDeviceGetAddressingMode"}


def test_the_simulator_has_them_too_and_invents_none():
    simulated = {name for name in exports(BUILD / "sim/libnvidia-ml.so.1") if "nvml" in name}
    assert called() - simulated == set()
    came_after_535 = {"nvmlDeviceGetDriverModel_v2", "nvmlDeviceGetAddressingMode"}
    assert simulated - exports(installed(NVML)) == came_after_535
