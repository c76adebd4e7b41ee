"""Gives simulated chips their place in the network."""

import ipaddress
import re
import zlib
from dataclasses import replace

from dra.model.devices import Device
from dra.vendors.simulated import presets
from dra.vendors.simulated.scenario import Behaviour, Scenario

SERVERS_PER_SUPER_POD = 48
_FIRST_ADDRESS = ipaddress.IPv4Address("240.0.0.1")  # reserved, so it is no real host's
_ADDRESSES_PER_NODE = 2 * presets.MAX_CHIPS
_NODES = 15 * 2**24 // _ADDRESSES_PER_NODE


def _node_number(name: str) -> int:
    """No daemon knows the other nodes, so this follows from the name. node-1 and node-2 get neighbours."""
    match = re.fullmatch(r"(.*?)([0-9]{1,9})([^0-9]*)", name)
    pattern, number = (f"{match[1]}#{match[3]}", int(match[2])) if match else (name, 0)
    return zlib.crc32(pattern.encode(errors="replace")) + number


def place(device: Device, scenario: Scenario, behaviour: Behaviour, node: str) -> Device:
    if device.series == "310P" or behaviour.dead:
        return device
    number = _node_number(node)
    usual = _FIRST_ADDRESS + number % _NODES * _ADDRESSES_PER_NODE + device.physical_id
    device = replace(
        device, device_ip=str(usual) if behaviour.device_ip is None else behaviour.device_ip or None
    )
    if scenario.super_pod_id is None:
        return device
    server = number % SERVERS_PER_SUPER_POD if scenario.server_index is None else scenario.server_index
    sdid = server << 22 | device.card_id << 18 | device.chip_id << 16 | device.physical_id
    return replace(device, super_pod_id=scenario.super_pod_id, super_device_id=sdid)
