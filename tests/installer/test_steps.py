"""The installer pod's work, on a directory that stands for the host."""

import http.server
import os
import signal
import subprocess
import sys
import threading

import pytest

from dra.model.upgrades import Component, Package
from dra.vendors.ascend.installer import AscendInstaller
from npu_observe.installer import packages as store
from npu_observe.installer import steps
from npu_observe.installer.messages import REQUEST_VARIABLE, Outcome, Request, Result, StepKind
from tests.support import hosts, packages
from tests.support.real_node import until
from tests.support.upgrading import NEW, OLD, run_step


@pytest.fixture
def host(tmp_path):
    return packages.HostRoot(tmp_path / "host", OLD)


def request(kind, entry, attempt="1"):
    return Request(kind=StepKind(kind), attempt=attempt, packages={Component.DRIVER: Package(**entry)})


@pytest.fixture
def server(monkeypatch):
    """Serves `answers`, a status and a body for each request in turn."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, *length = made.answers.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", *length or [len(body)])
            self.end_headers()
            self.wfile.write(body.encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as made:
        made.url = f"http://127.0.0.1:{made.server_port}/driver.run?token=secret"
        threading.Thread(target=made.serve_forever, args=[0.01]).start()
        yield made
        made.shutdown()


def test_a_download_is_waited_for_checked_and_kept(host, server):
    script = packages.text("driver", NEW)
    entry = packages.entry(script, NEW, url=server.url)
    server.answers = [(503, ""), (200, script[:99], len(script)), (404, ""), (200, "<html>"), (200, script)]
    results = [run_step(host, request("check", entry)) for _ in range(5)]
    assert [(each.outcome, each.reason) for each in results] == [
        ("Blocked", "DownloadFailing"),
        ("Blocked", "DownloadFailing"),
        ("Failed", "PackageNotFound"),
        ("Failed", "ChecksumMismatch"),
        ("Succeeded", ""),
    ]
    assert "secret" not in str(results)
    assert run_step(host, request("install", entry)).outcome is Outcome.SUCCEEDED  # with no further request


def test_what_runs_is_the_checked_copy_whatever_happens_to_the_files(host):
    entry = host.add_package("driver", NEW)
    assert run_step(host, request("check", entry)).outcome is Outcome.SUCCEEDED
    for path in (entry["path"], f"state/upgrade/{entry['sha256']}.run"):
        hosts.write(host.root, path, packages.text("driver", "9"))
    assert (run_step(host, request("install", entry)).reason, host.runs) == ("ChecksumMismatch", [])


def test_an_archive_a_missing_file_and_a_huge_file_are_refused(host, monkeypatch):
    hosts.write(host.root, "opt/driver.zip", "PK\x03\x04")
    entry = packages.entry("PK\x03\x04", NEW, path="/opt/driver.zip")
    assert "unpack it" in run_step(host, request("check", entry)).message
    assert run_step(host, request("check", entry | {"path": "/opt"})).message == "the node has no file /opt"
    monkeypatch.setattr(store, "LARGEST_BYTES", 3)
    assert "larger than the limit" in run_step(host, request("check", entry)).message
    assert not list(host.state_dir.glob("upgrade/*.partial"))


def test_every_missing_prerequisite_is_named_and_a_prebuilt_package_needs_no_compiler(host):
    entry = host.add_package("driver", NEW)
    for path in ("usr/bin/make", f"{packages.HEADERS}/Makefile"):
        (host.root / path).unlink()
    assert run_step(host, request("check", entry | {"prebuilt": True})).outcome is Outcome.SUCCEEDED
    hosts.write(host.root, "etc/passwd", "HwHiAiUser2:x:1:\n")
    lacking = f"the node lacks make, the headers of kernel {os.uname().release}, the user HwHiAiUser"
    assert run_step(host, request("check", entry)).message == lacking


def start_command(host, asked):
    places = [
        f"--host-root={host.root}",
        f"--state-dir={host.state_dir}",
        f"--result-file={host.root}/result",
    ]
    return subprocess.Popen(
        [sys.executable, "-m", "npu_observe", "install-step", *places],
        env=os.environ | {REQUEST_VARIABLE: asked.encode()},
        start_new_session=True,
    )


def test_the_policys_text_stays_text(host, tmp_path):
    script, path = packages.text("driver", NEW), f"/opt/a b;'\"`touch x` $(touch {tmp_path}/y) 驱动.run"
    hosts.write(host.root, path, script)
    asked = request("install", packages.entry(script, NEW, path=path))
    assert ("$" in asked.encode(), Request.decode(asked.encode())) == (False, asked)
    assert start_command(host, asked).wait() == 0
    assert Result.decode((host.root / "result").read_text()) == Result(Outcome.SUCCEEDED)
    assert (host.runs, (tmp_path / "y").exists()) == ([f"driver {NEW} --upgrade --quiet"], False)


@pytest.mark.parametrize(("killed", "reason"), [(False, ""), (True, "InstallerInterrupted")])
def test_a_deleted_pods_installer_goes_on_and_a_killed_one_is_never_run_again(host, killed, reason):
    asked = request("install", host.add_package("driver", NEW))
    slow = hosts.write(host.root, "usr/local/stand-in/slow")
    process = start_command(host, asked)
    until(lambda: host.runs, "the installer to start")
    if killed:
        os.killpg(process.pid, signal.SIGKILL)
    else:
        process.terminate()
    slow.unlink()
    process.wait()
    assert (run_step(host, asked).reason, len(host.runs)) == (reason, 1)


def test_a_reboot_is_asked_for_only_in_the_boot_that_needs_it(host):
    asked = Request(kind=StepKind.REBOOT, attempt="1", boot_id=host.boot_id)
    assert run_step(host, asked).outcome is Outcome.SUCCEEDED
    host.boot()
    assert (run_step(host, asked).outcome, host.reboots_asked) == (Outcome.SUCCEEDED, 1)


def test_a_host_on_which_nothing_can_be_run_fails_the_check(host):
    (host.root / "bin/bash").unlink()
    hosts.write(host.root, "bin/bash", "#!/bin/sh\necho not permitted; exit 1\n").chmod(0o755)
    result = run_step(host, request("check", host.add_package("driver", NEW)))
    assert result == Result(
        Outcome.FAILED, "PrerequisitesMissing", "cannot run bash on the host: not permitted"
    )


def test_either_tool_for_boot_scripts_will_do(host):
    asked = request("check", host.add_package("driver", NEW))
    (host.root / "usr/bin/update-rc.d").unlink()
    assert run_step(host, asked).message == "the node lacks update-rc.d or chkconfig"
    hosts.write(host.root, "usr/sbin/chkconfig")
    assert run_step(host, asked).outcome is Outcome.SUCCEEDED


@pytest.mark.parametrize(
    "record",
    [
        "UserName=root\nUserGroup=root\nDriver_Install_Path_Param=/usr/local/Ascend\n",
        "UserName=root\nUserGroup=root\n",  # the driver was removed, and the firmware's record stayed
        "Driver_Install_Path_Param=/opt/huawei\n",
    ],
)
def test_a_driver_of_another_owner_or_place_comes_back_after_a_failure(host, record):
    hosts.write(host.root, "etc/ascend_install.info", record)
    failed = run_step(host, request("install", host.add_package("driver", NEW, "fail")))
    assert failed.message.endswith("Dkms install failed")
    assert run_step(host, request("install", host.add_package("driver", OLD), "2")) == Result(
        Outcome.SUCCEEDED
    )
    assert host.runs[-1] == f"driver {OLD} --upgrade --quiet"  # it opens the devices to no further user


def test_only_the_processes_that_the_installer_reads_of_are_left_to_it(host):
    lines = (f"AllowKilledWhenResetNPU:exporter:{pid}\n" for pid in range(1, 12))
    hosts.write(host.root, "etc/custom_process.cfg", "".join(lines))
    for pid in (10, 11):
        host.add_process(pid, "exporter", "/dev/davinci_manager")
    assert [each.pid for each in AscendInstaller(host.root).users()] == [11]


def test_the_pod_outlasts_the_installers_background_jobs(host):
    process = start_command(host, request("install", host.add_package("driver", NEW, "background")))
    try:
        until(lambda: "Succeeded" in (host.state_dir / "upgrade/journal.json").read_text(), "the install")
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
    finally:
        hosts.write(host.root, "usr/local/stand-in/go-on")
    assert (process.wait(), (host.root / "usr/local/stand-in/went-on").exists()) == (0, True)


def test_a_background_job_that_never_ends_does_not_hold_the_node(host, monkeypatch, capsys):
    monkeypatch.setattr(steps, "BACKGROUND_SECONDS", 0)
    result = run_step(host, request("install", host.add_package("driver", NEW, "background")))
    hosts.write(host.root, "usr/local/stand-in/go-on")
    assert (result.outcome, "left processes running" in capsys.readouterr().out) == ("Succeeded", True)
