"""Checks a node, runs one of the vendor's packages on it, or reboots it."""

import contextlib
import fcntl
import os
import re
import select
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dra.hardware.host import paths
from dra.hardware.host.commands import SYSTEM_PATH
from dra.hardware.installer import VendorInstaller
from dra.model.upgrades import Component, Package, same_version
from dra.util.wording import some
from npu_observe.installer import packages
from npu_observe.installer.journal import InstallJournal
from npu_observe.installer.messages import Outcome, Request, Result, StepError, StepKind

_NSENTER = ("nsenter", "--target=1", "--mount", "--uts", "--ipc", "--net", "--")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TAIL_BYTES = 64 * 1024
BACKGROUND_SECONDS = 300.0  # the longest job that Huawei's installer leaves behind gives up after about 220 s


@dataclass(frozen=True, slots=True, kw_only=True)
class InstallerOptions:
    """Without `enter_host`, programs are taken from under `host_root`, and run in our own namespaces."""

    host_root: Path
    state_dir: Path  # at the same path for us and for the host
    enter_host: bool = False
    reboot_command: Sequence[str] = ()


@contextlib.contextmanager
def _awaiting_background_jobs() -> Iterator[int]:
    """The runtime kills a pod's processes when it ends, also those that an installer has left running.

    Yields the writing end of a pipe for them to inherit. It is closed once they have all ended.
    """
    reading, writing = os.pipe()
    with open(reading, "rb") as ended:
        with open(writing, "wb"):
            yield writing
        if not select.select([ended], [], [], BACKGROUND_SECONDS)[0]:
            print("the installer has left processes running, and they end with this pod", flush=True)


class NodeInstaller:
    """No text of the policy reaches a command line: a package runs from a copy named by its digest."""

    def __init__(
        self, options: InstallerOptions, vendor: VendorInstaller, before_install: Callable[[], None]
    ) -> None:
        self._options = options
        self._vendor = vendor
        self._before_install = before_install
        self._directory = options.state_dir.absolute() / "upgrade"

    def run(self, request: Request) -> Result:
        step = {StepKind.CHECK: self._check, StepKind.INSTALL: self._install, StepKind.REBOOT: self._reboot}
        try:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with (self._directory / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # a deleted pod's installer goes on to its end
                return step[request.kind](request)
        except StepError as error:
            return error.result
        except OSError as error:
            return Result(Outcome.BLOCKED, "HostError", str(error))

    def _check(self, request: Request) -> Result:
        missing = [each for item in request.packages.items() for each in self._vendor.missing(*item)]
        if missing:
            return Result(Outcome.FAILED, "PrerequisitesMissing", f"the node lacks {some(missing, 16)}")
        status, output = self._run(["/bin/bash", "--version"], "check")
        if status:
            return Result(Outcome.FAILED, "PrerequisitesMissing", f"cannot run bash on the host: {output}")
        for package in request.packages.values():
            packages.fetch(package, self._directory, self._options.host_root)
        return Result(Outcome.SUCCEEDED)

    def _install(self, request: Request) -> Result:
        ((component, package),) = request.packages.items()
        journal, key = InstallJournal(self._directory / "journal.json"), f"{request.attempt}/{component}"
        if earlier := journal.get(key):
            return earlier
        file = packages.fetch(package, self._directory, self._options.host_root)
        if users := self._vendor.users():
            return Result(Outcome.BLOCKED, "DriverInUse", some([str(each) for each in users], 4))
        self._before_install()
        message = f"the {component}'s installer was stopped before its end, so its work may be half done"
        journal.set(key, Result(Outcome.FAILED, "InstallerInterrupted", message))
        command = ["/bin/bash", str(file), *self._vendor.arguments(component)]
        with _awaiting_background_jobs() as inherited:
            status, output = self._run(command, component, inherited)
            result = self._judge(component, package, status, output)
            journal.set(key, result)
        return result

    def _judge(self, component: Component, package: Package, status: int, output: str) -> Result:
        """A self-extracting archive has exit statuses of its own, so the files must confirm a success."""
        needs_reboot = self._vendor.needs_reboot(component, status)
        ended = f"the {component}'s installer ended with status {status}"
        if needs_reboot is None:
            return Result(Outcome.FAILED, "InstallerFailed", f"{ended}: {output}")
        found = self._vendor.installation().version(component)
        if not same_version(found, package.version):
            message = f"{ended}, but the node has {found or 'no version'}, not {package.version}: {output}"
            return Result(Outcome.FAILED, "WrongVersion", message)
        return Result(Outcome.NEEDS_REBOOT if needs_reboot else Outcome.SUCCEEDED)

    def _reboot(self, request: Request) -> Result:
        """Kubelet may start this pod again after the reboot."""
        boot_id = paths.under_root(self._options.host_root, "/proc/sys/kernel/random/boot_id").read_text()
        if boot_id.strip() != request.boot_id:
            return Result(Outcome.SUCCEEDED)
        if not (command := self._options.reboot_command):
            return Result(Outcome.BLOCKED, "RebootFailing", "the chart's upgrades.rebootCommand is empty")
        status, output = self._run(command, "reboot")
        if status:
            return Result(
                Outcome.BLOCKED, "RebootFailing", f"{command[0]} ended with status {status}: {output}"
            )
        return Result(Outcome.SUCCEEDED)

    def _run(self, command: Sequence[str], name: str, *inherited: int) -> tuple[int, str]:
        """Returns the exit status, and the lines that best tell what happened.

        There is no time limit, because an installer that is stopped can leave a chip unable to boot. The
        output goes to a file, as programs that it leaves running would keep a pipe open.
        """
        program, *arguments = command
        start = (*_NSENTER, program) if self._options.enter_host else (f"{self._options.host_root}{program}",)
        environment = {"PATH": ":".join(SYSTEM_PATH), "HOME": "/root", "LC_ALL": "C"}
        with (self._directory / f"{name}.log").open("w+b") as log:
            done = subprocess.run(
                [*start, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                pass_fds=inherited,
            )
            log.seek(max(0, log.seek(0, 2) - _TAIL_BYTES))
            text = _COLOUR.sub("", log.read(_TAIL_BYTES).decode(errors="replace"))
        print(text, end="", flush=True)
        lines = [" ".join(line.split()) for line in text.splitlines() if line.strip()]
        telling = [line for line in lines if "ERROR" in line] or lines
        return done.returncode, " ".join(telling[-3:]) or "it printed nothing"
