"""Show a node's chips and each tenant's use against its quota: live in a terminal, otherwise once."""

import argparse
import json
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable

from dra.model.maintenance import Action
from dra.util.errors import UserError
from npu_observe.api.client import DaemonApi
from npu_observe.cli import connection, screen, top_group, values
from npu_observe.cli.figures import Document, display_name, gib, percent
from npu_observe.cli.screen import BOLD, DIM, PLAIN, RED, YELLOW, Line
from npu_observe.terminal import UNKNOWN, clip, printable, table, width

_HEADER = ("CHIP / TENANT", "MODE", "CORES", "MEMORY GiB", "TEMP", "POWER", "STATE")
_BAR_COLUMNS = 10
_WIDE = 120  # with room for bars
_LEAST_NAME_COLUMNS = 16
_ENDING_CHARACTERS = 5
_NEAR_QUOTA = 0.9
_OVER_CORES = 1.2  # as in the alert: the margin is for estimates

Row = tuple[list[str], str]  # cells and style


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-n", "--namespace", help="show only this namespace's tenants and their chips; or the group's"
    )
    parser.add_argument(
        "--group", metavar="NAME", help="show this group's chips on all nodes, stragglers first"
    )
    parser.add_argument("--once", action="store_true", help="print once, also in a terminal")
    parser.add_argument("--json", action="store_true", help="print once, as JSON")
    refresh = values.seconds(0.1, 3600)
    parser.add_argument("--refresh", metavar="SECONDS", type=refresh, default=2.0, help="(default: 2)")
    connection.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if args.group is not None:
        with connection.group_api(args) as fetch:
            return _show(fetch, top_group.render, args)
    with connection.daemon_api(args) as daemon:
        return _show(lambda: _node(daemon, args.namespace), render, args)


def _node(daemon: DaemonApi, namespace: str | None) -> Document:
    node = daemon.get("node", "chips")
    if namespace:
        for chip in node["chips"]:
            chip["tenants"] = [tenant for tenant in chip["tenants"] if tenant["namespace"] == namespace]
        node["chips"] = [chip for chip in node["chips"] if chip["tenants"]]
    return node


def _show(
    fetch: Callable[[], Document],
    render: Callable[[Document, int | None], list[Line]],
    args: argparse.Namespace,
) -> int:
    node = fetch()
    if args.json:
        print(json.dumps(node, indent=2))
    elif args.once or not (screen.is_terminal() and sys.stdin.isatty()):
        screen.print_lines(render(node, shutil.get_terminal_size().columns if screen.is_terminal() else None))
    else:
        latest: Document | UserError = node

        def refresh() -> None:
            nonlocal latest
            try:
                latest = fetch()
            except UserError as error:
                latest = error  # old figures would pass for current ones

        def draw(columns: int) -> list[Line]:
            if isinstance(latest, UserError):
                return [(printable(str(latest)), RED), ("still trying", DIM)]
            return render(latest, columns)

        screen.watch(refresh, draw, args.refresh, pinned=2)
    return 0


def render(node: Document, columns: int | None) -> list[Line]:
    """With no width, nothing is cut and there are no bars."""
    bars = columns is not None and columns >= _WIDE
    rows: list[Row] = [(list(_HEADER), DIM)]
    for chip in node["chips"]:
        rows += [_chip_row(chip, bars), *(_tenant_row(tenant, bars) for tenant in chip["tenants"])]
    cells = [[printable(cell) for cell in row] for row, _ in rows]
    if columns is not None:
        others = sum(max(map(width, column)) + 2 for column in list(zip(*cells, strict=True))[1:])
        for row in cells:
            row[0] = _shortened(row[0], max(columns - others, _LEAST_NAME_COLUMNS))
    laid_out = zip(table(cells[0], cells[1:]).split("\n"), (style for _, style in rows), strict=True)

    claims = {tenant["claim_uid"] for chip in node["chips"] for tenant in chip["tenants"]}
    count = UNKNOWN if node["claim_count"] is None else len(claims)
    clock = time.strftime("%T", time.localtime(node["time"]))
    title = (
        f"{node['node']}  driver {node['driver']}  backend {node['backend'] or 'none'}  "
        f"chips {len(node['chips'])}  claims {count}  {clock}"
    )
    # On a full node, most rows are below the edge of the screen.
    troubles = Counter(row[-1] for row, style in rows if style in (RED, YELLOW))
    title += "".join(f"  {number} {state}" for state, number in troubles.items())
    notes = [(printable(problem), RED) for problem in node["problems"]]
    for chip in node["chips"]:
        state, style = _chip_state(chip)
        cordon = chip.get("cordon") and f"cordoned {Action(**chip['cordon'])}"  # an older daemon has none
        reasons = dict.fromkeys(
            (chip["health_reason"], chip["withheld_reason"], cordon, *chip.get("warnings", ()))
        )
        notes += [(printable(f"{chip['name']}: {text}"), style) for text in reasons if text and text != state]
    return [(printable(title), BOLD), *laid_out, *notes]


def _shortened(name: str, columns: int) -> str:
    """Replicas differ only at the end of their names, so the cut is before it."""
    if width(name) <= columns:
        return name
    ending = name[-_ENDING_CHARACTERS:]
    return clip(name, columns - width(ending)) + ending


def _bar(used: float | None, whole: float | None, wanted: bool) -> str:
    if not wanted:
        return ""
    if used is None or not whole:
        return " " * (_BAR_COLUMNS + 1)
    filled = min(round(_BAR_COLUMNS * used / whole), _BAR_COLUMNS)
    return "━" * filled + "┄" * (_BAR_COLUMNS - filled) + " "


def _chip_state(chip: Document) -> tuple[str, str]:
    if chip["healthy"] is False:
        return "unhealthy", RED
    if not chip["fresh"]:
        return "no readings", YELLOW
    if chip.get("cordon"):
        return "cordoned", YELLOW
    if chip["schedulable"] is False:
        return "withheld", YELLOW
    if chip.get("warnings"):
        return "warning", YELLOW
    return ("healthy", BOLD) if chip["healthy"] else ("unknown", YELLOW)


def _chip_row(chip: Document, bars: bool) -> Row:
    cores, used, total = chip["utilization_ratio"], chip["memory_used_bytes"], chip["memory_total_bytes"]
    heat, power = chip["temperature_celsius"], chip["card_power_watts"]
    state, style = _chip_state(chip)
    return [
        f"{chip['name']} {chip['model']}",
        chip["mode"] or UNKNOWN,
        f"{_bar(cores, 1, bars)}{percent(cores):>4}",
        f"{_bar(used, total, bars)}{gib(used):>4}/{gib(total)}",
        UNKNOWN if heat is None else f"{heat:.0f}C",
        UNKNOWN if power is None else f"{power:.0f}W",
        state,
    ], style


def _tenant_row(tenant: Document, bars: bool) -> Row:
    cores, core_quota = tenant["core_used_ratio"], tenant["core_quota_ratio"]
    memory, memory_quota = tenant["memory_used_bytes"], tenant["memory_quota_bytes"]
    # As in the alerts: filling a whole chip is what it is for.
    filled = memory / memory_quota if memory and memory_quota and tenant["mode"] != "full" else 0
    over_cores = cores is not None and core_quota is not None and cores > _OVER_CORES * core_quota
    if filled >= _NEAR_QUOTA:
        state, style = ("over quota", RED) if filled > 1 else ("near quota", YELLOW)
    elif over_cores:  # only a fixed share is limited to its cores; the others may borrow idle ones
        state, style = ("over cores", YELLOW) if tenant["policy"] == "fixed-share" else ("borrowing", PLAIN)
    else:
        state, style = "foreign" if tenant["foreign"] else "", PLAIN
    mark = "~" if tenant["core_source"] == "estimated" else ""
    return [
        f"  {display_name(tenant)}",
        "admin" if tenant["admin"] else tenant["template"] or tenant["policy"] or tenant["mode"],
        f"{_bar(cores, core_quota, bars)}{mark + percent(cores):>4}/{percent(core_quota)}",
        f"{_bar(memory, memory_quota, bars)}{gib(memory):>4}/{gib(memory_quota)}",
        "",
        "",
        state,
    ], style
