"""A dead die of a 910C, whose slot in the driver's table leads to another chip."""

import pytest

from dra.hardware.backend import HardwareOptions
from dra.model.devices import LimitCause, Mode
from dra.util.errors import HardwareError, NotAttemptedError
from dra.vendors.ascend.dcmi import DcmiBackend
from dra.vendors.ascend.smi import SmiBackend
from dra.vendors.simulated.backend import SimulatedBackend
from tests.support import dcmi, npu_smi
from tests.vendors.ascend import test_npu_smi
from tests.vendors.ascend.test_dcmi import discover


@pytest.fixture
def host(tmp_path):
    host = dcmi.Host(tmp_path, "910C", 16)
    for die in range(16):
        host.set(die, temperature=40 + die)
    return host


def identities(devices):
    return [(each.name, each.card_id, each.chip_id, each.model, each.sio_group) for each in devices]


def test_the_stand_in_has_the_real_librarys_table(host):
    host.set(5, dead=1)
    assert DcmiBackend(host.options)._cards.slots(2) == [0, 4]


@pytest.mark.parametrize("dead", [{0}, {1}, {4}, {5}, {15}, {0, 5}, {1, 4, 9}])
def test_a_dead_die_is_critical_under_its_own_name_and_no_other_chip_changes(host, dead):
    before = discover(host)[1]
    for die in dead:
        host.set(die, dead=1)
    backend, after = discover(host)
    assert identities(after) == identities(before)
    assert [each.uuid for each in after] == [
        None if each.physical_id in dead else each.uuid for each in before
    ]
    expected = [("critical", None) if die in dead else ("ok", 40 + die) for die in range(16)]
    for devices in (before, after):  # a new worker also serves devices that an earlier one described
        assert [(each.health, each.temperature_celsius) for each in map(backend.read, devices)] == expected


def test_a_dead_die_never_passes_on_a_flag_or_a_reset(host):
    before = discover(host)[1]
    host.set(5, dead=1)
    backend, after = discover(host)
    assert [each.physical_id for each in after if not each.reset_group] == [4, 5, 12, 13]
    assert (after[4].limit(Mode.SOFT).cause, after[4].limit(Mode.FULL)) == (LimitCause.CHIP, None)
    for die in (4, 5):
        with pytest.raises(NotAttemptedError, match="npu-5 is dead"):
            backend.set_shared(before[die], True)
    for die in (4, 5, 12):
        with pytest.raises(NotAttemptedError, match="npu-5 is dead"):
            backend.reset(before[die])
    assert {(chip.shared, chip.resets) for chip in host.chips.values()} == {(0, 0)}
    host.set(0, shared=1)
    assert backend.is_shared(before[4]) is False
    with pytest.raises(HardwareError, match="npu-5 is dead"):
        backend.is_shared(before[5])


def with_dcmi(tmp_path):
    host = dcmi.Host(tmp_path, "910C", 16)
    return lambda die: host.set(die, dead=1), lambda: discover(host)


def with_npu_smi(tmp_path):
    host = npu_smi.Host(tmp_path, "910C", range(4))
    return lambda die: host.set(die, dead=True), lambda: test_npu_smi.discover(host)


def simulated(tmp_path):
    path = tmp_path / "scenario.yaml"
    path.write_text("{model: 910C, count: 8}")

    def find():
        backend = SimulatedBackend(HardwareOptions(simulate=str(path), state_dir=tmp_path))
        return backend, backend.connect([backend.describe(each) for each in backend.addresses()])

    return lambda die: path.write_text(f"{{model: 910C, count: 8, chips: {{{die}: {{dead: true}}}}}}"), find


@pytest.mark.parametrize(
    ("node", "dead"),
    [
        (node, die)
        for node, count in ((with_dcmi, 16), (with_npu_smi, 4), (simulated, 8))
        for die in range(count)
    ],
)
def test_the_same_rules_hold_wherever_the_dead_die_is(tmp_path, node, dead):
    kill, find = node(tmp_path)
    before = find()[1]
    kill(dead)
    backend, after = find()
    card, hit = sorted((dead, dead ^ 1)), before[dead].reset_group
    assert identities(after) == identities(before)
    assert [each.hccs_group for each in after] == [each.hccs_group for each in before]
    assert [backend.read(after[die]).health for die in (dead, dead ^ 1)] == ["critical", "ok"]
    assert [each.physical_id for each in after if each.limit(Mode.SOFT)] == card
    assert not any(each.limit(Mode.FULL) for each in after)
    assert [each.reset_group for each in after] == [
        () if each.name in hit else each.reset_group for each in before
    ]
    with pytest.raises(NotAttemptedError, match=f"npu-{dead} is dead"):
        backend.set_shared(before[dead ^ 1], True)
    for each in before:
        if each.name in hit:
            with pytest.raises(NotAttemptedError, match=f"npu-{dead} is dead"):
                backend.reset(each)


def test_npu_smi_finds_the_first_die_dead_without_its_table_unless_both_dies_are_absent(tmp_path):
    host = npu_smi.Host(tmp_path, "910C", range(2))
    backend, devices = test_npu_smi.discover(host)
    host.set(0, dead=True)
    host.reply("npu-smi info$", "", 1)
    assert backend.read(devices[0]).health == "critical"
    host.reply("npu-smi info -t health", "", 208)
    with pytest.raises(HardwareError):
        backend.read(devices[0])


def test_dies_that_vanish_together_are_not_called_dead(host):
    backend, devices = discover(host)
    host.fail(None, -8008)
    with pytest.raises(HardwareError):
        backend.read(devices[0])


def test_a_die_that_a_container_cannot_see_is_not_called_dead(host):
    host.set(5, dead=1)
    host.fail("get_netdev_brother_device", -8255)
    assert [each.physical_id for each in DcmiBackend(host.options).addresses()] == [*range(5), *range(6, 16)]


def test_npu_smi_follows_a_die_that_dies_between_two_runs(tmp_path):
    host = npu_smi.Host(tmp_path, "910C", range(4))
    backend, before = test_npu_smi.discover(host)
    host.set(3, dead=True)
    host.set(0, shared=True)
    readings = [(each.health, each.temperature_celsius) for each in map(backend.read, before)]
    assert readings == [("ok", 40), ("ok", 41), ("ok", 42), ("critical", None)]
    assert backend.is_shared(before[2]) is False
    with pytest.raises(NotAttemptedError, match="npu-3 is dead"):
        backend.set_shared(before[2], False)
    with pytest.raises(NotAttemptedError, match="npu-3 is dead"):
        backend.reset(before[0])
    assert (host.chip(0)["shared"], host.chip(0)["resets"]) == (True, 0)
    after = test_npu_smi.discover(host)[1]
    assert identities(after) == identities(before)
    assert (after[2].uuid, after[3].uuid) == (before[2].uuid, None)
    (host.root / "dev/davinci3").unlink()
    assert [each.name for each in SmiBackend(host.options).addresses()] == ["npu-0", "npu-1", "npu-2"]
