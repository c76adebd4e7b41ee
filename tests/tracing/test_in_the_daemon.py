import json
import re

from tests.support.daemon import Daemon
from tests.support.real_node import until


def test_an_error_a_log_line_the_store_and_the_backend_name_one_trace(receiver):
    flags = ("--otlp-endpoint", receiver.http_endpoint, "--log-format", "json")
    with Daemon(*flags, env={"OTEL_BSP_SCHEDULE_DELAY": "20"}) as node:
        gone = node.site.tenant("gone", 0)
        node.site.end(gone)
        trace_id = re.search(r"\(trace (\w{32})\)", node.prepare(gone).error)[1]
        failed = receiver.wait_for("npu.prepare", trace_id=trace_id)
        stored = json.loads(node.get(f"/api/v1/allocations/{trace_id}")[1])
        assert (stored["state"], stored["error"], stored["exported"]) == ("failed", failed.error, True)
        logged = [line for line in map(json.loads, node.log.splitlines()) if line.get("trace_id") == trace_id]
        assert [line["span_id"] for line in logged] == [failed.span_id]


def test_a_prepare_repeated_after_a_restart_exports_no_second_root(receiver):
    with Daemon("--otlp-endpoint", receiver.grpc_endpoint, env={"OTEL_BSP_SCHEDULE_DELAY": "20"}) as node:
        claim = node.site.tenant("train", 0)
        assert not node.prepare(claim).error
        node.site.run(claim)
        root = receiver.wait_for("npu.allocation")
        node.kill()
        node.start()
        assert not node.prepare(claim).error
        assert not node.unprepare(claim)
        assert receiver.wait_for("npu.unprepare").links[0]["span_id"] == root.span_id

    assert receiver.find("npu.allocation") == [root]
    assert [span.parent_id for span in receiver.find("npu.prepare")] == [root.span_id] * 2
    assert len(receiver.find("npu.container.start")) == 1
    assert root.attributes["npu.device.bus_ids"]


def test_another_drivers_claim_is_traced_once_across_restarts(receiver):
    flags = ("--driver", "none", "--otlp-endpoint", receiver.grpc_endpoint)
    with Daemon(*flags, env={"OTEL_BSP_SCHEDULE_DELAY": "20"}) as node:
        claim = node.site.tenant("theirs", 0)
        node.site.run(claim)
        root = receiver.wait_for("npu.allocation", {"k8s.pod.name": "theirs", "npu.claim.foreign": True})
        node.stop()
        node.start()
        until(lambda: root.trace_id in node.get("/api/v1/node")[1], "the claim to be seen again")
        node.site.end(claim)
        assert receiver.wait_for("npu.unprepare").links[0]["span_id"] == root.span_id

    assert receiver.find("npu.allocation") == [root]
    assert root.attributes["npu.allocation.outcome"] == "running"


def test_an_observer_in_a_drivers_state_directory_leaves_its_open_roots_alone(receiver):
    flags = ("--otlp-endpoint", receiver.grpc_endpoint)
    with Daemon(*flags) as driver:
        assert not driver.prepare(driver.site.tenant("ours", 0)).error
        journal = driver.site.state_dir / "trace-roots.jsonl"
        before = until(lambda: journal.exists() and journal.read_bytes(), "the open root to be noted")
        with Daemon(*flags, "--driver", "none", "--state-dir", driver.site.state_dir) as observer:
            observer.site.run(observer.site.tenant("theirs", 1))
            receiver.wait_for("npu.allocation", {"k8s.pod.name": "theirs"})
            known = json.loads(observer.get("/api/v1/allocations")[1])["allocations"]
        assert [each["claim"] for each in known] == ["theirs"]
        assert journal.read_bytes() == before
