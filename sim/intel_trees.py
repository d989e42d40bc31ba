#!/usr/bin/python3
"""Write a simulated /sys and /dev with one Intel device of each kind, for `--host-root DIR`.

Links are relative, as the kernel's are. The device files are real character devices, so making
them needs root; their numbers are in the range that Linux keeps for local use.
"""

import argparse
import os
import stat
from pathlib import Path, PurePosixPath

INTERFACE = "ce48969398f05f33946d560708be108a"
FUNCTION = "d8424dc4a4a3c413f89e433683f9040b"
DRIVERS = "/sys/bus/pci/drivers"
BRIDGE = "/sys/devices/pci0000:00/0000:00:1c.0"
QAT_IDS = {"c6xx": ("0x37c8", "0x37c9"), "4xxx": ("0x4940", "0x4941"), "6xxx": ("0x4948", "0x4949")}


class Tree:
    """Paths are those of the simulated host."""

    def __init__(self, root: Path) -> None:
        self.root = root
        for folder in "bus/pci", "class", "dev", "devices", "kernel/debug", "kernel/iommu_groups":
            self.folder(f"/sys/{folder}")
        self.folder("/dev")

    def at(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    def folder(self, path: str) -> None:
        self.at(path).mkdir(parents=True, exist_ok=True)

    def place(self, path: str) -> Path:
        self.folder(str(PurePosixPath(path).parent))
        self.at(path).unlink(missing_ok=True)
        return self.at(path)

    def files(self, folder: str, **contents: object) -> None:
        for name, text in contents.items():
            self.place(f"{folder}/{name}").write_text(f"{text}\n")

    def link(self, path: str, target: str) -> None:
        self.place(path).symlink_to(os.path.relpath(target, PurePosixPath(path).parent))

    def device(self, path: str, major: int, minor: int, folder: str | None = None) -> None:
        """A device file, its link by number, and the link from that number to its folder."""
        os.mknod(self.place(path), stat.S_IFCHR | 0o666, os.makedev(major, minor))
        self.link(f"/dev/char/{major}:{minor}", path)
        if folder:
            self.folder(folder)
            self.link(f"/sys/dev/char/{major}:{minor}", folder)

    def pci(self, address: str, model: str, driver: str | None = None, numa: int = 0) -> str:
        """A PCI function behind a bridge; returns its folder."""
        folder = f"{BRIDGE}/{address}"
        self.files(folder, vendor="0x8086", device=model, numa_node=numa, local_cpulist="0-1")
        self.link(f"/sys/bus/pci/devices/{address}", folder)
        if driver:
            self.driver(driver)
            self.link(f"{folder}/driver", f"{DRIVERS}/{driver}")
            self.link(f"{DRIVERS}/{driver}/{address}", folder)
        return folder

    def driver(self, name: str) -> None:
        self.folder(f"{DRIVERS}/{name}")
        for file in "bind", "unbind", "new_id":
            self.at(f"{DRIVERS}/{name}/{file}").touch()

    def gpu(
        self, n: int = 0, driver: str = "i915", numa: int = 0, mib: int = 0, model: str = "0x56c0"
    ) -> None:
        address = f"0000:{0x30 + n:02x}:00.0"
        card = self.pci(address, model, driver, numa)
        for name, minor in (f"card{n}", n), (f"renderD{128 + n}", 128 + n):
            self.device(f"/dev/dri/{name}", 241, minor, f"{card}/drm/{name}")
            self.link(f"{card}/drm/{name}/device", card)
        if mib:
            self.files(f"{card}/drm/card{n}", lmem_total_bytes=mib << 20)
        self.link(f"/sys/class/drm/card{n}", f"{card}/drm/card{n}")

    def names_by_path(self, n: int = 0) -> None:
        """The links that udev makes for GPU n."""
        stem = f"/dev/dri/by-path/pci-0000:{0x30 + n:02x}:00.0"
        self.link(f"{stem}-card", f"/dev/dri/card{n}")
        self.link(f"{stem}-render", f"/dev/dri/renderD{128 + n}")

    def mei(self, n: int = 0) -> None:
        """The interface to the firmware of GPU n."""
        card = f"{BRIDGE}/0000:{0x30 + n:02x}:00.0"
        self.device(f"/dev/mei{n}", 249, n, f"{card}/i915.mei-gscfi.{n}/mei/mei{n}")

    def wsl(self) -> None:
        self.device("/dev/dxg", 250, 0)
        self.folder("/usr/lib/wsl")

    def npu(self, n: int = 0, model: str = "0x7d1d") -> None:
        card = self.pci(f"0000:0b:00.{n}", model, "intel_vpu")
        self.device(f"/dev/accel/accel{n}", 248, n, f"{card}/accel/accel{n}")
        self.link(f"{card}/accel/accel{n}/device", card)
        self.link(f"/sys/class/accel/accel{n}", f"{card}/accel/accel{n}")

    def iommu_group(self, function: str, group: int) -> None:
        """Puts the function with this folder in a group of its own."""
        folder = f"/sys/kernel/iommu_groups/{group}"
        self.link(f"{function}/iommu_group", folder)
        self.link(f"{folder}/devices/{PurePosixPath(function).name}", function)

    def vfio(self, function: str, group: int) -> None:
        self.iommu_group(function, group)
        self.driver("vfio-pci")
        self.device("/dev/vfio/vfio", 242, 196, "/sys/devices/virtual/misc/vfio")
        self.device(f"/dev/vfio/{group}", 243, group, f"/sys/devices/virtual/vfio/{group}")

    def qat(
        self,
        bus: int = 2,
        functions: int = 1,
        driver: str | None = "vfio-pci",
        family: str = "4xxx",
        services: str = "sym;asym",
    ) -> None:
        physical, virtual = QAT_IDS[family]
        card = self.pci(f"0000:{bus:02x}:00.0", physical, family)
        if family != "c6xx":
            self.files(f"{card}/qat", state="up", cfg_services=services)
        for n in range(functions):
            function = self.pci(f"0000:{bus:02x}:00.{n + 1}", virtual, driver)
            self.link(f"{card}/virtfn{n}", function)
            self.link(f"{function}/physfn", card)
            self.vfio(function, 8 * (bus - 2) + 7 + n)

    def whole_dsa(self, n: int = 0, model: str = "0x0b25") -> None:
        """A Data Streaming Accelerator under vfio-pci."""
        self.vfio(self.pci(f"0000:6b:{n + 1:02x}.0", model, "vfio-pci"), 200 + n)

    def queue(self, device: str, n: int = 0, mode: str = "shared", user: str = "user") -> None:
        """Work queue n of a device such as dsa0 or iax1."""
        kind, number = device[:3], int(device[3:])
        model = "0x0b25" if kind == "dsa" else "0x0cfe"
        card = self.pci(f"0000:6a:{number + 1:02x}.0", model, "idxd")
        self.iommu_group(card, 100 + number)
        queue = f"wq{number}.{n}"
        self.files(f"{card}/{device}/{queue}", state="enabled", mode=mode, type=user)
        self.link(f"/sys/bus/dsa/devices/{device}", f"{card}/{device}")
        if user == "user":
            major = 240 if kind == "dsa" else 239
            self.device(f"/dev/{kind}/{queue}", major, n, f"{card}/{device}/{queue}")

    def dlb(self, n: int = 0, functions: int | None = 0) -> None:
        """A virtual function has no count of `functions`."""
        card = self.pci(f"0000:6d:00.{n}", "0x2710", "dlb2")
        if functions is not None:
            self.files(card, sriov_numvfs=functions)
        self.device(f"/dev/dlb{n}", 246, n, f"{card}/dlb2/dlb{n}")
        self.link(f"{card}/dlb2/dlb{n}/device", card)
        self.link(f"/sys/class/dlb2/dlb{n}", f"{card}/dlb2/dlb{n}")

    def sgx(self, mib_by_node: tuple[int, ...] = (64, 64)) -> None:
        self.device("/dev/sgx_enclave", 247, 125)
        self.device("/dev/sgx_provision", 247, 126)
        for node, mib in enumerate(mib_by_node):
            self.files(f"/sys/devices/system/node/node{node}/x86", sgx_total_bytes=mib << 20)

    def fpga(
        self,
        n: int = 0,
        ports: tuple[str, ...] = (FUNCTION,),
        opae: bool = False,
        interface: str = INTERFACE,
    ) -> None:
        """Card n, with the function that each of its ports has loaded."""
        card = self.pci(f"0000:{0x50 + n:02x}:00.0", "0x09c4")
        self.files(card, **{"class": "0x120000"})
        prefix = "intel-fpga" if opae else "dfl"
        name = f"fpga/intel-fpga-dev.{n}" if opae else f"fpga_region/region{n}"
        engine = f"{card}/{name}/{prefix}-fme.{n}"
        self.device(f"/dev/{prefix}-fme.{n}", 245, n, engine)
        self.files(engine, dev=f"245:{n}")
        if opae:
            self.files(f"{engine}/pr", interface_id=interface)
        else:
            self.files(f"{engine}/dfl-fme-region.{n}/fpga_region/region9", compat_id=interface)
        for number, function in enumerate(ports, 4 * n):
            port = f"{prefix}-port.{number}"
            self.device(f"/dev/{port}", 244, number, f"{card}/{name}/{port}")
            self.files(f"{card}/{name}/{port}", afu_id=function)
        self.link(f"/sys/class/{name}", f"{card}/{name}")

    def one_of_each(self) -> None:
        self.gpu(mib=8192)
        self.npu()
        self.qat()
        self.queue("dsa0")
        self.queue("iax1", mode="dedicated")
        self.dlb()
        self.sgx()
        self.fpga()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, metavar="DIR")
    Tree(parser.parse_args().root).one_of_each()


if __name__ == "__main__":
    main()
