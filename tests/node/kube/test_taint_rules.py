from types import SimpleNamespace

from dra.kube.client import ApiError
from dra.kube.objects import devicetaintrule
from dra.node.kube import taint_rules
from npu_observe.demo.fake_apiserver import refusal
from tests.support.node_harness import eventually


def rule(name, selector, effect="NoSchedule"):
    spec = {"taint": {"key": "sre/repair", "effect": effect}, "deviceSelector": selector}
    return {"metadata": {"name": name}, "spec": spec}


async def test_only_a_rule_that_selects_a_chip_and_blocks_shows_on_it(site):
    core = await site(count=3)
    core.intercept = lambda request: (
        refusal(404, "not found") if "taintrules" in request.path and "v1alpha3" not in request.path else None
    )
    for each in (
        rule("no-effect", {}, "None"),
        rule("other-node", {"pool": "node-2"}),
        rule("other-driver", {"driver": "gpu.example.com"}),
        rule("by-class", {"device": "npu-2", "deviceClassName": "any"}),
        rule("repair", {"driver": "npu.huawei.com", "pool": "node-1", "device": "npu-1"}),
    ):
        core.api.put("devicetaintrules", each)
    await core.start()

    await eventually(lambda: [core.chip(n).schedulable for n in range(3)] == [True, False, None])
    assert core.chip(1).withheld_reason == "DeviceTaintRule repair taints it with sre/repair:NoSchedule"
    assert core.taint(1) is None
    core.api.delete("devicetaintrules", "repair")
    await eventually(lambda: core.chip(1).schedulable)
    core.api.put("devicetaintrules", rule("everything", {}, "NoExecute"))
    await eventually(lambda: [core.chip(n).schedulable for n in range(3)] == [False] * 3)


def test_a_rule_with_no_selector_blocks_every_chip_under_the_alpha_api():
    found = {"metadata": {"name": "bare"}, "spec": {"taint": {"key": "k", "effect": "NoSchedule"}}}
    rules = {path.split("/")[3]: devicetaintrule.parse(path, found) for path in devicetaintrule.PATHS}
    blocking = [version for version, each in rules.items() if each.may_block("driver", "node-1", "npu-0")]
    assert blocking == ["v1alpha3"]


async def test_known_rules_outlast_one_refusal_but_not_two(monkeypatch):
    monkeypatch.setattr(taint_rules, "RIGHTS_SECONDS", 0.05)
    clock = SimpleNamespace(monotonic=lambda: watch.now)
    watch = SimpleNamespace(cache={"uid": "a rule"}, now=0, refusals=[1000, 2000, 2000.05, 9000])

    async def run_while_served():
        watch.now = watch.refusals.pop(0)
        return ApiError("forbidden", 403)

    watch.run_while_served = run_while_served
    assert ((await taint_rules._follow(watch, clock)).status, watch.refusals) == (403, [9000])
