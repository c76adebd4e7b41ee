"""Every wait of a start-up has a row and a figure."""

import json

import pytest

from dra.model.claims import PodRef
from dra.model.pods import Container
from npu_observe.cli.main import main
from tests.support import traced


@pytest.fixture
def trace(node, capsys):
    def trace(*arguments):
        assert main(["trace", "--url", node.url, *arguments]) == 0
        return capsys.readouterr().out

    return trace


def startup(text):
    rows = text.split("Start-up")[1].split("\n\n")[0].splitlines()[1:]
    return [" ".join((row.split("│")[0] + row.split("│")[2]).split()) for row in rows]


def test_a_slow_start_is_split_among_kubelet_the_init_container_and_the_main_one(node, trace):
    clock, claim = node.clock, traced.claim("slow")
    now = clock.seconds

    def at(seconds, main_started=None, **init):
        clock.advance(now + seconds - clock.seconds)
        containers = (
            Container(name="weights", init=True, **init),
            traced.container(claim, "main", main_started),
        )
        node.tracer.observe(
            traced.pod(claim, containers=containers, created_at=now - 45, scheduled_at=now - 42)
        )
        node.run(node.tracer.tick())

    at(0)
    node.tracer.observe(traced.prepare(clock, claim))
    before = ["npu.schedule ~3 s", "wait for kubelet ~42 s", "npu.prepare 6.0 ms"]
    at(3)
    assert startup(trace("slow")) == [
        "npu.allocation ~48 s so far",
        *before,
        "wait for container weights ~3 s so far",
    ]
    before.append("wait for container weights ~4 s")
    at(10, running=True, started_at=now + 4)
    assert startup(trace("slow"))[1:] == [*before, "npu.container.init weights ~6 s so far"]
    before.append("npu.container.init weights ~15 s")
    done = {"started_at": now + 4, "finished_at": now + 19}
    at(99, **done)
    assert startup(trace("slow")) == [
        "npu.allocation ~2.4 min so far",
        *before,
        "wait for container main ~80 s so far",
    ]
    assert "~2.4 min so far" in trace()
    at(140, now + 139, **done)
    assert startup(trace("slow")) == ["npu.allocation ~3.1 min", *before, "npu.container.start main ~2.0 min"]
    (found,) = json.loads(trace("slow", "--json"))
    total = found["startup_seconds"].pop("total")
    assert sum(filter(None, found["startup_seconds"].values())) == pytest.approx(total) == 184


def test_a_failed_prepare_waits_for_its_retry_only_while_the_pod_exists(node, trace):
    node.tracer.observe(traced.pod(node.claims["broken"]))
    node.clock.advance(85)
    assert startup(trace("broken"))[-1] == "wait for retry 90.0 s so far"
    node.tracer.observe(traced.node(node.clock))
    node.run(node.tracer.tick())
    assert "so far" not in trace("broken")


def test_a_pod_that_joins_a_shared_claim_is_found_also_after_it_has_left(node, trace):
    first = node.claims["train"]
    for pods in ((*first.pods, PodRef("late", "1")), first.pods):
        node.tracer.observe(traced.node(node.clock, [traced.claim(trace_id=first.trace_id, pods=pods)]))
        node.run(node.tracer.tick())
    node.tracer.observe(traced.unprepare(node.clock, first))
    assert "  pods   train, late\n" in trace("late")
