"""Exports link readings under npu-exporter's names."""

from dra.model.devices import MIB
from dra.model.readings import Links
from npu_observe.metrics.compat.gauges import add_info, gauge, in_units
from npu_observe.metrics.exposition import LabelScope

_GIB = 1024 * MIB
_MILLI = 1e-3
_DIRECTIONS = ("tx", "rx")
_SAME_AS_KEY = (
    *(f"mac_{way}_{kind}_num" for way in _DIRECTIONS for kind in ("pfc_pkt", "bad_pkt", "bad_oct")),
    *(f"roce_{way}_{kind}_pkt_num" for way in _DIRECTIONS for kind in ("all", "err", "cnp")),
    "roce_new_pkt_rty_num",
    "roce_out_of_order_num",
    "roce_qp_status_err_num",
    "roce_unexpected_ack_num",
    "roce_verification_err_num",
)
# Metric names by hccn_tool's key.
_COUNTERS = {
    **{key: f"npu_chip_{key}" for key in _SAME_AS_KEY},
    **{f"mac_{way}_mac_pause_num": f"npu_chip_mac_{way}_pause_num" for way in _DIRECTIONS},
    "mac_rx_fcs_err_pkt_num": "npu_chip_info_rx_fcs_num",
    "roce_ecn_db_num": "npu_chip_info_rx_ecn_num",
}


def add_links(scope: LabelScope, links: Links) -> None:
    _add_hccs(scope, links)
    for way, errors in links.sio_crc_errors.items():
        add_info(scope, f"sio_crc_{way}_err_cnt", errors)
    for (way, traffic), rates in links.pcie_bytes_per_second.items():
        for kind, rate in zip(("minPcieBw", "avgPcieBw", "maxPcieBw"), rates, strict=True):
            add_info(scope, f"pcie_{way}_{traffic}_bw", rate, MIB / _MILLI, pcie_bw_type=kind)

    add_info(scope, "network_status", links.network_healthy)
    add_info(scope, "link_status", links.roce_up)
    for way, rate in links.roce_bytes_per_second.items():
        add_info(scope, f"bandwidth_{way}", rate, MIB)
    scope.add(gauge("npu_chip_link_speed"), in_units(links.roce_speed_bytes_per_second, 1e6 / 8))
    scope.add(gauge("npu_chip_link_up_num"), links.roce_up_count)
    for key, name in _COUNTERS.items():
        scope.add(gauge(name), links.roce_counters.get(key))

    scope.add(gauge("npu_chip_optical_state"), links.optics_present)
    scope.add(gauge("npu_chip_optical_temp"), links.optics_temperature_celsius)
    scope.add(gauge("npu_chip_optical_vcc"), in_units(links.optics_volts, _MILLI))
    for (way, lane), watts in links.optics_power_watts.items():
        scope.add(gauge(f"npu_chip_optical_{way}_power_{lane}"), in_units(watts, _MILLI))


def _add_hccs(scope: LabelScope, links: Links) -> None:
    for link in links.hccs:
        for kind, count in (("tx", link.tx_packets), ("rx", link.rx_packets), ("crc_err", link.crc_errors)):
            add_info(scope, f"hccs_statistic_info_{kind}_cnt_{link.index}", count)
    for way in _DIRECTIONS:
        rates = [link.tx_bytes_per_second if way == "tx" else link.rx_bytes_per_second for link in links.hccs]
        for link, rate in zip(links.hccs, rates, strict=True):
            add_info(scope, f"hccs_bandwidth_info_{way}_{link.index}", rate, _GIB)
        if known := [rate for rate in rates if rate is not None]:
            add_info(scope, f"hccs_bandwidth_info_total_{way}", sum(known), _GIB)
    add_info(scope, "hccs_bandwidth_info_profiling_time", links.hccs_window_seconds, _MILLI)
