import os

import pytest

from dra.model.options import NodeOptions
from npu_observe.settings import Settings
from npu_observe.tracing.observer import TraceObserver
from tests.support import otlp, traced


@pytest.fixture(autouse=True)
def no_otel_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def clock():
    return traced.Clock()


@pytest.fixture
def receiver():
    with otlp.Receiver() as receiver:
        yield receiver


@pytest.fixture
async def start(tmp_path, clock, receiver, monkeypatch):
    """Starts tracers on one state directory. Stopping one delivers all its spans."""
    monkeypatch.setattr("npu_observe.tracing.observer.DRAIN_SECONDS", 20)
    monkeypatch.setattr("npu_observe.tracing.observer.TICK_SECONDS", 3600)
    started = []

    async def start(endpoint=receiver.grpc_endpoint, state_dir=tmp_path / "state"):
        node = NodeOptions(node_name="node-1", state_dir=state_dir)
        tracer = TraceObserver(Settings(node=node, otlp_endpoint=endpoint), clock)
        await tracer.start()
        tracer.observe(traced.node(clock))
        started.append(tracer)
        return tracer

    yield start
    for tracer in started:
        await tracer.stop()
