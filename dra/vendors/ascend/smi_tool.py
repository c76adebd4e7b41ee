"""Runs npu-smi. It exits with status 0 after many of its refusals, so its words decide."""

import re
from collections.abc import Hashable

from dra.hardware.backend import HardwareOptions
from dra.hardware.host import commands
from dra.hardware.partial_reads import optional
from dra.model.devices import Address, Device, Template
from dra.util.errors import HardwareError, UnsupportedError
from dra.vendors.ascend import install, smi_text

_REFUSAL = re.compile(
    r"^(?!\s*(?:\||Error Information|:)).*(does not support|cannot be executed on)", re.MULTILINE
)


class NpuSmi:
    query_seconds = 5.0

    def __init__(self, options: HardwareOptions) -> None:
        self._path = install.npu_smi(options)
        self._environment = install.environment(options)
        self._templates: dict[Hashable, tuple[Template, ...]] = {}

    def run(self, *arguments: object, seconds: float | None = None, typed: str = "") -> str:
        seconds = seconds or self.query_seconds
        try:
            output = commands.run(self._path, arguments, seconds, environment=self._environment, typed=typed)
        except commands.ToolError as error:
            _check_supported(arguments, error.output)
            raise
        if arguments != ("info",):  # whose table holds tenants' process names
            _check_supported(arguments, output)
        return output

    def query(self, subject: str, chip: Address | Device) -> str:
        return self.run("info", "-t", subject, "-i", chip.card_id, "-c", chip.chip_id)

    def change(
        self, subject: str, card: int, chip: int, *more: object, seconds: float, confirmations: int = 0
    ) -> None:
        arguments = ("set", "-t", subject, "-i", card, "-c", chip, *more)
        output = self.run(*arguments, seconds=seconds, typed="y\n" * confirmations)
        if smi_text.fields(output).get("Status") != "OK":
            raise HardwareError(f"`npu-smi set -t {subject}` did not succeed: {commands.excerpt(output)}")

    def templates(self, card: int, kind_of_chip: Hashable) -> tuple[Template, ...]:
        """Asked once for each kind of chip. Empty if the tool cannot tell."""

        def ask() -> tuple[Template, ...]:
            return smi_text.template_list(self.run("info", "-t", "template-info", "-i", card))

        if kind_of_chip not in self._templates:
            self._templates[kind_of_chip] = optional(ask) or ()
        return self._templates[kind_of_chip]


def _check_supported(arguments: tuple[object, ...], output: str) -> None:
    if _REFUSAL.search(output):
        raise UnsupportedError(f"`npu-smi {' '.join(map(str, arguments))}`: {commands.excerpt(output)}")
