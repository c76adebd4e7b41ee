"""Lists the kinds of object that `explain` takes."""

from typing import NamedTuple


class Kind(NamedTuple):
    """Where objects of one kind are served, and what users call them."""

    title: str
    api: str
    short_names: tuple[str, ...] = ()


KINDS = {
    "pod": Kind("Pod", "/api/v1", ("po",)),
    "job": Kind("Job", "/apis/batch/v1"),
    "deployment": Kind("Deployment", "/apis/apps/v1", ("deploy",)),
    "statefulset": Kind("StatefulSet", "/apis/apps/v1", ("sts",)),
    "jobset": Kind("JobSet", "/apis/jobset.x-k8s.io/v1alpha2"),
    "leaderworkerset": Kind("LeaderWorkerSet", "/apis/leaderworkerset.x-k8s.io/v1", ("lws",)),
    "npugroup": Kind("NpuGroup", "/apis/npu-observe.io/v1alpha1", ("group", "groups")),
}


def canonical(text: str) -> str:
    """Takes a kind as kubectl does, such as `Jobs`, `sts` or `deployment.apps`. Other text is unchanged."""
    word = text.lower().partition(".")[0]
    return next((name for name, each in KINDS.items() if word in (name, f"{name}s", *each.short_names)), text)
