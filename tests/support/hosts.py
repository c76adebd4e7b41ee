"""Parts of a stand-in host root."""

import os
import shlex
import sys


def write(root, path, text=""):
    file = root / path.lstrip("/")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def add_pci_device(root, bus_id, *, vendor, device, numa_node, pcie_root):
    """As in sysfs: a relative link from the bus to the device's place below its root complex."""
    place = f"devices/{pcie_root}/{pcie_root[3:]}:00.0/{bus_id}"
    for name, value in (("vendor", f"{vendor:#06x}"), ("device", f"{device:#06x}"), ("numa_node", numa_node)):
        write(root, f"sys/{place}/{name}", f"{value}\n")
    link = root / "sys/bus/pci/devices" / bus_id
    link.parent.mkdir(parents=True, exist_ok=True)
    if not link.is_symlink():
        link.symlink_to(f"../../../{place}")


def add_program(root, path, script, *arguments):
    """Install a Python script as a command that starts quickly, and gets `arguments` before its own."""
    command = shlex.join(map(os.fspath, (sys.executable, "-IS", script, *arguments)))
    program = write(root, path, f'#!/bin/sh\nexec {command} "$@"\n')
    program.chmod(0o755)
    return program
