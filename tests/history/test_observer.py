import asyncio
import errno
import os
import random
import threading

import pytest

from dra.model.options import DriverMode, NodeOptions
from dra.model.pods import Owner
from dra.model.reports import Event
from npu_observe import journal
from npu_observe.history import observer
from npu_observe.history.observer import FILE_NAME, HistoryObserver
from tests.support import traced
from tests.support.snapshots import NO_API_SERVER


class Site:
    """Starts observers on one state directory, with a node whose state the test sets."""

    def __init__(self, directory):
        self.clock, self.file, self.started = traced.Clock(), directory / FILE_NAME, []
        self.state = traced.node(self.clock)

    async def start(self, **options):
        made = NodeOptions(node_name="node-1", state_dir=self.file.parent, **options)
        self.started.append(HistoryObserver(made, lambda: self.state, self.clock))
        await self.started[-1].start()
        return self.started[-1]

    async def restart(self):
        await self.started[-1].stop()
        return await self.start()


@pytest.fixture
async def site(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "STOP_SECONDS", 30)
    site = Site(tmp_path)
    yield site
    for each in site.started:
        await each.stop()


def fault(message="failed", device="npu-0"):
    return Event("DeviceUnhealthy", message, device=device)


def messages(history):
    return [entry.message for entry in history.entries()][::-1]


def pods(history):
    found = [entry.pods for entry in history.entries()][::-1]
    return [each and [(pod.name, pod.owner) for pod in each] for each in found]


async def eventually(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


async def test_an_entry_names_the_chips_pods_and_an_eviction_only_its_own(site):
    train, chat = traced.claim("train"), traced.claim("chat")
    owned = traced.pod(train, owner=Owner("batch/v1", "Job", "nightly", "1"))
    site.state = traced.node(site.clock, [train, chat], [owned])
    history = await site.start()
    history.observe(fault())
    history.observe(Event("PodEvicted", "evicted", device="npu-0", pods=(owned,)))
    history.observe(fault(device="rbln1"))
    history.observe(Event("ModeChanged", "not part of the history", device="npu-0"))

    expected = [[("chat", ""), ("train", "Job/nightly")], [("train", "Job/nightly")], ()]
    assert pods(history) == expected
    assert list((await site.restart()).entries()) == list(history.entries())


@pytest.mark.parametrize(("later", "expected"), [(59, [("train", "")]), (61, None)])
async def test_pods_are_unknown_until_the_claims_have_been_read(site, later, expected):
    site.state = traced.node(site.clock, unknown_holders=NO_API_SERVER)
    history = await site.start()
    history.observe(fault())
    history.observe(site.state)
    assert pods(history) == [None]
    await eventually(site.file.exists)

    site.clock.advance(later)
    history.observe(traced.node(site.clock, [traced.claim("train")]))
    assert pods(await site.restart()) == [expected]


async def test_a_flapping_chip_erases_only_its_own_history_and_the_file_stays_small(site, monkeypatch):
    monkeypatch.setattr(observer, "MAX_BYTES", 3000)
    monkeypatch.setattr(journal, "SLACK_BYTES", 1000)
    history = await site.start()
    history.observe(fault("rare", "rbln1"))
    for round_ in range(30):
        for number in range(10):
            history.observe(fault(f"flap {10 * round_ + number}"))
        before, history = messages(history), await site.restart()
        assert messages(history) == before
        assert site.file.stat().st_size < 12_000

    rare, *flaps = messages(history)
    assert (rare, flaps) == ("rare", [f"flap {number}" for number in range(300 - len(flaps), 300)])
    assert 10 < len(flaps) < 25


async def test_a_torn_file_keeps_its_whole_lines_and_takes_new_ones(site):
    history = await site.start()
    for name in "abc":
        history.observe(fault(name))
    await history.stop()
    whole = site.file.read_bytes()
    for cut in random.Random(1).sample(range(len(whole) - 1), 25):
        site.file.write_bytes(whole[:cut] + b"\0" * (cut % 3))
        (await site.start()).observe(fault("new"))
        assert messages(await site.restart()) == [*"abc"[: whole[:cut].count(b"\n")], "new"], cut


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (b'"version":1', b'"version":2'),
        (b'"time":1800000000.0', b'"time":NaN'),
        (b'"time":1800000000.0', b'"time":"noon"'),
        (b'"pods":[]', b'"pods":[5]'),
        (b'"pods":[]', b'"pods":' + b"[" * 100_000),
        (b'"device":"npu-0"', b'"device":[]'),
        (b'"kind"', b'"\xff"'),
    ],
    ids=lambda text: text[:16].decode("latin-1"),
)
async def test_a_damaged_entry_costs_only_itself(site, good, bad):
    history = await site.start()
    history.observe(fault("damaged"))
    history.observe(fault("whole"))
    await history.stop()
    site.file.write_bytes(site.file.read_bytes().replace(good, bad, 1))
    assert messages(await site.start()) == ["whole"]


async def test_what_a_full_disk_refuses_is_shown_now_and_saved_later(site, monkeypatch, caplog):
    monkeypatch.setattr(journal, "RETRY_SECONDS", 0.01)
    (await site.start()).observe(fault("before"))
    history, size = await site.restart(), site.file.stat().st_size
    real_write = os.write

    def write(descriptor, data):
        if os.readlink(f"/proc/self/fd/{descriptor}") != str(site.file):
            return real_write(descriptor, data)
        if room := size + 20 - site.file.stat().st_size:
            return real_write(descriptor, data[:room])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as full:
        full.setattr(os, "write", write)
        history.observe(fault("while full"))
        await eventually(lambda: not history.saved)
        history.observe(fault("still full"))
        assert messages(history) == ["before", "while full", "still full"]
    await eventually(lambda: history.saved)

    assert len(site.file.read_bytes().splitlines()) == 3
    assert caplog.text.count("No space left on device") == 1
    assert messages(await site.restart()) == ["before", "while full", "still full"]


async def test_a_disk_that_hangs_does_not_hold_up_the_loop(site, monkeypatch):
    entered, released = threading.Event(), threading.Event()
    monkeypatch.setattr(os, "fsync", lambda _: (entered.set(), released.wait(30)))
    history = await site.start()
    history.observe(fault("first"))
    await eventually(entered.is_set)
    history.observe(fault("second"))
    await asyncio.sleep(0.01)
    assert (messages(history), b"second" in site.file.read_bytes()) == (["first", "second"], False)
    released.set()
    assert messages(await site.restart()) == ["first", "second"]


async def test_an_observer_beside_a_driver_leaves_the_file_to_it(site):
    driver = await site.start()
    watcher = await site.start(driver=DriverMode.OBSERVE_ONLY)
    driver.observe(fault("the driver's"))
    watcher.observe(fault("the observer's"))
    await driver.stop()
    assert messages(await site.restart()) == ["the driver's"]


async def test_a_silent_chip_is_a_fault_and_a_missing_prerequisite_is_not(site):
    history = await site.start()
    history.observe(Event("DeviceNotOffered", "silent", device="npu-0"))
    history.observe(Event("DeviceNotOffered", "a library is missing"))
    assert [(each.kind, each.message) for each in history.entries()] == [("fault", "silent")]
