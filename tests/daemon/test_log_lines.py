import json
import logging

import pytest

from dra.model.reports import Event, OperationKind, RpcCall
from dra.util.errors import RefusedError
from npu_observe import logging_setup
from npu_observe.daemon.log_observer import LogObserver
from npu_observe.tracing import ids
from tests.support import odd_values, traced

FORGED = 'x\n2027-01-01T00:00:00.000Z INFO    prepared\r\x1b[2J\u2028\x85" trace_id=1'


@pytest.fixture
def log(capsys):
    """Configures logging, reports, and returns the lines."""
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level

    def log(log_format, *reports, log_level="info", also=lambda: None):
        logging_setup.configure(log_format, log_level)
        for report in reports:
            LogObserver().observe(report)
        also()
        return capsys.readouterr().err.splitlines()

    yield log
    root.handlers[:] = handlers
    root.setLevel(level)
    logging.captureWarnings(False)
    for package in ("dra", "npu_observe"):
        logging.getLogger(package).setLevel(logging.NOTSET)


def test_an_operation_is_one_line_with_its_trace(log):
    clock, claim = traced.Clock(), traced.claim()
    report = traced.prepare(clock, claim)
    (line,) = log("text", report, traced.node(clock), traced.pod(claim))
    assert line.partition(" ")[2] == (
        "INFO    prepared operation=prepare namespace=team-a claim=train-npu pods=train devices=npu-0 "
        f"mode=soft duration_ms=6.0 trace_id={claim.trace_id} span_id={ids.span_id_of(report.operations[0])}"
    )


def test_json_lines_name_the_trace_of_failures_and_releases(log):
    clock, claim = traced.Clock(), traced.claim()
    release = traced.unprepare(clock, claim)
    failed, released = map(
        json.loads, log("json", traced.unfetched(clock, claim, RefusedError("gone")), release)
    )
    assert (failed["level"], failed["error"], failed["trace_id"]) == ("error", "gone", claim.trace_id)
    assert "traceback" not in failed
    assert released["trace_id"] == ids.trace_id_of(release.operations[0])
    assert released["allocation_trace_id"] == claim.trace_id


def test_every_kind_of_operation_a_notice_and_a_failed_call_get_a_line(log):
    clock = traced.Clock()
    operations = [traced.operation(clock, kind, traced.claim()) for kind in OperationKind]
    notice = Event("DeviceUnhealthy", "100% broken", device="npu-1")
    lines = log("text", *operations, notice, RpcCall(traced.PREPARE, traced.step(clock, "call"), "CANCELLED"))
    assert len(lines) == len(OperationKind) + 2
    assert lines[-2].endswith("WARNING 100% broken reason=DeviceUnhealthy device=npu-1")
    assert lines[-1].endswith("status=CANCELLED")


def test_users_text_cannot_forge_a_line(log):
    clock = traced.Clock()
    reports = [Event("X", FORGED), traced.prepare(clock, traced.claim(FORGED), ValueError(FORGED))]
    notice, failure, *traceback = log("text", *reports)
    assert (notice + failure + "".join(traceback)).isprintable()
    assert '\\" trace_id=1"' in failure
    assert traceback
    assert all(line.startswith("    | ") for line in traceback)
    notice, failure = map(json.loads, log("json", *reports))
    assert notice["message"] == failure["error"] == failure["pods"] == FORGED


def test_a_noisy_library_is_held_back_but_we_are_not(log):
    def chatter():
        for number in range(50):
            logging.getLogger("opentelemetry.exporter").error(f"failed {number}")
            logging.getLogger("kubernetes").debug("Authorization: Bearer secret")
            logging.getLogger("dra.node").debug("ours")

    lines = log("text", log_level="debug", also=chatter)
    assert lines[0].endswith("ERROR   opentelemetry.exporter: failed 0")
    assert [line.split()[-1] for line in lines[1:]] == ["ours"] * 50


def test_what_was_held_back_is_counted():
    times = iter([0, 1, 2, logging_setup.LIBRARY_QUIET_SECONDS])
    limit = logging_setup.LibraryLimit(lambda: next(times))
    records = [logging.LogRecord("grpc", logging.ERROR, "a.py", 1, "down", (), None) for _ in range(4)]
    assert [limit.filter(record) for record in records] == [True, False, False, True]
    assert logging_setup.TextFormatter().format(records[-1]).endswith("down suppressed=2")


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_odd_names_and_errors_lose_no_line(log, log_format):
    clock, reports = traced.Clock(), []
    for error in odd_values.errors():
        reports.append(traced.prepare(clock, traced.claim("\ud83d"), error))
        reports.append(RpcCall(traced.PREPARE, traced.step(clock, "call", error), "INTERNAL"))
    reports += [Event("X", text, device=text) for text in odd_values.TEXTS]
    lines = [line for line in log(log_format, *reports) if not line.startswith("    | ")]
    assert len(lines) == len(reports)
    assert all(line.isprintable() for line in lines)
