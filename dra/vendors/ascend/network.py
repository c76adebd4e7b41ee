"""Finds a chip's place in the network: its RoCE address and its super pod."""

import re
from ctypes import byref
from dataclasses import replace

from dra.hardware.backend import HardwareOptions
from dra.hardware.partial_reads import optional
from dra.model.devices import Device
from dra.util.errors import HardwareError
from dra.vendors.ascend import abi, hccn
from dra.vendors.ascend.libdcmi import Chip, DcmiError, blank

_ROCE_PORT = (1, 0)  # the kind of port, and its number
_BYTES_BY_FAMILY = (4, 16)
_NOT_CONFIGURED = -8023


def from_dcmi(device: Device, chip: Chip, options: HardwareOptions) -> Device:
    if hccn.has_port(device):
        try:
            address = dcmi_address(chip)
        except HardwareError:
            address = hccn.configured_address(device, options)
        device = replace(device, device_ip=address)
    if device.series == "910C" and (found := optional(chip.query, abi.SUPER_POD, blank(abi.SuperPodInfo))):
        device = _in_super_pod(device, found.super_pod_id, found.sdid)
    return device


def from_tools(device: Device, super_pod: dict[str, str], options: HardwareOptions) -> Device:
    """`super_pod` has the fields of `npu-smi info -t spod-info`."""
    if hccn.has_port(device):
        device = replace(device, device_ip=hccn.configured_address(device, options))
    texts = [super_pod.get(key, "") for key in ("Super Pod ID", "SDID")]
    is_known = all(re.fullmatch("[0-9]{1,10}", text) for text in texts)
    return _in_super_pod(device, *map(int, texts)) if is_known else device


def _in_super_pod(device: Device, super_pod_id: int, sdid: int) -> Device:
    if max(super_pod_id, sdid) >= abi.INVALID:
        return device
    return replace(device, super_pod_id=super_pod_id, super_device_id=sdid)


def dcmi_address(chip: Chip) -> str | None:
    """Prefer IPv4. An older driver may refuse the question about IPv6."""
    try:
        return _address(chip, 0) or optional(_address, chip, 1)
    except HardwareError:
        if address := optional(_address, chip, 1):
            return address
        raise


def _address(chip: Chip, family: int) -> str | None:
    address, mask = blank(abi.IpAddress), blank(abi.IpAddress)
    address.family = mask.family = family
    try:
        chip.library.call("get_device_ip", *chip.ids, *_ROCE_PORT, byref(address), byref(mask))
    except DcmiError as error:
        if error.code == _NOT_CONFIGURED:
            return None
        raise
    return hccn.usable_address(bytes(address.octets)[: _BYTES_BY_FAMILY[family]])
