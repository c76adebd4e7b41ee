"""history-1 is format 1 of history.jsonl and recent-traces.jsonl. Those files never change."""

import shutil
from pathlib import Path

import pytest

from dra.model.options import NodeOptions
from npu_observe.api import allocations
from npu_observe.history.observer import HistoryObserver
from npu_observe.settings import Settings
from npu_observe.tracing.observer import TraceObserver
from tests.support import traced
from tests.support.traced import T0


@pytest.fixture
def options(tmp_path):
    stored = shutil.copytree(Path(__file__).with_name("history-1"), tmp_path / "state")
    return NodeOptions(node_name="node-1", state_dir=stored)


async def test_the_history_opens(options):
    history = HistoryObserver(options, pytest.fail)
    await history.start()
    await history.stop()
    reset, evicted, failed, cordoned = history.entries()
    assert (cordoned.time, cordoned.device, cordoned.kind, cordoned.pods) == (T0, "npu-1", "cordon", None)
    assert (failed.reason, failed.message, failed.warning) == ("DeviceUnhealthy", "npu-0 is unhealthy", True)
    assert [(pod.namespace, pod.name, pod.owner) for pod in evicted.pods] == [
        ("team-a", "train", "Job/nightly")
    ]
    assert (reset.kind, reset.pods) == ("reset", ())


async def test_the_recent_traces_open(options):
    tracer = TraceObserver(Settings(node=options), traced.Clock())
    await tracer.start()
    await tracer.stop()
    starting, released = tracer.recent()
    summary = allocations.summary(released, tracer)
    assert (starting.state, summary["state"], summary["pods"]) == ("starting", "released", ["train"])
    assert (summary["attempts"], summary["startup_seconds"]["total"]) == (2, 12)
    titles = [each["title"] for each in allocations.waterfalls(released)]
    assert titles == ["Start-up", "Prepare, failed", "Prepare", "Release"]
