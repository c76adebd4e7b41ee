"""Knows Huawei's .run packages. The driver's rules are those of its open-source install scripts."""

import os
import re
from collections.abc import Iterator

from dra.hardware.host import paths, sysfs
from dra.hardware.host.commands import SYSTEM_PATH
from dra.hardware.installer import VendorInstaller
from dra.model.upgrades import Component, Installation, Package
from dra.vendors.ascend.chips import SERIES_BY_PCI_ID

_PCI_VENDOR = 0x19E5
_RECORD = "/etc/ascend_install.info"
_USUAL_USER = "HwHiAiUser"
_DEVICE_NODE = re.compile(r"v?davinci\d+|davinci_manager|devmm_svm|hisi_hdc")
# The installer refuses to start without these. Those that every Linux has are left out.
_TOOLS = ("which", "awk", "chattr", "lspci", "ifconfig", "modprobe", "udevadm", "useradd", "ps", "systemctl")
_BUILD_TOOLS = ("make", "gcc")
_HEADERS = ("/lib/modules/{}/build", "/usr/src/linux-headers-{}", "/usr/src/kernels/{}")


class AscendInstaller(VendorInstaller):
    """The firmware's installer is not open source, so every firmware install is taken to need a reboot."""

    def installation(self) -> Installation:
        driver, firmware = (
            self._value(f"/usr/local/Ascend/{each}/version.info", "Version") for each in Component
        )
        is_complete = self._value(_RECORD, "Driver_Install_Status") == "complete"
        return Installation(
            driver=driver if is_complete else "",
            firmware=firmware,
            pci_devices=sysfs.count_pci_devices(self.root, _PCI_VENDOR, SERIES_BY_PCI_ID),
        )

    def missing(self, component: Component, package: Package) -> Iterator[str]:
        if component is not Component.DRIVER:
            return
        for tool in (*_TOOLS, *(() if package.prebuilt else _BUILD_TOOLS)):
            if not paths.find_file(self.root, (f"{each}/{tool}" for each in SYSTEM_PATH)):
                yield tool
        kernel = os.uname().release
        if not package.prebuilt and not paths.find_file(
            self.root, (f"{each.format(kernel)}/Makefile" for each in _HEADERS)
        ):
            yield f"the headers of kernel {kernel}"
        for kind, key, file in (("user", "UserName", "/etc/passwd"), ("group", "UserGroup", "/etc/group")):
            name = self._value(_RECORD, key) or _USUAL_USER
            if not any(line.startswith(f"{name}:") for line in self._lines(file)):
                yield f"the {kind} {name}"

    def arguments(self, component: Component) -> list[str]:
        """An upgrade keeps the first install's permissions, and refuses to be told any."""
        if self.installation().version(component):
            return ["--upgrade", "--quiet"]
        return ["--full", "--quiet", *(["--install-for-all"] if component is Component.DRIVER else [])]

    def needs_reboot(self, component: Component, exit_status: int) -> bool | None:
        if exit_status not in (0, 2):
            return None
        return exit_status == 2 or component is Component.FIRMWARE

    def is_device_node(self, name: str) -> bool:
        return bool(_DEVICE_NODE.fullmatch(name))

    def killable(self) -> set[tuple[str, int]]:
        pattern = re.compile(r"AllowKilledWhenResetNPU:(.+):(\d{1,9})")
        entries = map(pattern.fullmatch, self._lines("/etc/custom_process.cfg"))
        return {(each[1], int(each[2])) for each in entries if each}

    def _lines(self, path: str) -> list[str]:
        try:
            text = paths.under_root(self.root, path).read_text(errors="replace")
        except OSError:
            return []
        return [line.strip() for line in text.splitlines()]

    def _value(self, path: str, key: str) -> str:
        values = [line.partition("=")[2] for line in self._lines(path) if line.startswith(f"{key}=")]
        return values[-1][:63] if values else ""
