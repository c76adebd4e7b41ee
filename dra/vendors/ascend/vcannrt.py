"""Provides vCANN-RT's installed files, and each claim's quota, preload list, lock and log directory."""

import contextlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from dra.hardware.vendor import Host
from dra.model.claims import Share
from dra.model.container_edits import ContainerEdits, Mount
from dra.model.devices import MIB, Device, Policy
from dra.util.files import write_atomically
from dra.vendors.ascend.driver_files import on_search_path
from dra.vendors.ascend.install import LIBDCMI

LAST_PHYSICAL_ID = 15
LIBRARY = "/opt/enpu/vcann-rt/lib/libvruntime.so"
QUOTA_FILE = "/etc/enpu/vcann-rt/npu_info.config"
_MONITOR = "/opt/enpu/vcann-rt/tools/enpu-monitor"
_DETECT_VIRT = "/usr/bin/systemd-detect-virt"
_DCMI = LIBDCMI[::-1]  # a pod's own mount can cover the driver's directory
_GUARD = "/etc/enpu/only-one-soft-share-per-container"
_LOG_DIR = "/var/log/enpu/vcann-rt"
_LOCK_DIR = "/run/enpu/vcann-rt"
_POLICY_NUMBERS = {Policy.FIXED_SHARE: 1, Policy.ELASTIC: 2, Policy.BEST_EFFORT: 3}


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
    """Writes and removes the files of each claim's soft shares. Containers can only read them."""

    def __init__(self, state_dir: Path, host: Host) -> None:
        self._claims = state_dir / "claims"
        self._host = host

    def write(self, uid: str, device: Device, memory_name: str, shares: Sequence[Share]) -> tuple[Mount, ...]:
        """Write the files for all of a claim's shares of one chip. Safe to repeat under running pods."""
        directory = self._claims / uid / device.name
        quota, preload, lock, guard = (
            directory / name for name in ("npu_info.config", "ld.so.preload", "memctl.lock", "guard")
        )
        write_atomically(quota, _quota_text(device, memory_name, shares).encode())
        # vCANN-RT would make its lock with no permissions, so that only root could open it a second time.
        # It only reads the file. No other claim gets it, because its holder stops every allocation.
        if not lock.exists():
            write_atomically(lock, b"")
        # Some builds refer to DCMI only weakly, and crash unless it is loaded first.
        dcmi = next(([path] for path in _DCMI if self._host.has(path)), [])
        write_atomically(preload, "".join(f"{path}\n" for path in (*dcmi, LIBRARY)).encode())
        # Kubelet does not ask again about claims that are prepared, so a later pod could combine two.
        # Its container would get one share's read-only guard directory, which lacks the other share's
        # mount point: it then fails to start, rather than run with a quota lost.
        token = f"{uid}-{device.name}"
        if not (guard / token).exists():
            write_atomically(guard / token, b"")
        return (
            Mount.tmpfs(_LOG_DIR, 32 * MIB),
            Mount.tmpfs(_LOCK_DIR, MIB),
            Mount(f"{_LOCK_DIR}/{lock.name}", str(lock)),
            Mount(QUOTA_FILE, str(quota)),
            Mount("/etc/ld.so.preload", str(preload)),
            Mount(_GUARD, str(guard)),
            Mount(f"{_GUARD}/{token}", str(quota)),
        )

    def has(self, uid: str, device_name: str) -> bool:
        return (self._claims / uid / device_name / "guard").exists()

    def remove(self, uid: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self._claims / uid)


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
