"""Keeps the directory in which a claim's containers find their group's rank table."""

import contextlib
import ipaddress
import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from dra.model.claims import Api, Claim
from dra.model.container_edits import ContainerEdits, Mount
from dra.model.pods import Pod
from dra.util.files import write_atomically

CONTAINER_DIRECTORY = "/run/npu-observe/group"
_TABLE, _VARIABLES, _RUN = "hccl.json", "variables", "run"
_POD_UID = "NPU_GROUP_POD_UID"
# HCCL fails on a missing file, but reads this one again until it is complete.
_INITIALIZING = b'{"status": "initializing", "version": "1.0", "server_count": "0", "server_list": []}\n'


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupContent:
    """What one pod finds in the directory once its group is complete."""

    pod_uid: str
    pod_ip: str
    table: bytes
    variables: Mapping[str, str]
    owner: tuple[int, int] | None  # the container's user and group, if known


class GroupFiles:
    """One directory for each claim. It is mounted whole and read-only, so a rename reaches the container."""

    def __init__(self, directory: Path, vendor_path: str) -> None:
        self._directory = directory.absolute()
        self._vendor_path = vendor_path
        self._script = Path(__file__).with_name("group_run.sh").read_bytes()

    def prepare(self, claim: Claim, pods: Iterable[Pod]) -> None:
        """A device plugin is not told whom it allocates for, so each of its claims gets a directory."""
        if claim.api is Api.DEVICE_PLUGIN or any(pod.group for pod in pods):
            self._create(claim.ref.uid)

    def edits(self, claim: Claim) -> ContainerEdits:
        """The vendor's path would hide the own volume of a pod that is in no group, so only DRA adds it."""
        directory = self._directory / claim.ref.uid
        if not directory.is_dir():
            return ContainerEdits()
        paths = [CONTAINER_DIRECTORY, *([self._vendor_path] if claim.api is Api.DRA else [])]
        return ContainerEdits(mounts=tuple(Mount(path, str(directory)) for path in paths))

    def write(self, uid: str, content: GroupContent) -> None:
        """MindIE wants the table to be its user's own, with mode 640. `run` waits for the second file."""
        directory = self._create(uid)
        mode = 0o640 if content.owner else 0o644
        write_atomically(directory / _TABLE, content.table, mode=mode, owner=content.owner)
        values = {
            _POD_UID: content.pod_uid,
            "RANK_TABLE_FILE": f"{CONTAINER_DIRECTORY}/{_TABLE}",
            "pod_address": _as_in_proc(content.pod_ip),
            **content.variables,
        }
        lines = "".join(f"{name}={value}\n" for name, value in values.items())
        write_atomically(directory / _VARIABLES, lines.encode())

    def withdraw(self, uid: str) -> None:
        directory = self._directory / uid
        (directory / _VARIABLES).unlink(missing_ok=True)
        if directory.is_dir() and _read(directory / _TABLE) != _INITIALIZING:
            write_atomically(directory / _TABLE, _INITIALIZING)

    def written_for(self, uid: str) -> str | None:
        """Return the UID of the pod whose table the claim has."""
        name, _, value = _read(self._directory / uid / _VARIABLES).partition(b"\n")[0].partition(b"=")
        return value.decode(errors="replace") if name == _POD_UID.encode() else None

    def uids(self) -> list[str]:
        try:
            return os.listdir(self._directory)
        except OSError:
            return []

    def remove(self, uid: str) -> None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            shutil.rmtree(self._directory / uid)

    def _create(self, uid: str) -> Path:
        directory = self._directory / uid
        if _read(directory / _RUN) != self._script:
            directory.mkdir(parents=True, exist_ok=True)
            directory.chmod(0o755)  # whatever the umask
            write_atomically(directory / _RUN, self._script, mode=0o755)
        if self.written_for(uid) is None:
            self.withdraw(uid)
        return directory


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _as_in_proc(text: str) -> str:
    """/proc/net prints an IPv4 address as a number in the machine's byte order, and IPv6 byte by byte."""
    packed = ipaddress.ip_address(text).packed
    return f"{int.from_bytes(packed, sys.byteorder):08x}" if len(packed) == 4 else packed.hex()
