import ipaddress
import re

import pytest

from dra.model.readings import Links
from dra.vendors.ascend import hccn
from dra.vendors.ascend.dcmi import DcmiBackend
from dra.vendors.ascend.smi import SmiBackend
from tests.support import dcmi, hosts, npu_smi

CONF = "address_0=10.9.0.1\nnetmask_0=255.255.255.0\naddress_10=10.9.0.11\nIPv6_address_2=FD00:0::3\n"


def described(backend):
    return [backend.describe(address) for address in backend.addresses()]


def test_dcmi_gives_either_family_and_the_file_counts_only_if_the_chip_cannot_tell(tmp_path):
    host = dcmi.Host(tmp_path, "910B4", 3)
    hosts.write(tmp_path, "etc/hccn.conf").write_text(CONF)
    host.set(1, ip4=[192, 168, 100, 201])
    host.set(2, ip6=list(ipaddress.ip_address("fd00::2").packed))
    backend = DcmiBackend(host.options)
    assert [each.device_ip for each in described(backend)] == [None, "192.168.100.201", "fd00::2"]

    host.fail("get_device_ip")
    assert [each.device_ip for each in described(backend)] == ["10.9.0.1", None, "fd00::3"]


def test_dcmi_gives_the_super_pod_and_a_dead_die_borrows_no_address(tmp_path):
    host = dcmi.Host(tmp_path, "910C", 4)
    for die in (0, 3):
        host.set(die, super_pod=0, sdid=38600704 + die, ip4=[10, 0, 0, die + 1])
    host.set(2, dead=1)

    found = [(d.super_pod_id, d.super_device_id, d.device_ip) for d in described(DcmiBackend(host.options))]
    assert found == [
        (0, 38600704, "10.0.0.1"),
        (None, None, None),
        (0, None, None),
        (0, 38600707, "10.0.0.4"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "address_6=10.9.0.7",
        "\ufeffaddress_6 = 10.9.0.7 # rail 6\r\nnetmask_6=255.0.0.0\r\n",
        "address_6=10.9.0.1\n#address_6=10.9.0.2\naddress_6=10.9.0.7\naddress_60=10.9.0.3\n",
    ],
)
def test_without_dcmi_the_address_comes_from_the_file_by_physical_id(tmp_path, text):
    host = npu_smi.Host(tmp_path, physical_ids=(6,))
    hosts.write(tmp_path, "etc/hccn.conf").write_bytes(text.encode())
    assert [each.device_ip for each in described(SmiBackend(host.options))] == ["10.9.0.7"]


def test_npu_smi_gives_the_super_pod(tmp_path):
    host = npu_smi.Host(tmp_path, "910C", physical_ids=(0, 1))
    card = SmiBackend(host.options).addresses()[0].card_id
    host.reply(f"npu-smi info -t spod-info -i {card} -c 1", "\tSDID   : 38600711\n\tSuper Pod ID  : 5")
    found = [(each.super_pod_id, each.super_device_id) for each in described(SmiBackend(host.options))]
    assert found == [(None, None), (5, 38600711)]


def test_a_port_without_a_neighbour_names_no_switch_and_any_name_fits_a_label():
    parse = hccn.PARSERS["lldp"]
    assert parse(Links(), "\n") == Links()
    assert re.fullmatch("id-[0-9a-f]{8}", parse(Links(), "Chassis ID TLV\n\tLocal: leaf 1/a\n").switch_id)
