from dra.model.pods import Owner, Pod
from dra.model.reports import Event
from tests.support import snapshots
from tests.support.scrapes import Rig

EVICTED, RESET = "npu_pod_evicted_timestamp_seconds", "npu_device_last_reset_timestamp_seconds"


async def test_a_pods_latest_eviction_is_exported_for_an_hour(tmp_path):
    rig = await Rig(snapshots.busy_node(), tmp_path).start()
    for uid in "ab":
        await rig.sample(60)
        pod = Pod(namespace="lab", name="db-0", uid=uid, owner=Owner("apps/v1", "StatefulSet", "db", "1"))
        rig.history.observe(Event("PodEvicted", "evicted", device="npu-0", pods=(pod,)))
    evicted_at = rig.now
    await rig.sample(3599)
    assert rig.page().value(EVICTED, namespace="lab", pod="db-0", owner="StatefulSet/db") == evicted_at
    await rig.sample(2)
    assert rig.page().series(EVICTED) == []


async def test_only_a_chips_last_reset_is_exported(tmp_path):
    rig = await Rig(snapshots.busy_node(), tmp_path).start()
    for outcome, event in (
        ("error", Event("DeviceReset", "failed", device="npu-0")),
        ("success", Event("DeviceReset", "done", warning=False, device="npu-0")),
        ("exhausted", Event("ResetsExhausted", "given up", device="npu-0")),
    ):
        rig.history.observe(event)
        at = rig.now
        await rig.sample()
        assert rig.page().by(RESET, "outcome", device="npu-0") == {outcome: at}
