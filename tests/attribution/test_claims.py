import os

import pytest

from dra.model.claims import Api, ClaimRef, PodRef
from dra.model.devices import Mode
from dra.model.pods import ClaimUse
from dra.model.readings import Partitions, Process, Reading
from dra.vendors.ascend.vcannrt_stats import read_work
from npu_observe.attribution.claims import ContainerUse, attribute_usage
from tests.support import snapshots as s
from tests.support.snapshots import GIB

PAIR = [s.claim("a", s.soft(slot=0)), s.claim("b", s.soft(slot=99))]
BOTH_BUSY = (s.process("a", GIB), s.process("b", GIB))


def held(claims, processes, mode=Mode.SOFT, pods=None, stats_file=None, **reading):
    reading = Reading(**{"utilization_ratio": 0.6, "processes": processes} | reading)
    state = s.node([s.chip(0, mode, reading, stats_file=stats_file)], claims, pods)
    return attribute_usage(state, read_work(state))


def memory(usages):
    return [usage.memory_used_bytes for usage in usages]


def cores(usages):
    return [(usage.core_used_ratio, usage.core_source) for usage in usages]


def test_shares_of_one_chip_are_summed_and_chips_stay_apart():
    claim = s.claim("a", s.soft(0, 0.1, GIB), s.soft(0, 0.2, GIB), s.soft(1))
    found = [
        (h.device, h.core_quota_ratio, h.memory_quota_bytes) for h in attribute_usage(s.node([], [claim]))
    ]
    assert found == [("npu-0", 0.3, 2 * GIB), ("npu-1", 0.25, 8 * GIB)]


@pytest.mark.parametrize(
    ("share", "charge"),
    [
        (s.whole(), 1),
        (s.hard(), 0.25),
        (s.soft(cores=0.1, memory=16 * GIB), 0.5),
        (s.soft(cores=0.7, memory=GIB), 0.7),
        (s.whole(admin=True), 0),
    ],
)
def test_the_charging_rule(share, charge):
    assert attribute_usage(s.node([], [s.claim("a", share)]))[0].charge(s.device()) == charge


def test_memory_goes_to_the_container_that_names_the_claim():
    pod = s.pod("a", s.container("a", "main", ClaimUse("a")), s.container("a", "sidecar"))
    processes = (s.process("a", GIB), s.process("a", 2 * GIB), s.process("a", 5 * GIB, "sidecar"))
    (usage,) = held(PAIR[:1], processes, pods=[pod])
    assert usage.memory_used_bytes == 3 * GIB
    assert usage.containers == (ContainerUse("a", "main", 3 * GIB),)


def test_two_claims_of_one_pod_on_one_chip_are_told_apart_by_container():
    owner = (PodRef("p", "pod-p"),)
    claims = [s.claim("a", s.soft(), pods=owner), s.claim("b", s.soft(slot=1), pods=owner)]
    pod = s.pod("p", s.container("p", "one", ClaimUse("a")), s.container("p", "two", ClaimUse("b")))
    processes = (s.process("p", GIB, "one"), s.process("p", 2 * GIB, "two"))
    assert memory(held(claims, processes, pods=[pod])) == [GIB, 2 * GIB]
    assert memory(held(claims, (s.process("p", GIB, "unlisted"),), pods=[pod])) == [None, None]


def test_a_container_that_names_another_request_is_not_counted():
    pod = s.pod("a", s.container("a", "main", ClaimUse("a", "other")))
    assert memory(held(PAIR[:1], (s.process("a", GIB),), pods=[pod])) == [0]


def test_a_container_that_the_pod_status_lacks_counts_for_the_claim_only():
    (usage,) = held(PAIR[:1], (s.process("a", GIB, "restarted"),))
    assert (usage.memory_used_bytes, usage.containers) == (GIB, ())


def test_a_device_plugin_claim_finds_its_pod_and_container_by_name():
    ref = ClaimRef("team", "a/main", "u")
    claim = s.claim("a", s.whole(), ref=ref, api=Api.DEVICE_PLUGIN, pods=(PodRef("a", ""),))
    pods = [s.pod("a", s.container("a"))]
    assert memory(held([claim], (s.process("a", GIB),), Mode.FULL, pods)) == [GIB]
    assert memory(held([claim], (s.process("a", GIB),), Mode.FULL, [])) == [None]


def test_memory_is_unknown_without_a_process_list_or_cgroups():
    assert memory(held(PAIR, None)) == [None, None]
    assert memory(held(PAIR, (Process(7, GIB),))) == [None, None]
    assert memory(held(PAIR, (s.process("a", GIB),))) == [GIB, 0]


def test_a_busy_chip_that_lists_no_process_leaves_memory_unknown():
    claims = [s.claim("a", s.whole())]
    busy = held(claims, (), Mode.FULL)
    assert (memory(busy), busy[0].containers, cores(busy)) == ([None], (), [(0.6, "measured")])
    assert memory(held(claims, (), Mode.FULL, utilization_ratio=0)) == [0]


def test_use_stays_known_after_the_wall_clock_is_set_back():
    claim = s.claim("a", s.whole(), prepared_at=s.START + 8 * 3600)
    assert cores(held([claim], (s.process("a", GIB),), Mode.FULL)) == [(0.6, "measured")]


def test_a_sample_from_before_the_claim_says_nothing_of_it():
    usages = held([s.claim("a", s.whole(), prepared_at=s.START + 1)], (), Mode.FULL, utilization_ratio=0)
    assert (memory(usages), cores(usages)) == ([None], [(None, None)])


def test_a_whole_chip_is_measured_unless_another_pod_is_on_it():
    claims = [s.claim("a", s.whole()), s.claim("admin", s.whole(admin=True))]
    assert cores(held(claims, BOTH_BUSY[:1], Mode.FULL)) == [(0.6, "measured"), (None, None)]
    assert cores(held(claims, (s.process("admin", GIB),), Mode.FULL)) == [(None, None)] * 2


def test_the_one_busy_share_gets_the_chips_figure():
    assert cores(held(PAIR, BOTH_BUSY[:1])) == [(0.6, "sole_tenant"), (0, "measured")]
    assert cores(held(PAIR[:1], None)) == [(0.6, "sole_tenant")]


@pytest.mark.parametrize("processes", [BOTH_BUSY, None, (), (BOTH_BUSY[0], Process(7, GIB))])
def test_the_chips_figure_is_never_copied_to_several_tenants(processes):
    assert cores(held(PAIR, processes)) == [(None, None)] * 2


def test_a_vnpu_has_figures_only_where_the_chip_reports_them():
    claims = [s.claim("a", s.hard())]
    silent = held(claims, (), Mode.HARD, partitions=Partitions((s.vnpu(),)))
    assert (memory(silent), cores(silent)) == ([None], [(None, None)])
    vnpus = (s.vnpu(memory_used_bytes=GIB, utilization_ratio=0.8),)
    reported = held(claims, (), Mode.HARD, partitions=Partitions(vnpus))
    assert (memory(reported), cores(reported)) == ([GIB], [(0.2, "measured")])


def test_a_vnpu_made_by_the_runtime_is_matched_only_when_there_is_no_choice():
    claims = [
        s.claim(name, s.hard(template=t, vnpu_id=None))
        for name, t in zip("abc", (s.SMALL, s.SMALL, s.LARGE), strict=True)
    ]
    vnpus = tuple(s.vnpu(n, t, memory_used_bytes=n) for n, t in ((1, s.SMALL), (2, s.SMALL), (3, s.LARGE)))
    assert memory(held(claims, (), Mode.HARD, partitions=Partitions(vnpus))) == [None, None, 3]


@pytest.fixture
def stats(tmp_path, monkeypatch):
    monkeypatch.setattr("time.monotonic_ns", lambda: 10**12)
    return tmp_path / "stats"


@pytest.mark.parametrize(("version", "size"), [(2, 183208), (2, 209616), (3, 209616)])
def test_statistics_split_the_chips_figure_by_blocks_times_kernel_time(stats, version, size):
    stats.write_bytes(s.statistics(version, {0: (10, 100), 99: (5, 400)}).ljust(size, b"\0"))
    assert cores(held(PAIR, BOTH_BUSY, stats_file=stats)) == [(0.2, "estimated"), (0.4, "estimated")]


@pytest.mark.parametrize(
    "damage",
    [
        lambda path, good: path.write_bytes(good + b"\0"),
        lambda path, good: path.write_bytes(b"X" + good[1:]),
        lambda path, good: path.write_bytes(good[:4] + b"\4" + good[5:]),
        lambda path, good: path.write_bytes(b""),
        lambda path, good: path.write_bytes(s.statistics(2, {0: (1, 1), 99: (1, 1)})[:-8] + bytes(8)),
        lambda path, good: path.write_bytes(s.statistics(3, {0: (1, 1), 99: (1, 0)})),
        lambda path, good: path.write_bytes(s.statistics(3, {0: (1, 1), 99: (1, 1)}, age_ns=2 * 10**9)),
        lambda path, good: os.mkfifo(path),
        lambda path, good: (path.with_name("real").write_bytes(good), path.symlink_to("real")),
        lambda path, good: None,
    ],
    ids=["size", "magic", "version", "empty", "v2 magic", "untimed", "old", "fifo", "link", "missing"],
)
def test_doubtful_statistics_give_no_estimate(stats, damage):
    damage(stats, s.statistics(3, {0: (1, 1), 99: (1, 1)}))
    assert cores(held(PAIR, BOTH_BUSY, stats_file=stats)) == [(None, None)] * 2
