"""`usage` against a real Prometheus, filled with what the real exporter served on a virtual clock."""

import asyncio
import csv
import io
import json
import socket
import subprocess

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as StandIn

from dra.model.devices import Mode
from dra.model.readings import Reading
from dra.model.reports import OperationKind
from dra.util.errors import InputError
from npu_observe.billing.period import parse_period, written
from npu_observe.cli.main import main
from npu_observe.metrics.exporter import Form
from tests.support import prometheus_server
from tests.support import snapshots as s
from tests.support.scrapes import Rig
from tests.support.tools import require

ODD = '=cmd|"\x1b[2J'
START, END = int(s.START), int(s.START) + 4200
WHOLE_PERIOD = ["--from", written(START), "--to", written(END)]
KEPT = ("npu_allocated_", "npu_used_", "npu_unmeasured_", "npu_claim_core_", "npu_observe_build")


async def history(state_dir):
    """Five idle minutes, an hour with tenants and a crash in the middle, and five idle minutes."""
    quarters = tuple(s.process(f"quarter-{n}", s.GIB) for n in range(4))
    chips = [
        s.chip(0, reading=Reading(utilization_ratio=0.9, processes=quarters)),
        s.chip(1, Mode.FULL, Reading(utilization_ratio=0.25, processes=())),
        s.chip(2, Mode.FULL, Reading(utilization_ratio=0.0, processes=())),
    ]
    rig = await Rig(s.node(chips), state_dir).start()
    lines = []

    async def run(seconds):
        for _ in range(seconds // 15):
            for _ in range(3):
                await rig.sample()
            page = rig.exporter.scrape(Form()).decode().splitlines()
            lines.extend(f"{line} {rig.now}" for line in page if line.startswith(KEPT))

    def report(kind, *claims):
        for claim in claims:
            rig.exporter.observe(s.operation(kind, claim))

    await run(300)
    claims = [
        s.claim(f"quarter-{n}", s.soft(slot=n), namespace="quarters", prepared_at=rig.now) for n in range(4)
    ]
    claims.append(s.claim("train", s.whole(1), namespace="lab", prepared_at=rig.now))
    claims.append(s.claim("for.got+ten", s.whole(2), namespace=ODD, prepared_at=rig.now))
    rig.change(claims=tuple(claims))
    report(OperationKind.PREPARE, *claims)
    await run(1800)
    rig.now += 180
    await rig.start()
    await run(1620)
    rig.change(claims=())
    report(OperationKind.UNPREPARE, *claims)

    brief = s.claim("brief", s.whole(2), namespace="brief", prepared_at=rig.now)
    report(OperationKind.PREPARE, brief)
    rig.now += 3.6
    report(OperationKind.UNPREPARE, brief)
    await run(300)
    return lines


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    promtool, directory = require("promtool"), tmp_path_factory.mktemp("usage")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.fsync", lambda descriptor: None)  # 1,600 of them would take long on a slow disk
        lines = asyncio.run(history(directory / "state"))
    # Later periods show what wrong scrape settings leave behind.
    for offset, labels in ((10_000, 'exported_namespace="lab"'), (20_000, 'job="a"'), (20_000, 'job="b"')):
        series = f'npu_allocated_device_seconds_total{{namespace="x",model="910B4",{labels}}}'
        lines += [f"{series} {second} {START + offset + second}" for second in range(0, 3601, 15)]
    (directory / "history").write_text("\n".join([*lines, "# EOF\n"]))
    command = [promtool, "tsdb", "create-blocks-from", "openmetrics", "history", "data"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    with prometheus_server.running(directory) as running:
        yield running


@pytest.fixture
def usage(server, capsys):
    def run(*arguments, status=0):
        assert main(["usage", "--prometheus", server.url, *arguments]) == status
        return capsys.readouterr()

    return run


def figures(row):
    return [row[f"{kind}_hours"] for kind in ("allocated", "used", "idle", "unmeasured")]


@pytest.fixture
def rows(usage):
    return {row["namespace"]: row for row in json.loads(usage(*WHOLE_PERIOD, "--json").out)["namespaces"]}


def test_four_quarters_for_an_hour_are_one_device_hour_across_a_crash(rows):
    assert rows["quarters"]["allocated_hours"] == pytest.approx(1, rel=0.01)


def test_unmeasured_time_is_not_idle(rows):
    assert figures(rows["quarters"]) == pytest.approx([1, 0, 0, 1], abs=0.01)
    assert rows["quarters"]["utilization_ratio"] is None
    assert figures(rows["lab"]) == pytest.approx([1, 0.95 * 0.25, 0.95 * 0.75, 0.05], abs=0.01)
    assert rows["lab"]["utilization_ratio"] == pytest.approx(0.25, abs=0.001)


def test_a_claim_shorter_than_a_scrape_counts(rows):
    assert rows["brief"]["allocated_hours"] == pytest.approx(0.001, rel=0.05)


def test_part_of_the_hour_costs_its_part(usage):
    report = json.loads(usage("--since", "20m", "--to", written(START + 1800), "-n", "lab", "--json").out)
    assert [row["allocated_hours"] for row in report["namespaces"]] == [pytest.approx(1 / 3, rel=0.01)]
    assert report["notes"] == []


def test_the_idlest_claims_are_those_known_to_be_idle(usage):
    idlest = json.loads(usage(*WHOLE_PERIOD, "--json").out)["idlest"]
    assert [row["claim"] for row in idlest] == ["for.got+ten", "train"]
    # Backfilled series have no staleness marks, so Prometheus holds each for five more minutes.
    assert figures(idlest[1]) == pytest.approx([13 / 12, 13 / 48, 13 / 16, 0], abs=0.01)
    assert len(json.loads(usage(*WHOLE_PERIOD, "--json", "--idlest", "1").out)["idlest"]) == 1


def test_names_stay_text_in_queries_tables_and_csv(usage):
    table = usage(*WHOLE_PERIOD, "--namespace", ODD).out
    assert "\x1b" not in table
    assert [line.split()[:3] for line in table.splitlines() if "910B4" in line] == [
        ['=cmd|"\\x1b[2J', "910B4", "1.00"]
    ]
    (row,) = csv.DictReader(io.StringIO(usage(*WHOLE_PERIOD, "-n", ODD, "--csv", "idlest").out))
    assert (row["namespace"], row["claim"]) == ("'=cmd|\"\\x1b[2J", "for.got+ten")
    assert len(list(csv.DictReader(io.StringIO(usage(*WHOLE_PERIOD, "--csv").out)))) == 4


def test_a_period_that_prometheus_does_not_cover_is_pointed_out(usage):
    printed = usage("--since", "1h", "--to", written(START - 3600))
    assert "No allocations are recorded" in printed.out
    assert "has no data from npu-observe" in printed.err


def test_wrong_scrape_settings_give_no_wrong_bill(usage):
    assert "honor_labels" in usage("--since", "1h", "--to", written(START + 13_600), status=1).err
    twice = usage("--since", "1h", "--to", written(START + 23_600), "--json")
    assert json.loads(twice.out)["namespaces"][0]["allocated_hours"] == pytest.approx(1, rel=0.01)
    assert "several series" in twice.err


def test_an_unreachable_prometheus_gets_one_line_without_the_password(capsys):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        assert main(["usage", "--prometheus", f"me:secret@127.0.0.1:{unheard.getsockname()[1]}"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "cannot reach Prometheus" in line
    assert "secret" not in line


@pytest.mark.parametrize(
    ("status", "body", "complaint"),
    [
        (403, "", "check --token-file"),
        (200, "<html>", "no query result"),
        (200, "[]", "no query result"),
        (422, '{"status": "error", "error": "too many samples"}', "too many samples"),
    ],
)
async def test_a_bad_answer_gets_one_line(status, body, complaint, capsys, tmp_path):
    async def answer(request):
        tokens.append(request.headers["Authorization"])
        return web.Response(status=status, text=body)

    tokens, app = [], web.Application()
    app.router.add_post("/prefix/api/v1/query", answer)
    (tmp_path / "token").write_text("abc\n")
    async with StandIn(app) as stand_in:
        arguments = [
            "--prometheus",
            str(stand_in.make_url("/prefix/graph?g0.tab=1")),
            "--token-file",
            str(tmp_path / "token"),
        ]
        assert await asyncio.to_thread(main, ["usage", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert complaint in line
    assert tokens == ["Bearer abc"]


@pytest.mark.parametrize(
    ("since", "start", "end", "seconds"),
    [
        (None, None, None, 7 * 86400),
        (" 1D 12h", None, None, 36 * 3600),
        ("1.5h", None, None, 5400),
        (None, "2023-10-01", "2023-11-01", 31 * 86400),
        (None, "2023-10-01T08:00+08:00", "2023-10-01 01:00z", 3600),
        (None, written(START - 600), "2999-01-01", 600),
    ],
)
def test_periods(since, start, end, seconds):
    assert parse_period(since, start, end, START).seconds == seconds


@pytest.mark.parametrize(
    "texts",
    [
        ("30", None, None),
        ("1M", None, None),
        ("5s", None, None),
        ("999999999w", None, None),
        ("1d", "2023-10-01", None),
        (None, "01/02/2023", None),
        (None, "2023-10-02", "2023-10-01"),
        (None, "2999-01-01", None),
    ],
)
def test_unclear_periods_are_refused(texts):
    with pytest.raises(InputError):
        parse_period(*texts, START)
