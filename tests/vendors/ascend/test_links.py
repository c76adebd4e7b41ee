import pytest

from dra.model.devices import MIB
from dra.model.readings import HccsLink, Links
from dra.util.errors import HardwareError
from dra.vendors.ascend import hccn
from dra.vendors.ascend.dcmi import DcmiBackend
from dra.vendors.ascend.smi import SmiBackend
from tests.support import captures, dcmi, npu_smi

PORT = {
    "link": "link status: DOWN",
    "net_health": "net health status: Success",
    "speed": "Speed: 200000 Mb/s",
    "link_stat": "[devid 6]link up count       : 3",
    "stat": "packet statistics:\nmac_tx_pfc_pkt_num:7\nroce_rx_err_pkt_num:18446744073709551614",
    "optical": "present : present\ntemperature : 47 C\nVcc : 3250.00 mV\nTx Power0 : 1.5 mW\nRx Power3 : NA",
    "bandwidth": "Bandwidth TX:    2.50 MB/sec\nBandwidth RX:    0.00 MB/sec",
    "lldp": "Chassis ID TLV\n\tMAC: 0C:2E:57:aa:bb:01\nPort ID TLV\n\tIfname: 400GE1/1/20:2",
}


def last_chip(backend):
    return backend.describe(backend.addresses()[-1])


def test_a_910b_reports_hccs_pcie_and_roce(tmp_path):
    host = dcmi.Host(tmp_path, "910B4", 1)
    host.set(0, packets=2**40, crc_errors=4, network=2)
    backend = DcmiBackend(host.options)
    links = backend.read_links(last_chip(backend))
    counts = {"tx_packets": 2**40 + 2, "rx_packets": 2**41 + 2, "crc_errors": 4}
    assert links.hccs[1] == HccsLink(index=2, **counts, tx_bytes_per_second=2**31, rx_bytes_per_second=2**30)
    assert [link.index for link in links.hccs] == [1, 2, 3, 4, 5, 6, 7]
    assert links.pcie_bytes_per_second["rx", "p"] == tuple(figure * MIB * 1000 for figure in (40, 44, 49))
    assert links.roce_bytes_per_second == {"tx": 1200 * MIB, "rx": 3400 * MIB}
    assert (links.network_healthy, links.sio_crc_errors, links.failed_calls) == (False, {}, ())


def test_a_910c_reports_sio_and_no_pcie(tmp_path):
    backend = DcmiBackend(dcmi.Host(tmp_path, "910C", 2).options)
    links = backend.read_links(last_chip(backend))
    assert (links.sio_crc_errors, links.pcie_bytes_per_second, links.failed_calls) == (
        {"tx": 1, "rx": 2},
        {},
        (),
    )


def test_a_lone_310p_has_no_links(tmp_path):
    backend = DcmiBackend(dcmi.Host(tmp_path, "310P3", 1).options)
    assert backend.read_links(last_chip(backend)) == Links()


def test_a_sliced_chip_has_counters_but_no_bandwidth(tmp_path):
    backend = DcmiBackend(dcmi.Host(tmp_path, "910B4", 1).options)
    device = last_chip(backend)
    backend.create_vnpu(device, "vir05_1c_8g")
    links = backend.read_links(device)
    assert (links.hccs[0].tx_packets, links.hccs[0].tx_bytes_per_second) == (1001, None)
    assert (links.hccs_window_seconds, links.pcie_bytes_per_second, links.failed_calls) == (None, {}, ())


@pytest.mark.parametrize(("code", "packets", "failed"), [(-8255, 1, ()), (-8006, None, ("hccs_counters",))])
def test_narrow_counters_are_used_only_where_wide_ones_do_not_exist(tmp_path, code, packets, failed):
    host = dcmi.Host(tmp_path, "910B4", 1)
    host.set(0, packets=2**40)
    host.fail("info_16_5", code)
    backend = DcmiBackend(host.options)
    links = backend.read_links(last_chip(backend))
    assert (links.hccs[0].tx_packets, links.failed_calls) == (packets, failed)


def test_hccn_tool_is_asked_by_physical_id(tmp_path):
    host = npu_smi.Host(tmp_path)
    for option, text in PORT.items():
        host.reply(f"hccn_tool -i 6 -{option} -g", text)
    backend = SmiBackend(host.options)
    assert backend.read_links(last_chip(backend)) == Links(
        network_healthy=True,
        roce_up=False,
        switch_id="0c-2e-57-aa-bb-01",
        roce_up_count=3,
        roce_speed_bytes_per_second=25e9,
        roce_bytes_per_second={"tx": 2.5 * MIB, "rx": 0},
        roce_counters={"mac_tx_pfc_pkt_num": 7, "roce_rx_err_pkt_num": 2**64 - 2},
        optics_present=True,
        optics_temperature_celsius=47,
        optics_volts=3.25,
        optics_power_watts={("tx", 0): 0.0015},
    )


@pytest.mark.parametrize(
    ("address", "listed", "expected"),
    [
        (0, None, None),
        (192, None, True),
        (0, "\ufeffaddress_1=192.0.2.11\r\n", True),
        (0, "IPv6_address_1 = 2001:db8::1", True),
        (
            0,
            "address_1=0.0.0.0\n#address_1=192.0.2.1\naddress_10=192.0.2.2\naddress_1=\naddress_0=1.1.1.1",
            False,
        ),
    ],
)
def test_a_ports_address_comes_from_dcmi_or_from_hccn_conf(tmp_path, address, listed, expected):
    host = dcmi.Host(tmp_path, "910B4", 2)
    host.set(1, ip4=[address, 0, 2, 10])
    if listed:
        (tmp_path / "etc/hccn.conf").write_text(listed)
    backend = DcmiBackend(host.options)
    assert backend.read_links(last_chip(backend)).roce_has_address is expected


def test_hccn_tool_adds_to_dcmi_and_is_left_alone_once_it_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr(hccn, "_SECONDS", 1.5)
    tools = npu_smi.Host(tmp_path, physical_ids=(0,))
    tools.reply("hccn_tool -i 0 -link -g", PORT["link"])
    tools.reply("hccn_tool -i 0 -link_stat -g", None)
    backend = DcmiBackend(dcmi.Host(tmp_path, "910B4", 1).options)
    links = backend.read_links(last_chip(backend))
    assert (links.roce_up, links.network_healthy, len(links.hccs)) == (False, True, 7)
    assert links.failed_calls == ("hccn_speed", "hccn_link_stat")


@pytest.mark.parametrize(
    ("option", "capture", "expected"),
    [
        ("link", "hccn_link", Links(roce_up=True)),
        ("link_stat", "hccn_link_stat", Links(roce_up_count=2)),
        ("net_health", "hccn_net_health", Links(network_healthy=False)),
        ("speed", "hccn_status_910b1", Links(roce_speed_bytes_per_second=25e9)),
        ("optical", "hccn_optical", Links(optics_present=False)),
    ],
)
def test_real_hccn_output_is_read(option, capture, expected):
    assert hccn.PARSERS[option](Links(), captures.read(capture)) == expected


def test_real_counters_and_optics_are_read():
    counters = hccn.PARSERS["stat"](Links(), captures.read("hccn_stat_elided")).roce_counters
    assert (len(counters), counters["nic_rx_all_oct_num"]) == (8, 482237805)
    optics = hccn.PARSERS["optical"](Links(), captures.read("hccn_optical").replace("not present", "present"))
    assert (optics.optics_temperature_celsius, len(optics.optics_power_watts)) == (47, 8)
    assert (optics.optics_volts, optics.optics_power_watts["rx", 1]) == pytest.approx((3.2629, 5.4e-6))


def test_an_unknown_speed_is_absent():
    assert hccn.PARSERS["speed"](Links(), "Speed: Unknown! Mb/s") == Links()


@pytest.mark.parametrize("option", hccn.PARSERS)
def test_an_error_text_is_no_reading(option):
    with pytest.raises(HardwareError, match="Command execute failed"):
        hccn.PARSERS[option](Links(), "Command execute failed!\n")
