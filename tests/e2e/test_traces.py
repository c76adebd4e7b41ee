import json
import re

from tests.support import manifests
from tests.support.real_node import until

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def test_a_pods_whole_start_up_is_one_trace_though_the_daemon_is_killed_midway(cluster, receiver):
    driver = cluster.serve("--simulate", "910B4:2", modes={0: "soft"}, env=receiver.environment)
    # The init container holds the root open until the test lets it end.
    gate = {
        "name": "gate",
        "image": manifests.BUSYBOX,
        "command": ["sh", "-c", "until ls /open; do sleep 0.1; done; sleep 1"],
    }
    template, pod = manifests.pod("traced", manifests.share(), initContainers=[gate])
    pod["metadata"]["annotations"] = {"traceparent": TRACEPARENT}
    cluster.apply([template, pod])
    prepare = receiver.wait_for("npu.prepare", {"k8s.pod.name": "traced"}, timeout=60)
    assert prepare.trace_id == cluster.claims_of("traced")[0]["metadata"]["uid"].replace("-", "")

    driver.kill()
    driver.start()
    until(
        lambda: "running" in cluster.get("Pod", "traced")["status"]["initContainerStatuses"][0]["state"],
        "the gate",
    )
    assert not receiver.find("npu.allocation")
    cluster.exec("traced", "touch /open", container="gate")
    root = receiver.wait_for("npu.allocation", trace_id=prepare.trace_id)
    start = receiver.wait_for("npu.container.start", {"k8s.container.name": "main"})
    schedule = receiver.wait_for("npu.schedule")
    assert root.attributes["npu.allocation.outcome"] == "running"
    assert [f"00-{link['trace_id']}-{link['span_id']}-01" for link in root.links] == [TRACEPARENT]
    assert {span.parent_id for span in (schedule, prepare, start)} == {root.span_id}
    times = [time for span in (schedule, prepare, start) for time in (span.start_ns, span.end_ns)]
    assert times == sorted(times)
    assert (root.start_ns, root.end_ns) == (times[0], times[-1])
    assert "npu.container.start main" in cluster.cli("trace", "traced").stdout
    assert "default/traced" in cluster.cli("top").stdout

    cluster.delete("Pod", "traced")
    release = receiver.wait_for("npu.unprepare", {"k8s.pod.name": "traced"})
    assert root.span_id in [link["span_id"] for link in release.links]
    held = (release.start_ns - prepare.start_ns) / 1e9
    assert held - 1 < release.attributes["npu.claim.held_seconds"] <= held + 0.001
    driver.stop()
    assert len(receiver.find("npu.allocation")) == 1


def test_a_failed_prepare_names_its_cause_and_trace_in_the_pods_events_and_the_log(cluster, receiver):
    flags = ("--simulate", "910B4:2", "--log-format", "json")
    driver = cluster.serve(*flags, modes={0: "hard"}, env=receiver.environment)
    cluster.apply(manifests.pod("refused", manifests.vnpu(cores=5, cpus=3)))
    event = until(
        lambda: next((text for text in cluster.events("refused") if "(trace " in text), None), "an event"
    )
    trace_id = re.search(r"\(trace ([0-9a-f]{32})\)", event)[1]

    prepare = receiver.wait_for("npu.prepare", {"k8s.pod.name": "refused"}, trace_id=trace_id)
    assert "no hard vNPU template matches" in prepare.error
    assert prepare.error in event
    lines = [json.loads(line) for line in driver.log.splitlines()]
    assert {"message": "prepare failed", "trace_id": trace_id}.items() <= next(
        line for line in lines if line.get("span_id") == prepare.span_id
    ).items()
    assert prepare.error in cluster.cli("trace", trace_id).stdout

    cluster.delete("Pod", "refused")
    assert receiver.wait_for("npu.allocation", trace_id=trace_id).error == prepare.error
