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
_USUAL_PLACE = "/usr/local/Ascend"
_USUAL_USER = "HwHiAiUser"
_DEVICE_NODE = re.compile(r"v?davinci\d+|davinci_manager|devmm_svm|hisi_hdc")
# The installer refuses to start without these. Those that every Linux has are left out.
_TOOLS = ("which", "awk", "chattr", "lspci", "ifconfig", "modprobe", "udevadm", "useradd", "ps", "systemctl")
_BOOT_TOOLS = ("update-rc.d", "chkconfig")  # either will do
_KILLABLE_LINES = 10  # the installer reads no further
_BUILD_TOOLS = ("make", "gcc")
_HEADERS = ("/lib/modules/{}/build", "/usr/src/linux-headers-{}", "/usr/src/kernels/{}")


class AscendInstaller(VendorInstaller):
    """The firmware's installer is not open source, so every firmware install is taken to need a reboot."""

    def installation(self) -> Installation:
        driver, firmware = (
            self._value(f"{self._place(each) or _USUAL_PLACE}/{each}/version.info", "Version")[:63]
            for each in Component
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
        tools = (*_TOOLS, *(() if package.prebuilt else _BUILD_TOOLS))
        for names in (*((tool,) for tool in tools), _BOOT_TOOLS):
            if not paths.find_file(self.root, (f"{each}/{name}" for each in SYSTEM_PATH for name in names)):
                yield " or ".join(names)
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
        """An upgrade keeps the recorded owner, permissions and mode, also after a run that has failed.

        A full install would reset them, and refuses a recorded owner of root unless it is named again.
        """
        if component is Component.FIRMWARE:
            return ["--upgrade" if self.installation().firmware else "--full", "--quiet"]
        if self._place(component):
            return ["--upgrade", "--quiet"]
        user, group = (self._value(_RECORD, key) or _USUAL_USER for key in ("UserName", "UserGroup"))
        owner = [f"--install-username={user}", f"--install-usergroup={group}"]
        return ["--full", "--quiet", "--install-for-all", *(owner if "root" in (user, group) else ())]

    def needs_reboot(self, component: Component, exit_status: int) -> bool | None:
        if exit_status not in (0, 2):
            return None
        return exit_status == 2 or component is Component.FIRMWARE

    def is_device_node(self, name: str) -> bool:
        return bool(_DEVICE_NODE.fullmatch(name))

    def killable(self) -> set[tuple[str, int]]:
        pattern = re.compile(r"AllowKilledWhenResetNPU:(.+):(\d{1,9})")
        entries = map(pattern.fullmatch, self._lines("/etc/custom_process.cfg")[:_KILLABLE_LINES])
        return {(each[1], int(each[2])) for each in entries if each}

    def _place(self, component: Component) -> str:
        """Returns the directory that the last install has recorded, whether or not it came to its end."""
        return self._value(_RECORD, f"{component.capitalize()}_Install_Path_Param")

    def _lines(self, path: str) -> list[str]:
        try:
            text = paths.under_root(self.root, path).read_text(errors="replace")
        except OSError:
            return []
        return [line.strip() for line in text.splitlines()]

    def _value(self, path: str, key: str) -> str:
        values = [line.partition("=")[2] for line in self._lines(path) if line.startswith(f"{key}=")]
        return values[-1] if values else ""
