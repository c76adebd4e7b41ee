"""Names the workload that a pod belongs to, from the pod alone."""

import re

from dra.kube.client import Json
from dra.model.pods import Owner

JOBSET_LABEL = "jobset.sigs.k8s.io/jobset-name"
LWS_LABEL = "leaderworkerset.sigs.k8s.io/name"
_CRON_RUN = re.compile(r"(.+)-([0-9]{8})")  # the Unix minute for which the run was scheduled
_LATEST_POD_SECONDS = 7 * 86400  # of a run; a date such as 20261225 reads as a minute of 2008


def workload_name(metadata: Json, owner: Owner | None, created_at: float | None) -> str | None:
    """Return KIND/NAME of the object that a person applied, or None for a pod that has no owner."""
    if owner is None:
        return None
    labels = metadata.get("labels") or {}
    for kind, label in (("JobSet", JOBSET_LABEL), ("LeaderWorkerSet", LWS_LABEL)):
        if labels.get(label):
            return f"{kind}/{labels[label]}"
    revision = f"-{labels.get('pod-template-hash')}"
    if owner.kind == "ReplicaSet" and owner.name.endswith(revision):
        return f"Deployment/{owner.name.removesuffix(revision)}"
    run = _CRON_RUN.fullmatch(owner.name) if owner.kind == "Job" else None
    if run and 0 <= (created_at or 0) - 60 * int(run[2]) < _LATEST_POD_SECONDS:
        return f"CronJob/{run[1]}"
    return f"{owner.kind}/{owner.name}"
