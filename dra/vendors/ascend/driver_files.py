"""Finds the files of Huawei's driver that every container with an Ascend chip needs."""

import os
import re
from collections.abc import Iterator

from dra.hardware.vendor import Host
from dra.model.container_edits import ContainerEdits, Mount
from dra.vendors.ascend.install import DRIVER_DIR, HCCN_TOOL, LIBRARY_DIRS, NPU_SMI

_MOUNTED = (
    f"{DRIVER_DIR}/lib64",
    f"{DRIVER_DIR}/include",
    f"{DRIVER_DIR}/version.info",
    "/usr/local/dcmi",
    "/etc/ascend_install.info",
    "/etc/hccn.conf",
)
_OPTIONAL_NODES = ("/dev/devmm_svm", "/dev/hisi_hdc", "/dev/dvpp_cmdlist")
# Where glibc and musl look last: Debian's and Alpine's, then openEuler's and RHEL's.
_DEFAULT_LIBRARY_DIRS = ("/usr/lib", "/usr/lib64")
# The driver's copies of these must not cover the image's own.
_SYSTEM_LIBRARY = re.compile(r"lib(c|m|z|ssl|crypto|stdc\+\+|gcc_s|protobuf|pthread|dl|rt)[.-]")
_RUNTIME_PATHS = (
    "/usr/local/Ascend/Ascend-Docker-Runtime/ascend-docker-runtime",
    "/var/lib/npu-container-toolkit/runtime/ascend-docker-runtime",  # NPU Operator's
    "/usr/local/bin/ascend-docker-runtime",
    "/usr/bin/ascend-docker-runtime",
)


def container_runtime(host: Host) -> str | None:
    return next(filter(host.has, _RUNTIME_PATHS), None)


def container_edits(host: Host) -> ContainerEdits:
    nodes = ["/dev/davinci_manager", *filter(host.has, _OPTIONAL_NODES)]
    mounts = [host.mount(path) for path in _MOUNTED if host.has(path)]
    if host.has("/var/queue_schedule") and not host.simulated:
        mounts.append(Mount("/var/queue_schedule", "/var/queue_schedule"))
    if npu_smi := next(filter(host.has, NPU_SMI), None):
        mounts.append(host.mount(npu_smi, NPU_SMI[0]))
    if hccn_tool := next(filter(host.has, HCCN_TOOL), None):
        mounts.append(host.mount(hccn_tool))
    for library in _libraries(host):
        mounts += on_search_path(host, library)
    return ContainerEdits(nodes=tuple(map(host.node, nodes)), mounts=tuple(mounts))


def _libraries(host: Host) -> list[str]:
    found: dict[str, str] = {}
    for directory in LIBRARY_DIRS:
        try:
            names = sorted(os.listdir(host.seen_at(directory)))
        except OSError:
            continue
        for name in names:
            is_library = re.fullmatch(r"lib.+\.so(\.\d+)*", name) and not _SYSTEM_LIBRARY.match(name)
            if is_library and host.has(f"{directory}/{name}"):
                found.setdefault(name, f"{directory}/{name}")
    return list(found.values())


def on_search_path(host: Host, library: str) -> Iterator[Mount]:
    """Mount a library where the loader looks by default. A CDI variable would replace the image's own."""
    for directory in _DEFAULT_LIBRARY_DIRS:
        yield host.mount(library, f"{directory}/{os.path.basename(library)}")
