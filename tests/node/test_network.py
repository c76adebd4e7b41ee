"""The chips' addresses, super pod and switch, as slice attributes and node labels."""

from dra.hardware.backend import HardwareOptions
from dra.kube.objects import npunode
from dra.policy.network_labels import SUPER_POD_LABEL, SWITCH_LABEL
from dra.vendors.simulated.backend import SimulatedBackend
from tests.support.node_harness import eventually

OPTIONS = {"label_node": True, "link_interval": 0.1}


def labels(core):
    return core.api.objects["nodes"]["", core.name]["metadata"].get("labels", {})


def attribute(core, chip, name):
    return next(iter(core.published()[f"npu-{chip}"]["attributes"].get(name, {}).values()), None)


async def test_a_scenario_sets_the_attributes_and_labels(start):
    chips = {"all": {"switchID": "leaf-1"}, "0": {"deviceIP": "none"}, "7": {"deviceIP": "10.0.0.8"}}
    scenario = {"model": "910C", "count": 8, "superPodID": 0, "serverIndex": 9, "chips": chips}
    core = await start(scenario=scenario, **OPTIONS)
    await eventually(lambda: SWITCH_LABEL in labels(core) and attribute(core, 7, "switchID"))

    names = ("deviceIP", "superPodID", "superDeviceID", "switchID")
    assert [attribute(core, 7, name) for name in names] == ["10.0.0.8", 0, 38600711, "leaf-1"]
    assert attribute(core, 0, "deviceIP") is None

    def in_status():
        found = core.api.objects["npunodes"].get(("", core.name))
        chip = found and npunode.parse(found).status.device("npu-7")
        return chip and (
            chip.physical_id,
            chip.device_ip,
            chip.super_pod_id,
            chip.super_device_id,
            chip.switch_id,
        )

    await eventually(lambda: in_status() == (7, "10.0.0.8", 0, 38600711, "leaf-1"))
    wanted = {SWITCH_LABEL: "leaf-1", SUPER_POD_LABEL: "0", "huawei.com/topotree.superpodid": "0"}
    assert wanted.items() <= labels(core).items()


async def test_the_switch_label_waits_for_every_link_and_outlasts_a_flap_and_a_restart(site):
    def cable(second, roce):
        core.simulate(chips={"0": {"switchID": "leaf-1"}, "1": {"switchID": second, "roce": roce}})

    core = await site(count=2)
    cable("leaf-2", "down")
    await core.start(**OPTIONS)
    await eventually(lambda: labels(core) and attribute(core, 0, "switchID"))
    await core.sampled(3)
    assert SWITCH_LABEL not in labels(core)

    cable("leaf-2", "up")
    both = await eventually(lambda: labels(core).get(SWITCH_LABEL))
    cable("leaf-2", "down")
    await eventually(lambda: core.chip(1).links.roce_up is False)
    await core.stop()
    core.api.put("nodes", {"metadata": {"name": core.name}})
    await core.start(**OPTIONS)
    assert await eventually(lambda: labels(core).get(SWITCH_LABEL)) == both != "leaf-1"
    assert attribute(core, 1, "switchID") == "leaf-2"

    cable("leaf-1", "up")
    await eventually(lambda: labels(core)[SWITCH_LABEL] == "leaf-1")


async def test_a_chip_that_missed_its_turn_has_its_links_read_once_it_answers(start):
    core = await start(
        scenario={"count": 2, "chips": {"0": {"calls": {"read": "error"}}}}, link_interval=3600
    )
    await eventually(lambda: core.chip(1).links)
    assert core.chip(0).links is None
    core.simulate(chips={})
    await eventually(lambda: core.chip(0).links)


def test_simulated_chips_of_different_nodes_have_different_addresses(tmp_path):
    addresses = []
    for name in (*(f"node-{n}" for n in range(40)), "kind-worker", "kind-worker2", "ip-10-0-1-7.internal"):
        backend = SimulatedBackend(
            HardwareOptions(simulate="910C:16", state_dir=tmp_path / "no", host_name=name)
        )
        addresses += [backend.describe(each).device_ip for each in backend.addresses()]
    assert len(set(addresses) - {None}) == 43 * 16
