"""Exports the slow readings of each chip's interconnects: HCCS, SIO, PCIe, RoCE and optics."""

from dra.model.readings import Links
from npu_observe.attribution.snapshot import UsageSnapshot
from npu_observe.metrics.exposition import CachedLines, Family, LabelScope, MetricWriter

HCCS_PACKETS = Family("npu_hccs_packets_total", "Packets on an HCCS link.")
HCCS_ERRORS = Family("npu_hccs_crc_errors_total", "CRC errors on an HCCS link.")
HCCS_RATE = Family("npu_hccs_bytes_per_second", "Traffic on an HCCS link during a short probe.")
SIO_ERRORS = Family("npu_sio_crc_errors_total", "CRC errors on the link between a card's two dies.")
PCIE_RATE = Family("npu_pcie_bytes_per_second", "Mean PCIe traffic during a short probe.")
PCIE_PEAK = Family("npu_pcie_peak_bytes_per_second", "Highest PCIe traffic during that probe.")
ROCE_HEALTHY = Family("npu_roce_healthy", "1 if the chip's network check passes.")
ROCE_UP = Family("npu_roce_up", "1 if the RoCE link is up.")
ROCE_UPS = Family("npu_roce_link_ups_total", "Times that the RoCE link came up.")
ROCE_SPEED = Family("npu_roce_speed_bytes_per_second", "Negotiated speed of the RoCE link.")
ROCE_RATE = Family("npu_roce_bytes_per_second", "RoCE traffic during a short probe.")
ROCE_PACKETS = Family("npu_roce_packets_total", "RoCE packets.")
ROCE_CONGESTION = Family("npu_roce_congestion_packets_total", "Flow control and congestion packets.")
ROCE_ERRORS = Family("npu_roce_errors_total", "Bad, retried and misordered packets, and queue pair errors.")
OPTICS_PRESENT = Family("npu_optics_present", "1 if an optical module is plugged in.")
OPTICS_TEMPERATURE = Family("npu_optics_temperature_celsius", "Temperature of the optical module.")
OPTICS_VOLTAGE = Family("npu_optics_voltage_volts", "Supply voltage of the optical module.")
OPTICS_POWER = Family("npu_optics_power_watts", "Light power of one lane.")

_DIRECTIONS = ("tx", "rx")
_TRAFFIC = {"p": "posted", "np": "non_posted", "cpl": "completion"}
# By the key in `Links.roce_counters`. It has many more, which would triple a node's series.
_ROCE_COUNTERS: dict[str, tuple[Family, dict[str, str]]] = {
    **{f"roce_{way}_all_pkt_num": (ROCE_PACKETS, {"direction": way}) for way in _DIRECTIONS},
    **{
        key.format(way): (ROCE_CONGESTION, {"direction": way, "kind": kind})
        for key, kind in (
            ("mac_{}_mac_pause_num", "pause"),
            ("mac_{}_pfc_pkt_num", "pfc"),
            ("roce_{}_cnp_pkt_num", "cnp"),
        )
        for way in _DIRECTIONS
    },
    "roce_ecn_db_num": (ROCE_CONGESTION, {"direction": "rx", "kind": "ecn"}),
    **{
        key: (ROCE_ERRORS, {"kind": kind})
        for key, kind in (
            ("mac_tx_bad_pkt_num", "tx_bad_frame"),
            ("mac_rx_bad_pkt_num", "rx_bad_frame"),
            ("mac_rx_fcs_err_pkt_num", "rx_fcs"),
            ("roce_tx_err_pkt_num", "tx_packet"),
            ("roce_rx_err_pkt_num", "rx_packet"),
            ("roce_new_pkt_rty_num", "retry"),
            ("roce_out_of_order_num", "out_of_order"),
            ("roce_qp_status_err_num", "queue_pair"),
            ("roce_unexpected_ack_num", "unexpected_ack"),
            ("roce_verification_err_num", "verification"),
        )
    },
}


class LinkCollector:
    """Writes a chip's link series again only when they have been read again."""

    def __init__(self) -> None:
        self._lines = CachedLines(_add_links)

    def collect(self, snapshot: UsageSnapshot, writer: MetricWriter) -> None:
        for chip in snapshot.state.devices:
            if chip.links is not None:
                name = chip.device.name
                writer.include(self._lines.lines(snapshot.state.name, name, {"device": name}, chip.links))


def _add_links(scope: LabelScope, links: Links) -> None:
    for link in links.hccs:
        hccs = scope.about(link=link.index)
        hccs.add(HCCS_PACKETS, link.tx_packets, direction="tx")
        hccs.add(HCCS_PACKETS, link.rx_packets, direction="rx")
        hccs.add(HCCS_ERRORS, link.crc_errors)
        hccs.add(HCCS_RATE, link.tx_bytes_per_second, direction="tx")
        hccs.add(HCCS_RATE, link.rx_bytes_per_second, direction="rx")
    for direction, errors in links.sio_crc_errors.items():
        scope.add(SIO_ERRORS, errors, direction=direction)
    for (direction, traffic), (_, mean, most) in links.pcie_bytes_per_second.items():
        pcie = scope.about(direction=direction, traffic=_TRAFFIC.get(traffic, traffic))
        pcie.add(PCIE_RATE, mean)
        pcie.add(PCIE_PEAK, most)

    scope.add(ROCE_HEALTHY, links.network_healthy)
    scope.add(ROCE_UP, links.roce_up)
    scope.add(ROCE_UPS, links.roce_up_count)
    scope.add(ROCE_SPEED, links.roce_speed_bytes_per_second)
    for direction, rate in links.roce_bytes_per_second.items():
        scope.add(ROCE_RATE, rate, direction=direction)
    for key, (family, labels) in _ROCE_COUNTERS.items():
        scope.add(family, links.roce_counters.get(key), **labels)

    scope.add(OPTICS_PRESENT, links.optics_present)
    scope.add(OPTICS_TEMPERATURE, links.optics_temperature_celsius)
    scope.add(OPTICS_VOLTAGE, links.optics_volts)
    for (direction, lane), watts in links.optics_power_watts.items():
        scope.add(OPTICS_POWER, watts, direction=direction, lane=lane)
