"""Reads a chip's RoCE port and optics, with one run of hccn_tool for each kind of reading."""

import ipaddress
import re
import zlib
from collections.abc import Callable
from dataclasses import replace

from dra.hardware.backend import HardwareOptions
from dra.hardware.host import commands, paths
from dra.model.devices import MIB, Device
from dra.model.readings import Links
from dra.util.errors import HardwareError, NoAnswerError
from dra.vendors.ascend import chips, install

_SECONDS = 5.0
_BOARDS_WITHOUT_PORT = (0x28, 0x29)  # Atlas 300I A2
_NUMBER = r"(-?\d+(?:\.\d+)?)"


def has_port(device: Device) -> bool:
    return device.series != "310P" and chips.board_id(device) not in _BOARDS_WITHOUT_PORT


def add_readings(links: Links, device: Device, options: HardwareOptions) -> Links:
    """Add what `links` lacks. Without the tool, only the address can be added."""
    if not has_port(device):
        return links
    links = replace(links, roce_has_address=links.roce_has_address or _lists_address(device, options))
    tool = install.hccn_tool(options)
    if tool is None:
        return links
    known = {"net_health": links.network_healthy is not None, "bandwidth": bool(links.roce_bytes_per_second)}
    environment = install.environment(options)
    for option, parse in PARSERS.items():
        if known.get(option):
            continue
        try:
            arguments = ("-i", device.physical_id, f"-{option}", "-g")
            links = parse(links, commands.run(tool, arguments, _SECONDS, environment=environment))
        except HardwareError as error:
            if "not support" not in str(error).lower():
                links = replace(links, failed_calls=(*links.failed_calls, f"hccn_{option}"))
            if isinstance(error, NoAnswerError):
                break  # the other runs would hang too
    return links


def _lists_address(device: Device, options: HardwareOptions) -> bool | None:
    text = _configuration(options)
    return None if text is None else _address_in(text, device) is not None


def configured_address(device: Device, options: HardwareOptions) -> str | None:
    return _address_in(_configuration(options) or "", device)


def _configuration(options: HardwareOptions) -> str | None:
    """hccn_tool records each address that it sets in /etc/hccn.conf."""
    try:
        return paths.under_root(options.host_root, "/etc/hccn.conf").read_text("utf-8-sig", "replace")
    except OSError:
        return None


def _address_in(text: str, device: Device) -> str | None:
    for key in ("address", "ipv6_address"):
        values = re.findall(rf"(?im)^[ \t]*{key}_{device.physical_id}[ \t]*=[ \t]*([0-9a-f.:]+)", text)
        if values and (address := usable_address(values[-1])):
            return address
    return None


def usable_address(value: str | bytes) -> str | None:
    try:
        address = ipaddress.ip_address(value)
    except ValueError:
        return None
    return None if address.is_unspecified else str(address)


def _find(pattern: str, output: str) -> str:
    match = re.search(pattern, output, re.IGNORECASE)
    if match is None:
        raise HardwareError(f"hccn_tool printed: {commands.excerpt(output)}")
    return match[1]


def _link(links: Links, output: str) -> Links:
    return replace(links, roce_up=_find(r"link status\s*:\s*(UP|DOWN)\b", output).upper() == "UP")


def _network_health(links: Links, output: str) -> Links:
    state = _find(r"net health status\s*:[ \t]*(\w+)", output)
    return replace(links, network_healthy=state.lower() in ("success", "init"))


def _speed(links: Links, output: str) -> Links:
    megabits = _find(r"Speed\s*:\s*(\d+(?= *Mb/s)|Unknown)", output)
    known = megabits.isdecimal() and 0 < int(megabits) < 10_000_000
    return replace(links, roce_speed_bytes_per_second=int(megabits) * 1e6 / 8 if known else None)


def _bandwidth(links: Links, output: str) -> Links:
    rates = {way: _find(rf"Bandwidth {way}\s*:\s*(\d+(?:\.\d+)?) *MB", output) for way in ("tx", "rx")}
    return replace(links, roce_bytes_per_second={way: float(rate) * MIB for way, rate in rates.items()})


def _link_changes(links: Links, output: str) -> Links:
    return replace(links, roce_up_count=int(_find(r"link up count\s*:\s*(\d+)", output)))


def _counters(links: Links, output: str) -> Links:
    _find("(packet statistics)", output)
    counters = re.findall(r"^\s*([a-z]\w*) *: *(\d+)\s*$", output, re.MULTILINE | re.ASCII)
    return replace(links, roce_counters={key: int(value) for key, value in counters})


def _optics(links: Links, output: str) -> Links:
    def number(label: str, unit: str) -> float | None:
        match = re.search(rf"^\s*{label} *: *{_NUMBER} *{unit}\b", output, re.MULTILINE)
        return float(match[1]) if match else None

    if _find(r"present *: *((?:not )?present)", output).lower() != "present":
        return replace(links, optics_present=False)  # any figures are those of a module that is gone
    millivolts = number("Vcc", "mV")
    lanes = re.findall(r"^\s*([TR]x) Power(\d+) *: *(\d+(?:\.\d+)?) *mW", output, re.MULTILINE)
    return replace(
        links,
        optics_present=True,
        optics_temperature_celsius=chips.celsius(number("temperature", "C")),
        optics_volts=millivolts / 1000 if millivolts else None,
        optics_power_watts={(way.lower(), int(lane)): float(power) / 1000 for way, lane, power in lanes},
    )


def _neighbour(links: Links, output: str) -> Links:
    """The tool prints nothing while the link is down, or if the switch sends no LLDP."""
    if not output.strip():
        return links
    chassis = _find(r"Chassis ID TLV\s+(\S[^\r\n]*)", output).strip()
    if mac := re.fullmatch(r"MAC *: *((?:[0-9a-f]{2}:){5}[0-9a-f]{2})", chassis, re.IGNORECASE):
        return replace(links, switch_id=mac[1].lower().replace(":", "-"))
    return replace(links, switch_id=f"id-{zlib.crc32(chassis.encode()):08x}")


PARSERS: dict[str, Callable[[Links, str], Links]] = {
    "link": _link,
    "net_health": _network_health,
    "speed": _speed,
    "link_stat": _link_changes,
    "stat": _counters,
    "optical": _optics,
    "bandwidth": _bandwidth,
    "lldp": _neighbour,
}
