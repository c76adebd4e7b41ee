import dataclasses
import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import sys
import termios

import pytest

from dra.model.devices import Mode
from dra.util.errors import RefusedError
from npu_observe.cli import top
from npu_observe.cli.main import main
from npu_observe.terminal import width
from npu_observe.tracing import recent
from tests.support import certificates, traced
from tests.support.snapshots import NO_API_SERVER
from tests.support.traced import GIB

ESCAPES = "a\x1b]0;owned\x07\x1b[2J\r\n\u202eb"


@pytest.fixture
def command(node, capsys):
    def command(name, *arguments, status=0):
        capsys.readouterr()
        assert main([name, "--url", node.url, *map(str, arguments)]) == status
        out, err = capsys.readouterr()
        assert len(err.splitlines()) == (1 if status else 0)
        return err if status else out

    return command


def squeezed(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_top_shows_use_against_quota_and_no_number_for_the_unknown(command):
    assert squeezed(command("top"))[1:] == [
        "CHIP / TENANT MODE CORES MEMORY GiB TEMP POWER STATE",
        "npu-0 910B4 soft 40% 12/32 55C - healthy",
        "team-a/old elastic 0%/50% 0/16",
        "team-a/train elastic 40%/50% 15/16 near quota",
        "npu-1 910B4 soft - -/32 - - unhealthy",
        "npu-1: fault 0x80E01801",
    ]


def test_an_observer_that_cannot_see_claims_does_not_call_the_chips_free(command, node):
    node.state = traced.node(node.clock, driver="none", unknown_holders=NO_API_SERVER)
    shown = json.loads(command("top", "--json"))
    chip = shown["chips"][0]
    assert (shown["claim_count"], chip["core_allocated_ratio"], chip["memory_allocated_bytes"]) == (None,) * 3
    assert "claims - " in command("top")
    node.state = traced.node(node.clock)
    assert "claims 0 " in command("top")


def test_a_whole_chip_that_is_filled_is_not_near_its_quota(command, node):
    whole = dataclasses.replace(traced.HALF, mode=Mode.FULL, core_ratio=1.0, policy=None)
    claim = dataclasses.replace(node.claims["train"], shares=(whole,))
    node.state = dataclasses.replace(node.state, claims=(claim,))
    assert "team-a/train full 40%/100% 15/16" in squeezed(command("top"))


def test_top_as_json_can_keep_to_a_namespace(command):
    (chip,) = json.loads(command("top", "--json", "-n", "team-a"))["chips"]
    train = chip["tenants"][1]
    assert (chip["card_power_watts"], chip["core_allocated_ratio"]) == (None, 1)
    assert (train["memory_used_bytes"], train["core_source"]) == (15 * GIB, "sole_tenant")
    assert json.loads(command("top", "--json", "-n", "other"))["chips"] == []


@pytest.mark.parametrize("columns", [80, 120])
def test_a_long_name_gives_way_to_the_figures(command, node, columns):
    node.add_names("训练" * 60 + "-x7k2p")
    rows = [text for text, _ in top.render(json.loads(command("top", "--json")), columns)][1:4]
    assert max(map(width, rows)) <= columns
    assert "…x7k2p" in rows[2]
    assert rows[2].endswith("-/16")


@pytest.mark.parametrize(
    ("changes", "remark"),
    [
        ({"memory_used_bytes": 14 * GIB, "core_used_ratio": 0.54}, "54%/50% 14/16"),
        ({"memory_used_bytes": 17 * GIB}, "17/16 over quota"),
        ({"memory_used_bytes": GIB, "core_used_ratio": 0.62}, "borrowing"),
        ({"memory_used_bytes": GIB, "core_used_ratio": 0.62, "policy": "fixed-share"}, "over cores"),
        ({"memory_used_bytes": None, "core_source": "estimated"}, "~40%/50% -/16"),
    ],
)
def test_top_remarks_on_a_tenant_beyond_its_quota(command, changes, remark):
    document = json.loads(command("top", "--json"))
    document["chips"][0]["tenants"][1] |= changes
    assert squeezed(top.render(document, None)[4][0])[0].endswith(remark)


def test_top_warns_of_a_chip_that_is_troubled_but_not_withheld(command, node):
    node.state = dataclasses.replace(node.state, devices=(traced.troubled_chip(node.clock, "npu-0"),))
    title, _, chip, *rest = squeezed(command("top"))
    assert title.endswith("1 warning")
    assert chip.endswith("104C - warning")
    assert rest[2:] == [
        "npu-0: the chip's health is warning",
        "npu-0: it is at 104 °C, above 85 °C",
        "npu-0: its memory has had 2 double-bit errors since it started",
    ]


def test_trace_lists_recent_allocations(command, node):
    rows = [line.split(" team-a/")[1] for line in squeezed(command("trace"))[1:]]
    assert rows == [
        f"train npu-0 held 6.0 ms ~16 s {node.claims['train'].trace_id[:8]}",
        f"broken npu-0 failed 4.0 ms - {node.claims['broken'].trace_id[:8]}",
        f"done npu-0 released 6.0 ms ~10 s {node.claims['done'].trace_id[:8]}",
    ]


def test_trace_draws_start_up_and_each_attempt_to_its_own_scale(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "69")
    lines = command("trace", "train").splitlines()
    first = next(index for index, line in enumerate(lines) if line.startswith("Start-up"))
    assert lines[first + 1 : first + 8] == [
        "  npu.allocation                   ~16 s  │░░░░░░░░░░░░░░░░░│",
        "    npu.schedule                    ~8 s  │░░░░░░░░         │",
        "    wait for kubelet                ~2 s  │        ░░░      │",
        "    npu.prepare                   4.0 ms  │           ▏     │ failed",
        "    wait for retry                 2.0 s  │           ██    │",
        "    npu.prepare                   6.0 ms  │             ▏   │",
        "    npu.container.start main        ~4 s  │             ░░░░│",
    ]
    assert "  npu-0 is full" in lines
    assert "    npu.checkpoint.write          1.0 ms  │           ███   │" in lines


def test_an_allocation_is_found_by_any_of_its_names(command, node):
    claim = node.claims["done"]
    (found,) = json.loads(command("trace", "done", "--json"))
    assert (found["held_seconds"], found["peak_memory_bytes"]) == (2.006, 3 * GIB)
    assert [waterfall["title"] for waterfall in found["waterfalls"]] == ["Start-up", "Prepare", "Release"]
    names = (
        "pod done",
        "pod/done",
        "team-a/done",
        "claim/done-npu",
        "done-npu",
        claim.ref.uid,
        claim.pods[0].uid,
    )
    for name in (*names, claim.trace_id[:8].upper(), found["waterfalls"][-1]["trace_id"]):
        assert json.loads(command("trace", *name.split(), "--json")) == [found], name


def test_the_phases_of_a_start_up_add_up_to_it(command):
    (found,) = json.loads(command("trace", "train", "--json"))
    phases = {"schedule": 8, "kubelet": 2.006, "retries": 2.009, "prepare": 0.006, "container_start": 3.979}
    assert found["startup_seconds"] == phases | {"total": round(sum(phases.values()), 6)}


def test_only_the_latest_pod_of_a_name_is_shown_unless_all_are_asked_for(command, node):
    again = traced.claim("done")
    node.tracer.observe(traced.prepare(node.clock, again))
    shown = command("trace", "done")
    assert again.trace_id in shown
    assert "Other pods that match: 1" in shown
    assert len(json.loads(command("trace", "done", "--all", "--json"))) == 2


def test_endless_retries_keep_the_first_and_the_latest(command, node):
    for number in range(40):
        node.tracer.observe(traced.prepare(node.clock, node.claims["broken"], RefusedError(f"try {number}")))
    (found,) = json.loads(command("trace", "broken", "--json"))
    errors = [waterfall["spans"][0]["error"] for waterfall in found["waterfalls"][1:]]
    assert (errors[0], errors[-1]) == ("no hard vNPU template matches", "try 39")
    assert (len(errors), found["attempts"]) == (recent.MAX_OPERATIONS, 41)
    assert found["dropped_operations"] == 41 - recent.MAX_OPERATIONS


def test_a_name_that_is_not_there_gets_one_line(command, node):
    assert "no recent allocation of train in namespace b" in command("trace", "train", "-n", "b", status=1)
    assert "no recent allocation of claim/train" in command("trace", "claim/train", status=1)
    assert f"look up trace {node.claims['old'].trace_id}" in command("trace", "old", status=1)


def test_names_cannot_drive_the_terminal(command, node):
    claim = node.add_names(ESCAPES)
    for shown in (command("top"), command("trace"), command("trace", claim.trace_id)):
        assert r"a\x1b]0;owned\x07\x1b[2J\r\n\u202eb" in shown
        assert shown.replace("\n", "").isprintable()
    assert json.loads(command("top", "--json"))["node"] == ESCAPES


@pytest.mark.parametrize("name", ["top", "trace"])
def test_a_daemon_that_cannot_be_used_gets_one_line(command, node, name):
    assert "does not answer like npu-observe (HTTP 404)" in command(name, "--url", f"{node.url}/x", status=1)
    assert "plain http" in command(name, "--url", node.url.replace("http", "https"), status=1)
    for bad in ("ftp://127.0.0.1", "127.0.0.1:port", "http://", "http://a..b", "http://u:p@127.0.0.1"):
        assert "--url" in command(name, "--url", bad, status=2)
    assert "https://" in command(name, "--tls-server-name", "x", status=2)
    node.stop()
    assert f"cannot reach {node.url}: Connection refused" in command(name, status=1)


def test_a_token_or_a_certificate_opens_a_secured_daemon(command, node, tmp_path):
    cert, key = certificates.self_signed(tmp_path, "daemon", "DNS:npu.example")
    client_cert, client_key = certificates.self_signed(tmp_path, "client")
    (token := tmp_path / "token").write_bytes(b"\xef\xbb\xbfsesame-0123456789\r\n")
    node.serve(tls_cert=cert, tls_key=key, tls_client_ca=client_cert, token_file=token)
    trust = ("--tls-ca", cert, "--tls-server-name", "npu.example")

    assert "not trusted" in command("top", status=1)
    assert "not trusted" in command("top", "--tls-ca", cert, status=1)
    assert "give --token-file" in command("top", *trust, status=1)
    assert "cannot load" in command("top", "--tls-ca", token, status=2)
    assert "npu-0" in command("top", *trust, "--token-file", token)
    assert "npu-0" in command(
        "trace", *trust, "--tls-client-cert", client_cert, "--tls-client-key", client_key
    )


def test_live_top_scrolls_outlasts_the_daemon_and_restores_the_terminal(node):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 6, 100, 0, 0))
    before = termios.tcgetattr(theirs)

    def expect(text):
        seen = b""
        while text.encode() not in seen:
            assert select.select([ours], [], [], 30)[0], seen
            seen += os.read(ours, 65536)

    arguments = [sys.executable, "-m", "npu_observe", "top", "--url", node.url, "--refresh", "0.1"]
    environ = {"TERM": "xterm", "PYTHONUTF8": "1"}
    process = subprocess.Popen(arguments, stdin=theirs, stdout=theirs, env=environ)
    try:
        expect("(1-3 of 5)")
        os.write(ours, b"\x1b[Bj")
        expect("fault 0x80E01801")
        node.stop()
        expect("still trying")
        node.serve(node.server.port)
        expect("team-a/train")
        os.write(ours, b"q")
        expect("\x1b[?25h\x1b[?1049l")
        assert process.wait(30) == 0
        assert termios.tcgetattr(theirs) == before
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
