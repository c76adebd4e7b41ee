"""Writes the view of the fleet for a terminal. What needs attention comes first."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dra.model.group_status import GroupPhase
from dra.util.wording import counted, some
from npu_observe.fleet.model import FleetView, GroupView, ModelView, Problem, Severity, WaitingPod
from npu_observe.fleet.view import STATES
from npu_observe.terminal import printable, table

ROWS_SHOWN = 20  # of each table
Line = tuple[str, Severity | None]
_Row = tuple[Sequence[object], Severity | None]


def _age(since: float | None, now: float) -> str | None:
    """As kubectl writes it: in a unit of which at least two have passed."""
    if since is None:
        return None
    seconds = max(0, int(now - since))
    size, unit = next(
        (each for each in ((86400, "d"), (3600, "h"), (60, "m")) if seconds >= 2 * each[0]), (1, "s")
    )
    return f"{seconds // size}{unit}"


def _table(
    title: str, header: Sequence[str], rows: Sequence[_Row], most: int | None, rest: str = ""
) -> Iterator[Line]:
    shown = rows[:most]
    yield from (("", None), (title, None))
    lines = table(header, [cells for cells, _ in shown]).split("\n")
    yield from zip((f"  {each}" for each in lines), [None, *(severity for _, severity in shown)], strict=True)
    if hidden := len(rows) - len(shown):
        yield f"  and {hidden} more{rest}; --all shows them", None


def _tally(words: Sequence[str]) -> str:
    return f" ({', '.join(f'{count} {word}' for word, count in Counter(words).most_common())})"


def _where(problem: Problem, most: int | None) -> str:
    if problem.group:
        return f"group {problem.group}"
    nodes = some(problem.nodes, 2 if most else len(problem.nodes))
    return f"{nodes} {some(problem.devices, 2 if most else len(problem.devices))}".strip()


def _largest(model: ModelView) -> str:
    if not model.fits:
        return "no whole chip is free"
    first, *others = model.fits
    words = f"{counted(first.pods, 'pod')} of {counted(first.chips_per_pod, 'chip')}"
    return ", or ".join([words, *(f"{each.pods} of {each.chips_per_pod}" for each in others)])


def _waiting(pods: Sequence[WaitingPod], now: float, most: int | None) -> Iterator[Line]:
    """A table that would be too long gives one row to the pods of a namespace that have the same cause."""
    alike: dict[object, list[WaitingPod]] = {}
    for pod in pods:
        key = (pod.namespace, pod.cause, pod.message) if most and len(pods) > most else id(pod)
        alike.setdefault(key, []).append(pod)
    rows: list[_Row] = []
    for first, *others in alike.values():
        name = f"{first.namespace}/{first.name}" + (f" and {len(others)} more" if others else "")
        rows.append(((name, _age(first.since, now), first.cause or first.verdict, first.message), None))
    hidden = [each[0].cause or each[0].verdict for each in list(alike.values())[most or len(rows) :]]
    title = f"Waiting pods ({len(pods)}); `npu-observe explain pod POD` gives the fix"
    yield from _table(title, ("POD", "FOR", "CAUSE", "WHY"), rows, most, _tally(hidden))


def _groups(groups: Sequence[GroupView], now: float, most: int | None) -> Iterator[Line]:
    ordered = sorted(
        groups, key=lambda each: (each.phase == GroupPhase.SUCCEEDED, each.phase == GroupPhase.RUNNING)
    )
    rows: list[_Row] = [
        (
            (
                f"{g.namespace}/{g.name}",
                g.phase,
                _age(g.since, now),
                f"{g.running}/{g.size or '-'}",
                g.restarts,
                g.message or "",
            ),
            None,
        )
        for g in ordered
    ]
    yield from _table(
        f"Groups ({len(groups)})", ("GROUP", "PHASE", "FOR", "PODS", "RESTARTS", "WHY"), rows, most
    )


def _nodes(view: FleetView) -> Iterator[Line]:
    rows: list[_Row] = []
    for node in view.nodes:
        counts = Counter(each.state for each in node.devices)
        chips = ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state]) or None
        if node.upgrade:
            chips = "; ".join(filter(None, (chips, f"upgrade {node.upgrade.state}")))
        models = ", ".join(sorted({each.model for each in node.devices if each.model})) or None
        rows.append(
            ((node.name, models, *map(node.versions.get, ("driver", "firmware", "daemon")), chips), None)
        )
    yield from _table("Nodes", ("NODE", "MODEL", "DRIVER", "FIRMWARE", "DAEMON", "CHIPS"), rows, None)


def lines(view: FleetView, *, everything: bool = False) -> Iterator[Line]:
    most = None if everything else ROWS_SHOWN
    nodes = counted(len(view.nodes), "NPU node")
    if view.counts:
        totals = f"{nodes}, {counted(view.counts['total'], 'chip')}"
    else:
        totals = f"{nodes} with unknown chips" if view.nodes else "Unknown nodes and chips"
    if view.waiting_pods is not None:
        totals += f", {counted(len(view.waiting_pods), 'waiting pod')}"
    if view.attention:
        yield f"{totals}.", None
        rows: list[_Row] = [
            ((_where(p, most), _age(p.since, view.time), p.message), p.severity) for p in view.attention
        ]
        rest = _tally([each.kind for each in view.attention[ROWS_SHOWN:]])
        yield from _table(f"Needs attention ({len(rows)})", ("WHERE", "FOR", "WHAT"), rows, most, rest)
    else:
        is_all_seen = view.nodes and not view.forbidden
        yield f"{totals}." + (" No node or chip needs attention." if is_all_seen else ""), None
    if view.waiting_pods:
        yield from _waiting(view.waiting_pods, view.time, most)
    if view.models:
        header = ("MODEL", *map(str.upper, view.models[0].counts), "LARGEST JOB THAT FITS")
        yield from _table(
            "Chips", header, [((m.model, *m.counts.values(), _largest(m)), None) for m in view.models], None
        )
    if view.groups:
        yield from _groups(view.groups, view.time, most)
    if view.nodes and (everything or len(view.nodes) <= ROWS_SHOWN):
        yield from _nodes(view)
    if view.forbidden or view.notes:
        yield "", None
    if view.forbidden:
        yield f"You may not {', or '.join(view.forbidden)}; this is what shows without.", Severity.WARNING
    yield from ((printable(each), None) for each in view.notes)
