"""Show where a pod's or claim's start-up time went, from the daemon's own store of recent allocations."""

import argparse
import json
import re
import shutil
import textwrap
import time
from collections.abc import Sequence
from urllib.parse import quote

from dra.util.errors import UserError
from npu_observe.api.client import DaemonApi
from npu_observe.cli import connection, screen
from npu_observe.cli.figures import Document, display_name, duration, gib, percent
from npu_observe.cli.screen import BOLD, DIM, PLAIN, RED, Line
from npu_observe.terminal import clip, printable, table, width

_KINDS = {"pod": "pod", "pods": "pod", "po": "pod", "claim": "claim", "resourceclaim": "claim"}
_NAME_COLUMNS = 40
_LANE_COLUMNS = (10, 60)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = "a pod, a claim, pod/NAME, claim/NAME, a UID or a trace id; leave it out to list allocations"
    parser.add_argument("name", metavar="NAME", nargs="*", help=what)
    parser.add_argument("-n", "--namespace", help="look only in this namespace")
    parser.add_argument("--all", action="store_true", help="also earlier pods of the same name")
    parser.add_argument("--json", action="store_true", help="print JSON")
    connection.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    name = "/".join(args.name).strip()  # so `trace pod NAME` works as `explain pod NAME` does
    with connection.daemon_api(args, name, args.namespace) as daemon:
        return _show(daemon, name, args)


def _show(daemon: DaemonApi, name: str, args: argparse.Namespace) -> int:
    recent = daemon.get("allocations", "allocations")["allocations"]
    recent = [each for each in recent if args.namespace in (None, each["namespace"])]
    if not name:
        if args.json:
            print(json.dumps(recent, indent=2))
        else:
            screen.print_lines(_listing(recent))
        return 0

    found = [each for each in recent if _is_named(each, name)]
    if not found:
        raise UserError(_why_missing(daemon, name, args.namespace))
    chosen = [each for each in found if args.all or each["pod_uid"] == found[0]["pod_uid"]]
    traces = [daemon.get(f"allocations/{quote(each['trace_id'], safe='')}", "waterfalls") for each in chosen]
    if args.json:
        print(json.dumps(traces, indent=2))
        return 0
    columns = shutil.get_terminal_size((100, 24)).columns
    lines = [line for trace in traces for line in (("", PLAIN), *render(trace, columns))][1:]
    if others := len(found) - len(chosen):
        lines.append((f"Other pods that match: {others}. --all shows them; -n chooses a namespace.", DIM))
    screen.print_lines(lines)
    return 0


def _is_named(entry: Document, name: str) -> bool:
    """Whether the name, UID or trace id matches an allocation or a tenant."""
    kind, _, rest = name.partition("/")
    pods, claims = entry["pods"], [entry["claim"]]
    if rest in {"pod": pods, "claim": claims}.get(_KINDS.get(kind.lower(), ""), ()):
        return True
    if any(name in (known, f"{entry['namespace']}/{known}") for known in (*pods, *claims)):
        return True
    digits = name.lower().replace("-", "")
    ids = [entry.get(key) for key in ("trace_id", "claim_uid", "pod_uid", "container_id")]
    ids += entry.get("linked_trace_ids", ())
    return bool(re.fullmatch("[0-9a-f]{8,32}", digits)) and any(
        known and known.replace("-", "").startswith(digits) for known in ids
    )


def _why_missing(daemon: DaemonApi, name: str, namespace: str | None) -> str:
    node = daemon.get("node", "chips")
    for chip in node["chips"]:
        for entry in chip["tenants"]:
            if namespace in (None, entry["namespace"]) and _is_named(entry, name):
                return (
                    f"{display_name(entry)} holds {chip['name']}, but its allocation is older than those the "
                    f"daemon keeps; look up trace {entry['trace_id']} in your tracing backend"
                )
    where = f" in namespace {namespace}" if namespace else ""
    return (
        f"no recent allocation of {name}{where} on {node['node']}; `npu-observe trace` lists them, "
        "and `npu-observe explain pod` says why a pod is Pending"
    )


def _clock(seconds: float) -> str:
    return time.strftime("%T" if time.time() - seconds < 43200 else "%F %T", time.localtime(seconds))


def _listing(recent: Sequence[Document]) -> list[Line]:
    if not recent:
        return [("No allocations to show.", PLAIN)]
    rows = [
        (
            _clock(each["updated_at"]),
            display_name(each),
            f"{len(each['devices'])} chips"
            if len(each["devices"]) > 2
            else ",".join(each["devices"]) or None,
            each["state"],
            duration(each["startup_seconds"]["prepare"]),
            f"{duration(each['waiting_seconds'], estimated=True)} so far"
            if each.get("waiting_seconds")
            else duration(each["startup_seconds"]["total"], estimated=True),
            each["trace_id"][:8],
        )
        for each in recent
    ]
    holder = "CONTAINER" if all(each.get("container_id") for each in recent) else "POD"
    lines = table(("CHANGED", holder, "CHIPS", "STATE", "PREPARE", "START-UP", "TRACE"), rows).split("\n")
    return list(zip(lines, (DIM, *(RED if each["error"] else PLAIN for each in recent)), strict=True))


def _facts(trace: Document) -> list[tuple[str, str]]:
    cores, memory, peak = trace["core_quota_ratio"], trace["memory_quota_bytes"], trace["peak_memory_bytes"]
    quota = (
        trace["template"] or trace["mode"],
        cores is not None and f"{percent(cores)} of a chip",
        memory is not None and f"{gib(memory)} GiB",
    )
    facts = {
        "claim": not trace.get("container_id") and trace["claim"],
        "id": trace.get("container_id"),
        "pods": len(trace["pods"]) > 1 and ", ".join(trace["pods"]),
        "chips": ", ".join(trace["devices"]),
        "quota": ", ".join(part for part in quota if part),
        "tries": trace["attempts"] > 1 and str(trace["attempts"]),
        "held": trace["held_seconds"] is not None and duration(trace["held_seconds"]),
        "peak": peak is not None and f"{'at least ' * trace['peak_memory_partial']}{gib(peak)} GiB",
        "trace": trace["trace_id"] + ("" if trace["exported"] else " (not exported)"),
        "error": trace["error"],
    }
    return [(name, printable(text)) for name, text in facts.items() if text]


def _label(span: Document) -> str:
    subject = f" {span['subject']}" if span["subject"] else ""
    return clip(printable(f"{'  ' * (span['depth'] + 1)}{span['name']}{subject}"), _NAME_COLUMNS)


def _lane(span: Document, whole: float, columns: int) -> str:
    scale = columns / whole if whole else 0
    first = min(round(span["offset_seconds"] * scale), columns - 1)
    last = min(round((span["offset_seconds"] + span["duration_seconds"]) * scale), columns)
    bar = ("░" if span["estimated"] else "█") * (last - first) or "▏"
    return f"{' ' * first}{bar}".ljust(columns)


def _wrapped(label: str, text: str, columns: int, style: str) -> list[Line]:
    if not screen.is_terminal():  # whole, for grep
        return [(label + text, style)]
    margin = " " * len(label)
    parts = textwrap.wrap(text, max(columns - len(label), 40), break_on_hyphens=False)
    return [((margin if index else label) + part, style) for index, part in enumerate(parts)]


def render(trace: Document, columns: int) -> list[Line]:
    lines: list[Line] = [(printable(f"{display_name(trace)}  {trace['state']}"), BOLD)]
    for name, text in _facts(trace):
        lines += _wrapped(f"  {name:<5}  ", text, columns, RED if name == "error" else PLAIN)
    spans = [span for waterfall in trace["waterfalls"] for span in waterfall["spans"]]
    names = max((width(_label(span)) for span in spans), default=0)
    lane = min(max(columns - names - 23, _LANE_COLUMNS[0]), _LANE_COLUMNS[1])
    for waterfall in trace["waterfalls"]:
        lines += [("", PLAIN), (printable(f"{waterfall['title']}  {_clock(waterfall['started_at'])}"), BOLD)]
        for span in waterfall["spans"]:
            label, bar = _label(span), _lane(span, waterfall["duration_seconds"], lane)
            took = duration(span["duration_seconds"], estimated=span["estimated"])
            text = f"{label}{' ' * (names - width(label))}  {took:>9}  │{bar}│{' so far' * span['open']}"
            lines.append((f"{text} failed", RED) if span["error"] else (text, PLAIN))
        first = waterfall["spans"][0]
        if not first["estimated"] and first["error"] not in (None, trace["error"]):
            lines += _wrapped("  ", printable(first["error"]), columns, RED)
    if trace["dropped_operations"]:
        lines.append((f"{trace['dropped_operations']} attempts in between are not kept.", DIM))
    if any(span["estimated"] for span in spans) and trace.get("container_id"):
        lines += [("", PLAIN), ("░ the time at which the daemon noticed it", DIM)]
    elif any(span["estimated"] for span in spans):
        lines += [("", PLAIN), ("░ estimated from Kubernetes' timestamps, which are whole seconds", DIM)]
    return lines
