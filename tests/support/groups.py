"""NpuGroups as the controller would write them."""

from dra.kube.objects import npugroup
from dra.model.groups import Member, MemberDevice, Membership


def member(rank, pod=None, chips=(0,), **fields):
    """`pod` is the pod's JSON; without one, the member runs on some other node."""
    metadata = pod["metadata"] if pod else {"name": f"peer-{rank}", "uid": f"peer-uid-{rank}"}
    usual = {
        "node": pod["spec"]["nodeName"] if pod else f"other-{rank}",
        "pod_ip": f"10.2.0.{rank + 1}",
        "host_ip": f"10.3.0.{rank + 1}",
        "devices": tuple(MemberDevice(f"npu-{n}", n, f"10.1.{rank}.{n + 1}", rank << 22 | n) for n in chips),
    }
    return Member(rank=rank, pod=metadata["name"], uid=metadata["uid"], **usual | fields)


def group(name, *members, namespace="default", **fields):
    membership = Membership(**{"size": len(members), "members": members, "complete": True} | fields)
    return {
        "apiVersion": npugroup.API_VERSION,
        "kind": npugroup.KIND,
        "metadata": {"name": name, "namespace": namespace},
        "status": npugroup.membership_status(membership),
    }
