"""Reads and writes the part of an NpuGroup that the controller shares with the daemons."""

from dra.kube.client import Json, object_path
from dra.kube.objects.meta import reading
from dra.model import groups
from dra.model.groups import Member, MemberDevice, Membership

API_VERSION = "npu-observe.io/v1alpha1"
API = f"/apis/{API_VERSION}"
KIND = "NpuGroup"
RESOURCE = "npugroups"


def collection_path(namespace: str | None = None) -> str:
    return f"{API}/{RESOURCE}" if namespace is None else f"{API}/namespaces/{namespace}/{RESOURCE}"


def path(namespace: str, name: str) -> str:
    return object_path(API, RESOURCE, name, namespace)


def group_name(pod: Json) -> str | None:
    """Returns the name of the pod's NpuGroup, which is in the pod's namespace."""
    return groups.name_for(pod["metadata"].get("labels") or {})


def parse_membership(group: Json) -> Membership:
    with reading(KIND, group):
        status = group.get("status") or {}
        return Membership(
            size=int(status.get("size", 0)),
            attempt=int(status.get("attempt", 1)),
            members=tuple(map(_member, status.get("members") or ())),
            complete=status.get("rankTableComplete") is True,
        )


def _member(entry: Json) -> Member:
    return Member(
        rank=int(entry["rank"]),
        pod=entry["pod"],
        uid=entry["uid"],
        node=entry.get("node"),
        pod_ip=entry.get("podIP"),
        host_ip=entry.get("hostIP"),
        super_pod_id=entry.get("superPodID"),
        devices=tuple(
            MemberDevice(
                each["name"], int(each["physicalID"]), each.get("deviceIP"), each.get("superDeviceID")
            )
            for each in entry.get("devices") or ()
        ),
    )


def membership_status(membership: Membership) -> Json:
    """Returns the fields of the status that `parse_membership` reads."""
    return {
        "size": membership.size,
        "attempt": membership.attempt,
        "members": [_member_entry(each) for each in membership.members],
        "rankTableComplete": membership.complete,
    }


def _member_entry(member: Member) -> Json:
    devices = [
        known(name=d.name, physicalID=d.physical_id, deviceIP=d.device_ip, superDeviceID=d.super_device_id)
        for d in member.devices
    ]
    return known(
        rank=member.rank,
        pod=member.pod,
        uid=member.uid,
        node=member.node,
        podIP=member.pod_ip,
        hostIP=member.host_ip,
        superPodID=member.super_pod_id,
        devices=devices,
    )


def known(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
