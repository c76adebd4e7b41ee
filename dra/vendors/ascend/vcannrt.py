"""vCANN-RT's files: the quota, the preload list, and the memory that a chip's tenants share."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from dra.hardware.vendor import Host
from dra.model.claims import Share
from dra.model.container_edits import ContainerEdits, Mount
from dra.model.devices import MIB, Device, Policy
from dra.util.files import boot_id, write_atomically
from dra.vendors.ascend.driver_files import on_search_path
from dra.vendors.ascend.install import LIBDCMI

LAST_PHYSICAL_ID = 15
LIBRARY = "/opt/enpu/vcann-rt/lib/libvruntime.so"
QUOTA_FILE = "/etc/enpu/vcann-rt/npu_info.config"
_MONITOR = "/opt/enpu/vcann-rt/tools/enpu-monitor"
_DETECT_VIRT = "/usr/bin/systemd-detect-virt"
_DCMI = LIBDCMI[::-1]  # a pod's own mount can cover the driver's directory
_GUARD = "/etc/enpu/only-one-soft-share-per-container"
_WRITABLE = ("rw", "rbind", "nosuid", "nodev", "noexec")
_POLICY_NUMBERS = {Policy.FIXED_SHARE: 1, Policy.ELASTIC: 2, Policy.BEST_EFFORT: 3}


def die_id(device: Device) -> str:
    """The VDIE id, or a stable stand-in of the same shape where the chip gives none."""
    if device.uuid:
        return device.uuid
    digits = hashlib.sha1(f"{device.pci_bus_id}/{device.name}".encode()).hexdigest().upper()
    return "-".join(digits[start : start + 8] for start in range(0, 40, 8))


def runtime_files(host: Host, configured: Sequence[Mount]) -> tuple[ContainerEdits, list[str]]:
    """The mounts of vCANN-RT's own files, and the host paths among them that are missing."""
    given = {mount.path: mount for mount in configured}
    # The guide's softShareMounts name only the tools; the library lies beside them.
    tools = [os.path.dirname(os.path.dirname(given[p].host_path)) for p in (_MONITOR,) if p in given]
    home = next((path for path in tools if host.has(f"{path}/lib/libvruntime.so")), "/opt/xpu")
    usual = {LIBRARY: f"{home}/lib/libvruntime.so", _DETECT_VIRT: f"{home}/bin/systemd-detect-virt"}
    if host.has(f"{home}/bin/enpu-monitor"):
        usual[_MONITOR] = f"{home}/bin/enpu-monitor"
    wanted = {path: Mount(path, source) for path, source in usual.items()} | given
    mounts, missing = [], []
    for mount in wanted.values():
        source = Host(Path("/")) if host.simulated and not host.has(mount.host_path) else host
        mounts.append(Mount(mount.path, source.mount(mount.host_path).host_path, mount.options))
        if not source.has(mount.host_path):
            missing.append(mount.host_path)
    bounds_check = f"{os.path.dirname(wanted[LIBRARY].host_path)}/libboundscheck.so"
    if host.has(bounds_check):
        mounts += on_search_path(host, bounds_check)
    return ContainerEdits(mounts=tuple(mounts)), missing


class SoftFiles:
    """Writes and removes the files of soft shares in the state directory."""

    def __init__(self, state_dir: Path, host: Host) -> None:
        self._claims = state_dir / "claims"
        self._memory = state_dir / "shm"
        self._host = host
        self._names: dict[str, str] = {}

    def write(self, uid: str, device: Device, shares: Sequence[Share]) -> ContainerEdits:
        """Write the files for all of a claim's shares of one chip. Safe to repeat under running pods."""
        directory = self._claims / uid / device.name
        quota, preload, guard = (
            directory / "npu_info.config",
            directory / "ld.so.preload",
            directory / "guard",
        )
        memory = self._shared_memory(device)
        write_atomically(quota, _quota_text(device, self._memory_name(device), shares).encode())
        # Some builds refer to DCMI only weakly, and crash unless it is loaded first.
        dcmi = next(([path] for path in _DCMI if self._host.has(path)), [])
        write_atomically(preload, "".join(f"{path}\n" for path in (*dcmi, LIBRARY)).encode())
        # Kubelet does not ask again about claims that are prepared, so a later pod could combine two.
        # Its container would get one share's read-only guard directory, which lacks the other share's
        # mount point: it then fails to start, rather than run with a quota lost.
        token = f"{uid}-{device.name}"
        if not (guard / token).exists():
            write_atomically(guard / token, b"")
        mounts = (
            Mount(QUOTA_FILE, str(quota)),
            Mount("/etc/ld.so.preload", str(preload)),
            Mount(_GUARD, str(guard)),
            Mount(f"{_GUARD}/{token}", str(quota)),
        )
        return ContainerEdits(mounts=mounts + memory)

    def _shared_memory(self, device: Device) -> tuple[Mount, ...]:
        directory = self._memory / device.name
        boot, marker = boot_id().encode(), directory / "boot-id"
        if marker.exists() and marker.read_bytes() != boot:  # its locks may be held by the last boot
            self.remove_shared_memory(device.name)
        if not marker.exists():
            write_atomically(marker, boot)
        files = [directory / self._memory_name(device), self.stats_file(device)]
        for file in files:
            if not file.exists():
                write_atomically(file, b"", mode=0o666)  # tenants run as different users
        return tuple(Mount(f"/dev/shm/{file.name}", str(file), _WRITABLE) for file in files)

    def stats_file(self, device: Device) -> Path:
        return self._memory / device.name / f"{self._memory_name(device)}_stats"

    def _memory_name(self, device: Device) -> str:
        """The name in use outlives a change in what the chip reports: all its tenants must agree on it."""
        if device.name not in self._names:
            in_use = next((self._memory / device.name).glob("*_stats"), None)
            self._names[device.name] = in_use.name.removesuffix("_stats") if in_use else die_id(device)
        return self._names[device.name]

    def has(self, uid: str, device_name: str) -> bool:
        return (self._claims / uid / device_name / "guard").exists() and (self._memory / device_name).exists()

    def remove(self, uid: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self._claims / uid)

    def remove_shared_memory(self, device_name: str) -> None:
        self._names.pop(device_name, None)
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self._memory / device_name)


def _quota_text(device: Device, memory_name: str, shares: Sequence[Share]) -> str:
    values = {
        "physical-npu-id": device.physical_id,
        "virtual-npu-id": shares[0].slot,
        "aicore-quota": round(100 * sum(share.core_ratio or 0 for share in shares)),
        "memory-quota": sum(share.memory_bytes or 0 for share in shares) // MIB,
        "shm-id": memory_name,
        "scheduling-policy": _POLICY_NUMBERS[shares[0].policy or Policy.ELASTIC],
    }
    return "".join(f"{key}={value}\n" for key, value in values.items())
