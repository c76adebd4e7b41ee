"""Defines the record that the driver keeps of one prepared claim."""

import dataclasses
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from dra.model.claims import Api, Claim
from dra.model.devices import Mode


@dataclass(frozen=True, slots=True)
class PendingVnpu:
    """The intent to create a vNPU. It is stored first, so that a vNPU whose id was lost can be found."""

    share: int  # index into the claim's shares
    others: tuple[int, ...]  # the chip's vNPUs beforehand


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """A prepared claim, with all that is needed to repeat or undo its prepare."""

    claim: Claim
    fingerprint: str = ""  # of the scheduler's results, to tell a new allocation from a repeated call
    releasing: bool = False  # kubelet is done with it, but the hardware did not let go yet
    runtime_vnpus: bool = False  # ascend-docker-runtime makes and destroys them
    one_device_list: bool = False  # its containers all use the whole claim
    shared_devices: tuple[str, ...] = ()  # chips whose share flag it needs
    own_flags: tuple[str, ...] = ()  # those of them where it was we who turned the flag on
    grouped: bool = False
    pending: PendingVnpu | None = None

    @property
    def uid(self) -> str:
        return self.claim.ref.uid

    @property
    def vnpu_devices(self) -> set[str]:
        """The chips on which we make its vNPUs."""
        if self.runtime_vnpus or self.claim.api is not Api.DRA:
            return set()
        return {share.device for share in self.claim.shares if share.mode is Mode.HARD and not share.admin}

    def with_vnpu(self, index: int, vnpu_id: int | None) -> "Record":
        shares = list(self.claim.shares)
        shares[index] = dataclasses.replace(shares[index], vnpu_id=vnpu_id)
        pending = None if self.pending and self.pending.share == index else self.pending
        return dataclasses.replace(self.with_claim(shares=tuple(shares)), pending=pending)

    def with_claim(self, **changes: Any) -> "Record":
        return dataclasses.replace(self, claim=dataclasses.replace(self.claim, **changes))


def unshared_devices(records: Iterable[Record]) -> set[str]:
    """Return the chips that these claims hold without the share flag."""
    return {
        share.device
        for record in records
        for share in record.claim.shares
        if not (record.releasing or share.admin or share.device in record.shared_devices)
    }


def is_file_name(uid: str) -> bool:
    """UIDs name our files and CDI devices."""
    return re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,126}[A-Za-z0-9])?", uid) is not None
