"""Stand-ins for the vendor's install packages, and a host root that has what they need."""

import hashlib
import os
import shlex
import subprocess
from pathlib import Path

from dra.vendors.ascend import installer
from tests.support import hosts

_SCRIPT = Path(__file__).with_name("run_package.sh").read_text()
TOOLS = (*installer._TOOLS, *installer._BUILD_TOOLS, installer._BOOT_TOOLS[0])
HEADERS = f"usr/src/linux-headers-{os.uname().release}"
# In the tests without a cluster, the copy runs from ROOT/state/upgrade.
_OWN_ROOT = '$(cd "$(dirname "$0")/../.." && pwd)'


def text(component, version, behaviour="", payload=None):
    """`behaviour` is fail, reboot, corrupt or background. A `payload` has a host root for each test node."""
    places = {"root": "", "etc": "/run/etc"} if payload else {"root": _OWN_ROOT, "etc": "$root/etc"}
    words = {
        "component": component,
        "version": version,
        "behaviour": behaviour,
        "payload": str(payload or ""),
    }
    script = _SCRIPT
    for name, value in ({name: shlex.quote(each) for name, each in words.items()} | places).items():
        script = script.replace(f"@{name}@", value)
    return script


def entry(script, version, **source):
    """The package's part of the policy."""
    return {"version": version, "sha256": hashlib.sha256(script.encode()).hexdigest(), **source}


class HostRoot:
    """A directory that stands for a node's disk. Its only `reboot` is a script that notes the call."""

    def __init__(self, root, driver=None, firmware=None):
        self.root, self.state_dir = root, root / "state"
        for path in (*(f"usr/bin/{tool}" for tool in TOOLS), f"{HEADERS}/Makefile"):
            hosts.write(root, path)
        for name in ("passwd", "group"):
            hosts.write(root, f"etc/{name}", "root:x:0:\nHwHiAiUser:x:1000:\n")
        hosts.write(root, "bin/note-reboot", f"#!/bin/sh\necho reboot >>{root}/reboots\n").chmod(0o755)
        (root / "bin/bash").symlink_to("/bin/bash")
        hosts.add_pci_device(
            root, "0000:81:00.0", vendor=0x19E5, device=0xD802, numa_node=0, pcie_root="pci0000:00"
        )
        self.boots = 0
        self.boot()
        for component, version in (("driver", driver), ("firmware", firmware)):
            if version:
                file = hosts.write(root, "state/upgrade/by-hand", text(component, version))
                subprocess.run(["bash", file, "--full"], check=True, capture_output=True)
        hosts.write(root, "usr/local/stand-in/runs")

    def add_package(self, component, version, behaviour=""):
        script, path = text(component, version, behaviour), f"/opt/{component}-{version}-{behaviour}.run"
        hosts.write(self.root, path, script)
        return entry(script, version, path=path)

    def _read(self, path):
        return (self.root / path).read_text() if (self.root / path).exists() else ""

    @property
    def runs(self):
        return self._read("usr/local/stand-in/runs").splitlines()

    @property
    def loaded(self):
        return self._read("usr/local/stand-in/loaded").strip()

    @property
    def reboots_asked(self):
        return len(self._read("reboots").splitlines())

    def boot(self):
        self.boots += 1
        self.boot_id = f"boot-{self.boots}"
        hosts.write(self.root, "proc/sys/kernel/random/boot_id", f"{self.boot_id}\n")
        hosts.write(
            self.root, "usr/local/stand-in/loaded", installer.AscendInstaller(self.root).installation().driver
        )

    def add_process(self, pid, name, opened, cgroup="0::/system.slice\n"):
        hosts.write(self.root, f"proc/{pid}/comm", f"{name}\n")
        hosts.write(self.root, f"proc/{pid}/cgroup", cgroup)
        (self.root / f"proc/{pid}/fd").mkdir()
        (self.root / f"proc/{pid}/fd/3").symlink_to(opened)
