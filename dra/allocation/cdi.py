"""Writes one CDI file for each claim at its prepare, and removes it at its unprepare."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dra.allocation.checkpoint import v1
from dra.allocation.records import Record
from dra.model.container_edits import ContainerEdits
from dra.util.files import PARTIAL_SUFFIX, write_atomically

CDI_VERSION = "0.5.0"  # the least that has hostPath, so that containerd 1.7 reads it
# A second copy of the checkpoint's record, in a device that no container names. Annotations would
# need a later CDI version, and any other unknown field voids the file.
_RECORD_VARIABLE = "NPU_OBSERVE_RECORD="


class CdiFiles:
    """Writes, reads and removes the CDI files of one driver."""

    def __init__(self, directory: Path, driver_name: str) -> None:
        self._directory = directory
        self._kind = f"k8s.{driver_name}/npu"
        self._prefix = f"k8s.{driver_name}-npu_"
        self._common: tuple[ContainerEdits, str] = ContainerEdits(), "{}"

    def write(self, record: Record, common: ContainerEdits, by_share: Sequence[ContainerEdits]) -> list[str]:
        """Return each share's CDI id."""
        names = [f"{record.uid}-{share.device}-{index}" for index, share in enumerate(record.claim.shares)]
        devices = [
            {"name": name, "containerEdits": edits_json(edits)}
            for name, edits in zip(names, by_share, strict=True)
        ]
        copy = {"env": [_RECORD_VARIABLE + v1.encode(record)]}
        devices.append({"name": f"{record.uid}-record", "containerEdits": copy})
        own = json.dumps(
            {"cdiVersion": CDI_VERSION, "kind": self._kind, "devices": devices}, ensure_ascii=False
        )
        spec = f'{own.removesuffix("}")}, "containerEdits": {self._common_json(common)}}}'
        write_atomically(self.path(record.uid), spec.encode())
        return [f"{self._kind}={name}" for name in names]

    def _common_json(self, common: ContainerEdits) -> str:
        """A real driver has dozens of libraries, and they are the same for every claim."""
        if self._common[0] is not common:
            self._common = common, json.dumps(edits_json(common), ensure_ascii=False)
        return self._common[1]

    def remove(self, uid: str) -> None:
        self.path(uid).unlink(missing_ok=True)

    def path(self, uid: str) -> Path:
        return self._directory / f"{self._prefix}{uid}.json"

    def record_copies(self) -> Iterator[Record]:
        for path in sorted(self._directory.glob(f"{self._prefix}*.json")):
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
                copy = json.loads(path.read_bytes())["devices"][-1]["containerEdits"]["env"][0]
                yield v1.decode(copy.removeprefix(_RECORD_VARIABLE))

    def remove_partial_writes(self) -> None:
        for path in self._directory.glob(f"{self._prefix}*{PARTIAL_SUFFIX}"):
            path.unlink()


def edits_json(edits: ContainerEdits) -> dict[str, Any]:
    parts = {
        # The runtime would replace the pod's own value even with an empty one.
        "env": [f"{name}={value}" for name, value in edits.env if value],
        "deviceNodes": [
            {"path": node.path, "hostPath": node.host_path, "permissions": "rw"} for node in edits.nodes
        ],
        "mounts": [
            {"containerPath": mount.path, "hostPath": mount.host_path, "options": mount.options}
            | ({"type": mount.type} if mount.type else {})
            for mount in edits.mounts
        ],
    }
    return {name: part for name, part in parts.items() if part}
