"""Runs npu-smi. The tool often exits with status 0 after a refusal, so its text is checked."""

import re
from collections.abc import Hashable
from typing import NamedTuple

from dra.hardware.backend import HardwareOptions
from dra.hardware.host import commands
from dra.model.devices import Template
from dra.util.errors import BusyError, HardwareError, NotAttemptedError, UnsupportedError
from dra.vendors.ascend import install, smi_text


class RefusedHereError(UnsupportedError):
    """npu-smi does not run this command in a container or in a virtual machine."""


_REFUSALS = {
    "does not support": UnsupportedError,
    "cannot be executed on": RefusedHereError,
    "is occupied by": BusyError,
    "User aborts": NotAttemptedError,
}
_REFUSAL = re.compile(rf"^(?!\s*(?:\||Error Information|:)).*({'|'.join(_REFUSALS)})", re.MULTILINE)
# A failed change prints the same words for every cause. Its exit status is the low byte of an error code.
BAD_PARAMETER = 215
_REFUSED_CHANGES: dict[int, tuple[type[NotAttemptedError], str]] = {
    214: (NotAttemptedError, "it needs root in a privileged container, on a physical machine"),
    203: (BusyError, "a container holds the chip"),
}


class TemplateListing(NamedTuple):
    """This is what npu-smi said when it was asked for a chip's vNPU templates."""

    templates: tuple[Template, ...] = ()
    refused_here: bool = False  # it then also refuses to create and destroy vNPUs


class NpuSmi:
    """Runs npu-smi, and turns its refusals into exceptions."""

    query_seconds = 5.0

    def __init__(self, options: HardwareOptions) -> None:
        self._path = install.npu_smi(options)
        self._environment = install.environment(options)
        self._templates: dict[Hashable, TemplateListing] = {}

    def run(self, *arguments: object, seconds: float | None = None, typed: str = "") -> str:
        seconds = seconds or self.query_seconds
        try:
            output = commands.run(self._path, arguments, seconds, environment=self._environment, typed=typed)
        except commands.ToolError as error:
            _check_refusal(arguments, error.output)
            raise
        if arguments != ("info",):  # whose table holds tenants' process names
            _check_refusal(arguments, output)
        return output

    def query(self, subject: str, card: int, chip: int) -> str:
        return self.run("info", "-t", subject, "-i", card, "-c", chip)

    def change(
        self, subject: str, card: int, chip: int, *more: object, seconds: float, confirmations: int = 0
    ) -> None:
        arguments = ("set", "-t", subject, "-i", card, "-c", chip, *more)
        try:
            output = self.run(*arguments, seconds=seconds, typed="y\n" * confirmations)
        except commands.ToolError as error:
            if error.status not in _REFUSED_CHANGES:
                raise
            kind, cause = _REFUSED_CHANGES[error.status]
            raise kind(f"{error}; {cause}") from error
        if smi_text.fields(output).get("Status") != "OK":
            raise HardwareError(f"`npu-smi set -t {subject}` did not succeed: {commands.excerpt(output)}")

    def templates(self, card: int, kind_of_chip: Hashable) -> TemplateListing:
        """The tool is asked once for each kind of chip."""
        if kind_of_chip not in self._templates:
            try:
                output = self.run("info", "-t", "template-info", "-i", card)
                listing = TemplateListing(smi_text.template_list(output))
            except HardwareError as error:
                listing = TemplateListing(refused_here=isinstance(error, RefusedHereError))
            self._templates[kind_of_chip] = listing
        return self._templates[kind_of_chip]


def _check_refusal(arguments: tuple[object, ...], output: str) -> None:
    if refusal := _REFUSAL.search(output):
        message = f"`npu-smi {' '.join(map(str, arguments))}`: {commands.excerpt(output)}"
        raise _REFUSALS[refusal[1]](message)
