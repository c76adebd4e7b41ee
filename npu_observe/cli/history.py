"""Show the faults, cordons, evictions and resets of a node's chips, with the pods that were there."""

import argparse
import json
import time
from urllib.parse import urlencode

from npu_observe.cli import connection, screen
from npu_observe.cli.figures import Document
from npu_observe.cli.screen import DIM, PLAIN, RED, YELLOW, Line
from npu_observe.terminal import printable, table

_HEADER = ("TIME", "CHIP", "EVENT", "PODS", "MESSAGE")
_CONTAINER_HEADER = ("TIME", "CHIP", "EVENT", "CONTAINERS", "MESSAGE")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("device", metavar="DEVICE", nargs="?", help="a chip, such as npu-3; else all")
    parser.add_argument("--json", action="store_true", help="print JSON, latest first")
    connection.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    device = None if args.device is None else args.device.strip().lower()
    query = "" if device is None else f"?{urlencode({'device': device}, errors='replace')}"
    with connection.daemon_api(args) as daemon:
        history = daemon.get(f"history{query}", "entries")
    if args.json:
        print(json.dumps(history, indent=2))
    else:
        screen.print_lines(render(history, device))
    return 0


def render(history: Document, device: str | None) -> list[Line]:
    """Oldest first, so that the latest entry ends up beside the prompt."""
    lines: list[Line] = []
    if not history["entries"]:
        subject = f"{device} on {history['node']}" if device else history["node"]
        lines.append((printable(f"No fault, cordon, eviction or reset is recorded for {subject}."), PLAIN))
    rows: list[tuple[str, ...]] = []
    styles = [DIM]
    for entry in reversed(history["entries"]):
        first, *others = _pods(entry)
        when = time.strftime("%F %T %Z", time.localtime(entry["time"]))
        rows.append((when, entry["device"] or "all", entry["reason"], first, entry["message"]))
        rows += [("", "", "", pod, "") for pod in others]
        styles += [YELLOW if entry["warning"] else PLAIN] * (1 + len(others))
    if rows:
        header = _CONTAINER_HEADER if history.get("driver") == "containers" else _HEADER
        lines += zip(table(header, rows).split("\n"), styles, strict=True)
    if not history["saved"]:
        lines.append(
            ("The daemon cannot save this history, so a restart would lose the latest entries.", RED)
        )
    return lines


def _pods(entry: Document) -> list[str]:
    if entry["pods"] is None:
        return ["unknown"]
    return [f"{pod['namespace']}/{pod['name']}" for pod in entry["pods"]] or ["none"]
