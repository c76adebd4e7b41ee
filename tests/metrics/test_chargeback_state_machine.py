"""Seeded histories of clock steps, crashes, reboots and a full disk, against the true time held."""

import dataclasses
import errno
import random
from collections import Counter

import pytest

from dra.model.devices import Mode
from dra.model.readings import Reading
from dra.model.reports import OperationKind
from dra.util.files import write_atomically
from npu_observe.metrics.exporter import Form
from tests.support import snapshots as s
from tests.support.scrapes import Rig

CHIPS = 4
ALLOCATED = "npu_allocated_device_seconds_total"


class Node:
    """Plays kubelet, the API server and Prometheus around a real exporter."""

    def __init__(self, seed, state_dir):
        self.chance = random.Random(seed)
        chips = [s.chip(n, Mode.FULL, Reading(utilization_ratio=0.5, processes=())) for n in range(CHIPS)]
        self.rig = Rig(s.node(chips), state_dir)
        self.is_up, self.disk_is_full = True, False
        self.running, self.unreleased = {}, []  # claims; the first by chip
        self.pods = {"pod-daemon": s.pod("daemon")}
        self.count = 0
        # A pod's end is a wall-clock time, so a step that was never saved can make it unclear.
        self.allows_unclear_ends = False
        self.unsaved_steps, self.unsaved_ends = 0, []
        self.held = Counter()  # seconds by namespace
        self.unsaved = Counter()  # seconds by claim since the last good write
        self.untold = Counter()  # seconds by namespace of which no trace is left
        self.shown, self.billed = {}, Counter()

    def write(self, path, data, **options):
        if self.disk_is_full:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_atomically(path, data)
        self.saved_in = self.rig.clock.boot_id()

    def publish(self):
        self.rig.change(claims=(*self.running.values(), *self.unreleased), pods=dict(self.pods))

    async def wait(self, seconds=None):
        seconds = self.chance.choice((5, 5, 60, 900)) if seconds is None else seconds
        self.rig.clock.skip(seconds)
        for claim in self.running.values():
            self.held[claim.ref.namespace] += seconds
            self.unsaved[claim] += seconds
        if self.is_up:
            self.publish()
            await self.rig.sample(0)
            if not self.disk_is_full:
                self.unsaved.clear()
                self.unsaved_steps, self.unsaved_ends = 0, []
            self.scrape()

    def scrape(self):
        lines = self.rig.exporter.scrape(Form()).decode().splitlines()
        page = {
            line.rpartition(" ")[0]: float(line.rpartition(" ")[2])
            for line in lines
            if "_device_seconds_total{" in line
        }
        for series, value in page.items():
            assert value >= self.shown.get(series, 0), series
            if series.startswith(ALLOCATED):
                self.billed[series.split('"')[3]] += value - self.shown.get(series, 0)
        # An idle counter ends, and then starts again from 0.
        assert all(page[series] == 0 for series in page.keys() - self.shown.keys())
        self.shown = page

    async def start_pod(self):
        index = self.chance.randrange(CHIPS)
        if self.is_up and not self.disk_is_full and index not in self.running:  # or its prepare fails
            self.count += 1
            name, namespace = f"c{self.count}", self.chance.choice(("lab", "team"))
            claim = s.claim(name, s.whole(index), namespace=namespace, prepared_at=self.rig.now)
            self.running[index], self.pods[f"pod-{name}"] = claim, s.pod(name, namespace=namespace)
            self.rig.exporter.observe(s.operation(OperationKind.PREPARE, claim))
            await self.wait(5)

    async def end_pod(self, *, delete=False):
        if self.unsaved_steps > self.allows_unclear_ends:
            return
        if claim := self.running.pop(self.chance.randrange(CHIPS), None):
            self.unsaved_ends.append(claim)
            pod = self.pods.pop(claim.pods[0].uid)
            if delete:
                self.untold[claim.ref.namespace] += self.unsaved.pop(claim, 0)
            else:
                main = dataclasses.replace(pod.containers[0], running=False, finished_at=int(self.rig.now))
                self.pods[pod.uid] = dataclasses.replace(pod, containers=(main,))
            self.unreleased.append(claim)
            if self.is_up:
                await self.release()

    async def delete_pod(self):
        await self.end_pod(delete=True)

    async def release(self):
        while self.unreleased:
            self.rig.exporter.observe(s.operation(OperationKind.UNPREPARE, self.unreleased.pop()))
        await self.wait(5)

    async def step_clock(self):
        if self.unsaved_ends and self.unsaved_steps >= self.allows_unclear_ends:
            return
        self.unsaved_steps += 1
        self.rig.clock.step(self.chance.choice((-1, 1)) * self.chance.choice((3, 600, 8 * 3600)))

    async def crash(self):
        self.is_up = False

    async def restart(self):
        rebooted = self.saved_in != self.rig.clock.boot_id()
        for claim in list(self.unsaved) if rebooted else self.unsaved_ends if self.unsaved_steps else ():
            self.untold[claim.ref.namespace] += self.unsaved.pop(claim, 0)
        self.publish()
        await self.rig.start()
        self.is_up = True
        await self.release()

    async def toggle_disk(self):
        self.disk_is_full = not self.disk_is_full and self.chance.random() < 0.5

    async def reboot(self):
        self.rig.clock.skip(self.chance.choice((120, 3 * 86400)))
        self.rig.clock.reboot()
        self.rig.clock.skip(30)
        await self.restart()

    async def play(self, actions):
        await self.rig.start()
        for action in self.chance.choices(list(actions), list(actions.values()), k=150):
            await getattr(self, action)()
        self.disk_is_full = False
        await self.restart()
        for seconds in (60, 60, 5, 0):
            await self.wait(seconds)


TRACEABLE = {
    "wait": 8,
    "start_pod": 4,
    "end_pod": 3,
    "step_clock": 2,
    "crash": 1,
    "restart": 2,
    "toggle_disk": 2,
}


@pytest.fixture(params=range(8))
def node(request, tmp_path, monkeypatch):
    node = Node(request.param, tmp_path)
    monkeypatch.setattr("npu_observe.metrics.chargeback.collector.write_atomically", node.write)
    return node


async def test_no_counter_falls_and_charges_are_the_time_held(node):
    await node.play(TRACEABLE)
    assert node.held.total() > 100
    assert not +node.untold
    assert dict(+node.billed) == pytest.approx(dict(+node.held), rel=0.01)


async def test_reboots_and_deleted_pods_lose_only_the_time_that_nothing_tells_of(node):
    node.allows_unclear_ends = True
    await node.play(TRACEABLE | {"reboot": 0.5, "delete_pod": 1})
    assert node.held.total() > 100
    for namespace, held in node.held.items():
        assert 0.99 * (held - node.untold[namespace]) <= node.billed[namespace] <= 1.01 * held
