import pytest

from dra.model.devices import MIB, Template
from dra.model.readings import Vnpu
from dra.util.errors import HardwareError, NoAnswerError
from dra.vendors.ascend import templates
from tests.support import dcmi, npu_smi
from tests.support.dcmi import discover

GIB = 1024 * MIB


@pytest.fixture
def host(tmp_path):
    return dcmi.Host(tmp_path, "910B4", physical_ids=(5, 2))


def test_vnpus_are_created_listed_and_destroyed_one_by_one(host):
    backend, (device, other) = discover(host)
    first, second = (backend.create_vnpu(device, name) for name in ("vir10_3c_16g_nm", "vir05_1c_8g"))
    assert host.vnpus(2) == {first: "vir10_3c_16g_nm", second: "vir05_1c_8g"}
    host.set(2, vnpu_in_use=[1])
    found = backend.partitions(device)
    sizes = {"ai_cores": 10, "ai_cpus": 3, "memory_total_bytes": 16 * GIB}
    assert found.vnpus[0] == Vnpu(id=132, template="vir10_3c_16g_nm", in_use=True, **sizes)
    assert (found.free_ai_cores, found.free_ai_cpus, backend.partitions(other).vnpus) == (5, 3, ())
    with pytest.raises(HardwareError, match="-8020"):
        backend.create_vnpu(device, "vir10_3c_16g")
    backend.destroy_vnpu(device, second)
    assert list(host.vnpus(2)) == [first]


def test_slicing_does_not_change_the_description(host):
    backend, devices = discover(host)
    backend.create_vnpu(devices[0], "vir10_4c_16g_m")
    assert discover(host)[1] == devices
    assert devices[0].partitioning.ai_cpus == 7


@pytest.mark.parametrize("vnpu_id", [65535, 65535 + 2**32, 65535 - 2**32, -1])
def test_the_id_that_destroys_every_vnpu_is_never_passed(host, vnpu_id):
    backend, (device, _) = discover(host)
    kept = backend.create_vnpu(device, "vir05_1c_8g")
    with pytest.raises(HardwareError, match="not the id of one vNPU"):
        backend.destroy_vnpu(device, vnpu_id)
    assert list(host.vnpus(2)) == [kept]


@pytest.mark.parametrize("name", ["", "-v", "vir05_1c_8g\0x", "vir05_1c_8g\n", "v" * 32])
def test_a_template_name_is_checked_before_it_reaches_the_driver(host, name):
    backend, (device, _) = discover(host)
    with pytest.raises(HardwareError, match="not the name of a vNPU template"):
        backend.create_vnpu(device, name)


def test_a_change_that_timed_out_may_have_happened(host):
    backend, (device, _) = discover(host)
    host.fail("after_create", -8006)
    with pytest.raises(NoAnswerError):
        backend.create_vnpu(device, "vir05_1c_8g")
    assert len(host.vnpus(2)) == 1


def test_a_list_of_vnpus_is_never_partial(host):
    backend, (device, _) = discover(host)
    backend.create_vnpu(device, "vir05_1c_8g")
    host.fail("info_52_0")
    with pytest.raises(HardwareError):
        backend.partitions(device)


@pytest.mark.parametrize(
    ("model", "template", "use"), [("310P3", "vir04", (0.4, GIB)), ("910B4", "vir05_1c_8g", (None, None))]
)
def test_only_a_310p_reports_a_vnpus_use(tmp_path, model, template, use):
    host = dcmi.Host(tmp_path, model, 1)
    backend, (device,) = discover(host)
    backend.create_vnpu(device, template)
    host.set(0, vnpu_percent=[40], vnpu_used_kib=[1024 * 1024])
    (vnpu,) = backend.read(device).partitions.vnpus
    assert (vnpu.template, vnpu.utilization_ratio, vnpu.memory_used_bytes) == (template, *use)


def test_the_chips_own_templates_come_before_the_built_in_ones(host):
    with npu_smi.Host(host.root, physical_ids=(2,)).edit() as node:
        node["templates"] = {"vir03_1c_8g": (3, 1, 8), "vir10_3c_16g": (10, 3, 16)}
    expected = (Template("vir10_3c_16g", 10, 3, 16 * GIB), Template("vir03_1c_8g", 3, 1, 8 * GIB))
    assert discover(host)[1][0].partitioning.templates == expected


@pytest.mark.parametrize(
    ("chip", "names"),
    [
        (("910B", 20, 32), "vir05_1c_8g vir10_3c_16g vir10_4c_16g_m vir10_3c_16g_nm"),
        (("910C", 20, 64), "vir05_1c_16g vir10_3c_32g"),
        (("910B", 24, 64), "vir06_1c_16g vir12_3c_32g"),
        (("310P", 8, 21), "vir01 vir02 vir02_1c vir04 vir04_3c vir04_3c_ndvpp vir04_4c_dvpp"),
        (("910B", 25, 64), None),
    ],
)
def test_built_in_templates_follow_cores_and_memory(chip, names):
    found = templates.built_in(chip[0], chip[1], chip[2] * GIB)
    assert (found and " ".join(template.name for template in found.templates)) == names
