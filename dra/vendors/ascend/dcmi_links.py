"""Reads a chip's interconnects through DCMI. The bandwidth calls block while they sample."""

from dra.hardware.partial_reads import PartialRead, optional
from dra.model.devices import MIB, Device
from dra.model.readings import HccsLink, Links
from dra.util.errors import UnsupportedError
from dra.vendors.ascend import abi, hccn, topology
from dra.vendors.ascend.libdcmi import BadParameterError, Chip, NotPermittedError, blank
from dra.vendors.ascend.network import dcmi_address

_WINDOW_MILLISECONDS = 200
_HCCS_LINKS = range(1, 8)
_NETWORK_STATES = range(9)
_NETWORK_GOOD = (0, 6)  # reachable, or not yet probed


def read(chip: Chip, device: Device) -> Links:
    # A chip that has vNPUs does not permit the bandwidth calls.
    attempt = PartialRead(excused=(UnsupportedError, NotPermittedError))
    counters = rates = sio = pcie = network = roce = has_address = None
    if device.series == "310P" or topology.may_have_hccs(device):  # a 300I Duo joins its chips by HCCS
        counters = attempt("hccs_counters", _hccs_counters, chip)
    if topology.may_have_hccs(device):
        request = blank(abi.HccsBandwidth)
        request.milliseconds = _WINDOW_MILLISECONDS
        rates = attempt("hccs_bandwidth", chip.fill, "get_hccs_link_bandwidth_info", request)
    if device.series == "910C":
        sio = attempt("sio_errors", chip.query, abi.SIO_ERRORS, blank(abi.SioErrors))
    if device.series == "910B":
        pcie = attempt("pcie_bandwidth", _pcie, chip)
    if hccn.has_port(device):
        network = attempt("network_health", chip.number, "get_device_network_health")
        roce = attempt("roce_bandwidth", _roce, chip)
        has_address = bool(optional(dcmi_address, chip)) or None
    return Links(
        hccs=tuple(_hccs_link(index, counters, rates) for index in _HCCS_LINKS if counters or rates),
        hccs_window_seconds=_WINDOW_MILLISECONDS / 1000 if rates else None,
        sio_crc_errors={"tx": sio.tx, "rx": sio.rx} if sio else {},
        pcie_bytes_per_second=pcie or {},
        network_healthy=network in _NETWORK_GOOD if network in _NETWORK_STATES else None,
        roce_has_address=has_address,
        roce_bytes_per_second=roce or {},
        failed_calls=tuple(attempt.failures),
    )


def _hccs_counters(chip: Chip) -> abi.HccsCounters64 | abi.HccsCounters32:
    # Only a refusal may change the width: a counter that switched on a passing fault would seem to reset.
    try:
        return chip.query(abi.HCCS_COUNTERS_64, blank(abi.HccsCounters64))
    except (UnsupportedError, BadParameterError):
        return chip.query(abi.HCCS_COUNTERS_32, blank(abi.HccsCounters32))


def _hccs_link(
    index: int, counters: abi.HccsCounters64 | abi.HccsCounters32 | None, rates: abi.HccsBandwidth | None
) -> HccsLink:
    def count(value: int) -> int | None:
        return None if value in (abi.INVALID, (1 << 64) - 1) else value

    def rate(gib: float) -> float | None:
        return gib * 1024 * MIB if 0 <= gib < 10_000 else None

    return HccsLink(
        index=index,
        tx_packets=count(counters.tx[index]) if counters else None,
        rx_packets=count(counters.rx[index]) if counters else None,
        crc_errors=count(counters.crc[index]) if counters else None,
        tx_bytes_per_second=rate(rates.tx[index]) if rates else None,
        rx_bytes_per_second=rate(rates.rx[index]) if rates else None,
    )


def _pcie(chip: Chip) -> dict[tuple[str, str], tuple[float, float, float]]:
    request = blank(abi.PcieBandwidth)
    request.milliseconds = _WINDOW_MILLISECONDS
    chip.fill("get_pcie_link_bandwidth_info", request)
    found = {}
    for direction in ("tx", "rx"):
        for kind in ("p", "np", "cpl"):
            figures = getattr(request, f"{direction}_{kind}")[:]
            if abi.INVALID not in figures:
                least, most, mean = (figure * MIB * 1000.0 for figure in figures)
                found[direction, kind] = (least, mean, most)
    return found


def _roce(chip: Chip) -> dict[str, float]:
    port = 0
    found = chip.structure("get_rdma_bandwidth_info", abi.RoceBandwidth, port, _WINDOW_MILLISECONDS)
    figures = {"tx": found.tx, "rx": found.rx}
    return {direction: float(figure * MIB) for direction, figure in figures.items() if figure != abi.INVALID}
