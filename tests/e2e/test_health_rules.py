"""Each health rule keeps its chip from a real scheduler, also after a restart."""

import json

from tests.support import simulation
from tests.support.manifests import pod, whole
from tests.support.real_node import until

FAILED = {"health": "critical", "faultCodes": ["80E01801"]}
INCIDENT = {
    "1": {"health": "warning", "faultCodes": ["8C0E4E00"]},
    "2": {"doubleBitErrors": 40},
    "3": {"roce": "down"},
    "5": {"roce": "down", "deviceIP": "none"},  # it never had a cable
}
CAUSES = {"npu-1": "fault-code", "npu-2": "double-bit-errors", "npu-3": "link-down", "npu-4": "flapping"}
WORDS = ("8C0E4E00 (log service on the chip: no heartbeat)", "40 new double-bit", "link is down", "flapping")


def test_only_sound_chips_reach_a_pod(cluster):
    scenario = cluster.scratch("scenario.yaml")

    def simulate(chips, **more):
        return simulation.write_scenario(scenario, count=6, chips={"5": INCIDENT["5"]} | chips, **more)

    def tainted():
        return {name for name, device in cluster.published().items() if device.get("taints")}

    def causes():
        return {s.labels["device"]: s.labels["cause"] for s in driver.samples("npu_device_unhealthy_info")}

    driver = cluster.serve("--simulate", simulate({}))
    rules = {"roceLink": {"downSeconds": 1, "upSeconds": 0}, "flapping": {"faults": 2}}
    driver.config_file.write_text(json.dumps({"health": rules}))
    until(lambda: driver.value("npu_roce_up", device="npu-5") == 0, "the links to be read")
    simulate(INCIDENT | {"4": FAILED})
    until(lambda: tainted() == CAUSES.keys(), "four taints")
    simulate(INCIDENT)
    until(lambda: "npu-4" not in tainted(), "npu-4 to recover")

    driver.stop()
    driver.start()
    simulate(INCIDENT, phases=[{"after": "100ms", "chips": {"4": FAILED}}, {"after": "101ms"}])
    until(lambda: causes() == CAUSES, "a second, brief fault to keep npu-4 out")
    until(
        lambda: {"DeviceFaultPassed", "DeviceFlapping"} <= {e["reason"] for e in cluster.list("Event")},
        "Events",
    )
    driver.kill()
    driver.start()
    assert (causes(), tainted()) == (CAUSES, CAUSES.keys())
    assert driver.value("npu_device_failures_total", device="npu-4") == 2

    cluster.apply([pod(name, whole()) for name in ("a", "b")])
    for name in ("a", "b"):
        cluster.wait_running(name)
    assert sorted(cluster.devices_of("a") + cluster.devices_of("b")) == ["npu-0", "npu-5"]
    top = cluster.cli("top", "--once").stdout
    doctor = cluster.cli("doctor", "--simulate", scenario, "--config", driver.config_file, check=False).stdout
    assert [words for words in WORDS if words not in top or words not in doctor] == [], top + doctor

    off = {rule: {"enabled": False} for rule in ("doubleBitErrors", "roceLink", "flapping")}
    driver.config_file.write_text(json.dumps({"health": off | {"faultLevels": {"8C0E4E00": "ignore"}}}))
    until(lambda: not tainted(), "every chip to return")
