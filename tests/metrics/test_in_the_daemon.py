import json
import time

from tests.support.daemon import Daemon
from tests.support.node_env import soft
from tests.support.real_node import until


def test_busy_shares_of_a_chip_get_the_same_estimates_in_metrics_and_on_the_page():
    with Daemon("--interval", "2", modes={0: "soft"}, count=1) as node:
        processes = []
        for name, load in (("light", 0.2), ("heavy", 0.6)):
            claim = node.site.tenant(name, 0, **soft(40))
            slot = node.site.quota(node.prepare(claim))["virtual-npu-id"]
            node.site.run(claim)
            processes.append(node.site.process(claim, 1024, load=load, slot=slot))
        node.site.simulate(chips={"0": {"processes": processes}})
        until(lambda: node.page().series("npu_claim_core_source_info", source="estimated"), "an estimate")
        assert node.page().by("npu_claim_core_used_ratio", "claim") == {"light": 0.2, "heavy": 0.6}
        time.sleep(1.2)  # the page reads the statistics between samples, and they count for a second
        (chip,) = json.loads(node.get("/api/v1/node")[1])["chips"]
    shown = {held["claim"]: (held["core_used_ratio"], held["core_source"]) for held in chip["tenants"]}
    assert shown == {"light": (0.2, "estimated"), "heavy": (0.6, "estimated")}
