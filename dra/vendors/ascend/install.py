"""Finds the libraries and tools of Huawei's driver on the host."""

import os
from pathlib import Path

from dra.hardware.backend import HardwareOptions
from dra.hardware.host import commands, paths
from dra.util.errors import HardwareError

DRIVER_DIR = "/usr/local/Ascend/driver"
LIBRARY_DIRS = (f"{DRIVER_DIR}/lib64/driver", f"{DRIVER_DIR}/lib64/common", f"{DRIVER_DIR}/lib64")
LIBDCMI = (f"{DRIVER_DIR}/lib64/driver/libdcmi.so", "/usr/local/dcmi/libdcmi.so")
NPU_SMI = ("/usr/local/bin/npu-smi", "/usr/local/sbin/npu-smi", f"{DRIVER_DIR}/tools/npu-smi")
HCCN_TOOL = (f"{DRIVER_DIR}/tools/hccn_tool", "/usr/bin/hccn_tool")


def libdcmi(options: HardwareOptions) -> Path | None:
    """None leaves the search to the dynamic loader."""
    if (given := options.path("dcmi-library")) is None:
        return paths.find_file(options.host_root, LIBDCMI)
    found = paths.given_file(options.host_root, given)
    if found is None:
        raise HardwareError(f"--dcmi-library: there is no file {given}")
    return found


def npu_smi(options: HardwareOptions) -> Path:
    return commands.find_tool("npu-smi", options.path("npu-smi"), options.host_root, NPU_SMI)


def hccn_tool(options: HardwareOptions) -> Path | None:
    return paths.find_file(options.host_root, HCCN_TOOL)


def environment(options: HardwareOptions) -> dict[str, str]:
    """What a process needs at its start for libdcmi or a tool to find the driver's other libraries.

    They need each other by bare name, so loading them one by one by path would not be enough.
    """
    directories = [paths.under_root(options.host_root, path) for path in (*LIBRARY_DIRS, "/usr/local/dcmi")]
    library = options.path("dcmi-library")
    given = library and paths.given_file(options.host_root, library)
    if given:
        directories[:0] = (given.parent, given.parent.with_name("common")) if given.parent.name else ()
    ours = [str(directory.absolute()) for directory in directories if os.path.isdir(directory)]
    inherited = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return {"LD_LIBRARY_PATH": ":".join(dict.fromkeys([*ours, *inherited]))} if ours else {}
