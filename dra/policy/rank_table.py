"""Builds a group's hccl.json, after checking the members by the rules of HCCL's parser."""

import ipaddress
import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from enum import StrEnum
from typing import Any

from dra.model.groups import Member, MemberDevice
from dra.util.errors import UserError

_LONGEST_SERVER_ID = 64
_INVALID_ID = 0xFFFFFFFF  # HCCL and the driver use it for "none"


class RankTableCause(StrEnum):
    """Why a group has no rank table."""

    MISSING_RANK = "MissingRank"
    UNEXPECTED_RANK = "UnexpectedRank"
    DUPLICATE_RANK = "DuplicateRank"
    NO_DEVICES = "NoDevices"
    NO_POD_IP = "NoPodIP"
    INVALID_ADDRESS = "InvalidAddress"
    INVALID_ID = "InvalidID"
    DUPLICATE_DEVICE = "DuplicateDevice"
    NO_DEVICE_IP = "NoDeviceIP"
    DUPLICATE_DEVICE_IP = "DuplicateDeviceIP"
    MIXED_IP_FAMILIES = "MixedIPFamilies"
    NO_SUPER_POD = "NoSuperPod"
    NO_SUPER_DEVICE_ID = "NoSuperDeviceID"
    DUPLICATE_SUPER_DEVICE_ID = "DuplicateSuperDeviceID"

    @property
    def transient(self) -> bool:
        """Whether every group passes through this while its pods start."""
        return self in (RankTableCause.MISSING_RANK, RankTableCause.NO_DEVICES, RankTableCause.NO_POD_IP)


LASTING_CAUSES = tuple(each for each in RankTableCause if not each.transient)  # a person must remove these


class RankTableError(UserError):
    """The members break a rule. Code reads `cause` and `rank`; the message is for people."""

    def __init__(self, cause: RankTableCause, rank: int, message: str) -> None:
        super().__init__(message)
        self.cause = cause
        self.rank = rank


def rank_table(members: Iterable[Member], size: int | None = None) -> dict[str, Any]:
    """Return the table of `size` pods: version 1.2 if they are in super pods, else 1.0.

    Each pod is one server. Chips are numbered in the order of the pods, then of their physical ids.
    """
    ordered = sorted(members, key=lambda member: member.rank)
    _check_ranks(ordered, len(ordered) if size is None else size)
    _check_members(ordered)
    super_pods = _super_pods(ordered)
    with_addresses = _check_device_ips(ordered, required=len(super_pods or ordered) > 1)
    ids, ranks = _server_ids(ordered), itertools.count()
    servers = [
        _strings(
            server_id=ids[member.rank],
            container_ip=member.pod_ip,
            # With a host address and no device address, HCCL would send through the host's card.
            host_ip=member.host_ip if with_addresses else None,
        )
        | {
            "device": [
                _strings(
                    device_id=device.physical_id,
                    device_ip=device.device_ip if with_addresses else None,
                    super_device_id=device.super_device_id if super_pods else None,
                    rank_id=next(ranks),
                )
                for device in sorted(member.devices, key=lambda device: device.physical_id)
            ]
        }
        for member in ordered
    ]
    version = "1.2" if super_pods else "1.0"
    table: dict[str, Any] = _strings(status="completed", version=version, server_count=len(servers))
    table["server_list"] = servers
    if super_pods:
        table["super_pod_list"] = [
            {"super_pod_id": name, "server_list": [{"server_id": ids[each.rank]} for each in inside]}
            for name, inside in super_pods.items()
        ]
    return table


def _strings(**fields: object) -> dict[str, Any]:
    return {name: str(value) for name, value in fields.items() if value is not None}


def _error(cause: RankTableCause, member: Member, problem: str) -> RankTableError:
    return RankTableError(cause, member.rank, f"rank {member.rank} (pod {member.pod}) {problem}")


def _chip(member: Member, device: MemberDevice) -> str:
    return f"{device.name} on {member.node}" if member.node else device.name


def _check_ranks(members: Sequence[Member], size: int) -> None:
    for before, member in itertools.pairwise(members):
        if before.rank == member.rank:
            raise _error(RankTableCause.DUPLICATE_RANK, member, f"has the same rank as pod {before.pod}")
    for member in members:
        if not 0 <= member.rank < size:
            raise _error(RankTableCause.UNEXPECTED_RANK, member, f"does not fit a group of {size} pods")
    if len(members) < max(size, 1):
        rank = next((n for n, member in enumerate(members) if member.rank != n), len(members))
        raise RankTableError(RankTableCause.MISSING_RANK, rank, f"rank {rank} has no pod")


def _check_members(members: Sequence[Member]) -> None:
    holders: dict[Hashable, Member] = {}
    for member in members:
        if not member.devices:
            raise _error(RankTableCause.NO_DEVICES, member, "has no chip yet")
        if not member.pod_ip:
            raise _error(RankTableCause.NO_POD_IP, member, "has no pod address yet")
        for text in (member.pod_ip, member.host_ip, *(device.device_ip for device in member.devices)):
            if text is not None and not _is_address(text):
                raise _error(RankTableCause.INVALID_ADDRESS, member, f"has the bad address {text[:64]!r}")
        for device in member.devices:
            for number in (device.physical_id, device.super_device_id, member.super_pod_id):
                if number is not None and not (type(number) is int and 0 <= number < _INVALID_ID):
                    problem = f"has {_chip(member, device)} with the bad id {str(number)[:64]!r}"
                    raise _error(RankTableCause.INVALID_ID, member, problem)
            key = member.node or member.uid, device.physical_id
            if key in holders:
                problem = (
                    f"shares {_chip(member, device)} with rank {holders[key].rank}; give each whole chips"
                )
                raise _error(RankTableCause.DUPLICATE_DEVICE, member, problem)
            holders[key] = member


def _is_address(text: object) -> bool:
    try:
        return isinstance(text, str) and "%" not in text and not ipaddress.ip_address(text).is_unspecified
    except ValueError:
        return False


def _super_pods(members: Sequence[Member]) -> dict[str, list[Member]]:
    """HCCL wants a super pod's ranks together. One that the ranks leave and enter again is split."""
    if all(member.super_pod_id is None for member in members):
        return {}
    seen: dict[Hashable, Member] = {}
    for member in members:
        if member.super_pod_id is None:
            problem = "is in no super pod, unlike other ranks; keep the group on one kind of node"
            raise _error(RankTableCause.NO_SUPER_POD, member, problem)
        for device in member.devices:
            if device.super_device_id is None:
                problem = f"has {_chip(member, device)}, whose SDID is unknown"
                raise _error(RankTableCause.NO_SUPER_DEVICE_ID, member, problem)
            key = member.super_pod_id, device.super_device_id
            if key in seen:
                problem = (
                    f"has {_chip(member, device)} with the same SDID, {key[1]}, as a chip of rank "
                    f"{seen[key].rank}; give each server of super pod {key[0]} its own index"
                )
                raise _error(RankTableCause.DUPLICATE_SUPER_DEVICE_ID, member, problem)
            seen[key] = member
    parts, visits = {}, Counter[int | None]()
    for number, inside in itertools.groupby(members, lambda member: member.super_pod_id):
        parts[f"{number}-{visits[number]}" if visits[number] else str(number)] = list(inside)
        visits[number] += 1
    return parts


def _check_device_ips(members: Sequence[Member], *, required: bool) -> bool:
    """Return whether the table has device addresses. One server, or one super pod, can do without."""
    chips = [(member, device) for member in members for device in member.devices]
    seen: dict[ipaddress.IPv4Address | ipaddress.IPv6Address, str] = {}
    try:
        for member, device in chips:
            chip = _chip(member, device)
            if device.device_ip is None:
                problem = f"has {chip}, which has no RoCE address; set one with hccn_tool"
                raise _error(RankTableCause.NO_DEVICE_IP, member, problem)
            address = ipaddress.ip_address(device.device_ip)
            if address in seen:
                problem = f"has {chip} with the address {address}, which {seen[address]} has too"
                raise _error(
                    RankTableCause.DUPLICATE_DEVICE_IP, member, f"{problem}; change one with hccn_tool"
                )
            if address.version != (first := next(iter(seen), address)).version:
                problem = f"has {chip} on IPv{address.version}, but {seen[first]} is on IPv{first.version}"
                raise _error(RankTableCause.MIXED_IP_FAMILIES, member, problem)
            seen[address] = chip
    except RankTableError:
        if required:
            raise
        return False
    return True


def _server_ids(members: Sequence[Member]) -> list[str]:
    """MindIE can find itself by the node's address, but an id must be unique and pods can share a node."""
    hosts = [member.host_ip or "" for member in members]
    if all(hosts) and len(set(hosts)) == len(hosts):
        return hosts
    seen = set()
    for member in members:
        if not 0 < len(member.uid) <= _LONGEST_SERVER_ID or member.uid in seen:
            raise _error(RankTableCause.INVALID_ID, member, "has a UID that cannot be a server id")
        seen.add(member.uid)
    return [member.uid for member in members]
