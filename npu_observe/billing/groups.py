"""Groups namespaces by one of their labels, such as `team`."""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from dra.util.errors import InputError, UserError
from dra.util.wording import some
from npu_observe.billing.claims import at_each_step
from npu_observe.billing.period import Period
from npu_observe.billing.prometheus import Prometheus, QuerySample
from npu_observe.billing.report import Report
from npu_observe.billing.rows import Row, summed

_LABEL = re.compile(r"(?:[a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9][-A-Za-z0-9_.]{0,62}")

ClusterLabels = Callable[[], Awaitable[Mapping[str, Mapping[str, str]]]]  # of each namespace


def check_label(label: str) -> str:
    if not _LABEL.fullmatch(label.strip()):
        raise InputError(f"--group-by: {label[:40]!r} is not the name of a label, such as team")
    return label.strip()


def _exported_name(label: str) -> str:
    """The label's name in kube-state-metrics' series."""
    return "label_" + re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W", "_", label).lower()


def _namespace(sample: QuerySample) -> str:
    """Without honor_labels, `namespace` is that of kube-state-metrics itself."""
    return sample.labels.get("exported_namespace") or sample.labels.get("namespace", "")


async def _from_prometheus(prometheus: Prometheus, period: Period, label: str) -> dict[str, list[str]]:
    """Return each namespace's values in the period, the latest last. Deleted namespaces are there too."""
    name = _exported_name(label)
    series, by = f'kube_namespace_labels{{{name}!=""}}', f"max by (namespace, exported_namespace, {name})"
    seen = await prometheus.query(f"{by} (last_over_time({series}[{period.seconds}s]))", period.end)
    stepped = await prometheus.query(
        f"{by} (max_over_time({at_each_step(f'timestamp({series})', period)}))", period.end
    )
    latest = await prometheus.query(f"{by} (timestamp({series}))", period.end)
    last_seen = {each.series: each.value for each in (*stepped, *latest)}
    values = defaultdict(list)
    for each in sorted(seen, key=lambda each: (last_seen.get(each.series, 0), each.labels[name])):
        values[_namespace(each)].append(each.labels[name])
    return values


async def grouped(report: Report, label: str, prometheus: Prometheus, ask_cluster: ClusterLabels) -> Report:
    namespaces = sorted({row.namespace for row in report.namespaces})
    values = await _from_prometheus(prometheus, report.period, label)
    if namespaces and not values:
        values = await _from_cluster(label, ask_cluster)
        report = report.noting(
            f"Prometheus does not have the label {label}, so its values are the cluster's of today"
        )
    if moved := [name for name in namespaces if len(set(values.get(name, ()))) > 1]:
        report = report.noting(
            f"the label {label} of {some(moved)} changed; all hours count under its last value"
        )
    if unlabelled := [name for name in namespaces if name not in values]:
        report = report.noting(
            f"no label {label} was found for {some(unlabelled)}; those hours have no group"
        )
    rows = [
        replace(row, group=values[row.namespace][-1]) if row.namespace in values else row
        for row in report.namespaces
    ]
    return replace(report, namespaces=rows, group_by=label, groups=_groups(rows))


async def _from_cluster(label: str, ask_cluster: ClusterLabels) -> dict[str, list[str]]:
    missing = f"--group-by: kube_namespace_labels in Prometheus has no {_exported_name(label)}"
    try:
        every = await ask_cluster()
    except UserError as error:
        raise UserError(f"{missing}, and the cluster cannot be asked: {error}") from error
    if values := {name: [labels[label]] for name, labels in every.items() if labels.get(label)}:
        return values
    known = sorted({name for labels in every.values() for name in labels})
    raise UserError(f"{missing}, and no namespace has the label {label}; they have {some(known) or 'none'}")


def _groups(rows: Sequence[Row]) -> list[Row]:
    members = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.group is None, row.group, row.name)):
        members[row.group, row.name].append(row)
    return [
        Row("", model, summed(own), group=group, price=own[0].price)
        for (group, model), own in members.items()
    ]
