import json

import pytest

from dra.hardware.vendor import Host
from dra.kube.objects.pod import parse_pod
from dra.model.holders import Holder
from dra.node.drivers.device_plugin_ids import ForeignIds
from dra.vendors.ascend.vendor import Ascend
from npu_observe.attribution.claims import quotas
from tests.support import snapshots as s
from tests.support.snapshots import GIB

RESOURCE = "huawei.com/Ascend910B4-1"
DIES = ["-".join([f"{number:08X}"] * 5) for number in range(10, 14)]
SOFT = {"huawei.com/vnpu-mode": "hami-core"}


def pod(annotations, containers=None, init=None):
    def specs(counts):
        return [{"name": name, "resources": {"limits": {RESOURCE: str(n)}}} for name, n in counts.items()]

    metadata = {"namespace": "a", "name": "p", "uid": "u", "annotations": annotations}
    spec = {"containers": specs(containers or {"main": 1}), "initContainers": specs(init or {})}
    return parse_pod({"metadata": metadata, "spec": spec})


def record(*entries):
    return {RESOURCE: json.dumps(entries)}


@pytest.fixture
def resolve(tmp_path):
    devices = {f"npu-{number}": s.device(number, uuid=die) for number, die in enumerate(DIES)}
    foreign = ForeignIds(Ascend(Host(tmp_path)), devices, lambda _: ())

    def resolve(pod, *ids):
        held, unknown = foreign.resolve(Holder("a", "p", "main", RESOURCE, frozenset(ids)), pod)
        return held.shares, unknown

    return resolve


@pytest.mark.parametrize(
    ("entry", "more", "expected", "charge"),
    [
        ({"memory": 32768}, {}, ("full", 1, 32 * GIB), 1),
        ({"temp": "vir10_3c_16g"}, {}, ("hard", 0.5, 16 * GIB), 0.5),
        ({"temp": "vir99", "memory": 1024}, {}, ("hard", None, GIB), None),
        ({"memory": 4096, "core": 40}, SOFT, ("soft", 0.4, 4 * GIB), 0.4),
        ({"memory": 8192}, SOFT, ("soft", None, 8 * GIB), 0.25),
        ({"memory": 10**6, "core": 900}, SOFT, ("soft", 1, 32 * GIB), 1),
        ({"memory": -1, "core": "40"}, SOFT, ("soft", None, None), None),
    ],
)
def test_hamis_annotation_gives_the_chip_and_the_size(resolve, entry, more, expected, charge):
    (share,), unknown = resolve(pod(record({"UUID": DIES[2], **entry}) | more), f"{DIES[0]}-3")
    assert (share.device, unknown) == ("npu-2", None)
    assert (share.mode, share.core_ratio, share.memory_bytes) == expected
    assert quotas(s.claim("c", share))[0].charge(s.device(2)) == charge


@pytest.mark.parametrize("listed", [DIES, DIES[1:]], ids=["with the init container", "without it"])
def test_each_container_gets_its_part_of_hamis_list(resolve, listed):
    annotations = record(*({"UUID": die} for die in listed))
    three = pod(annotations, {"first": 1, "idle": 0, "main": 2}, init={"setup": 1})
    shares, _ = resolve(three, f"{DIES[0]}-0", f"{DIES[0]}-1")
    assert [share.device for share in shares] == ["npu-2", "npu-3"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        '[{"UUID":',
        '[{"UUID":"another"}]',
        '[{"UUID":[]}]',
        '[{"UUID":""},7]',
        '[{"UUID":' + "[" * 3000,
        json.dumps([{"UUID": DIES[0]}] * 2),
    ],
    ids=range(7),
)
def test_without_a_usable_annotation_hamis_ids_could_mean_any_chip(resolve, text):
    shares, unknown = resolve(pod({RESOURCE: text}), f"{DIES[0]}-0")
    assert (shares, unknown.cause, unknown.devices) == ((), "device-ids", ())


def test_an_annotation_in_hamis_form_does_not_move_another_plugins_chip(resolve):
    (share,), _ = resolve(pod(record({"UUID": DIES[2], "temp": "vir05_1c_8g"})), "Ascend910-1")
    assert (share.device, share.mode) == ("npu-1", "full")


def test_volcanos_annotation_for_several_containers_confirms_kubelet_or_leaves_its_chips_unknown(resolve):
    two = pod({"huawei.com/AscendReal": "Ascend910-1,Ascend910-2"}, {"main": 1, "other": 1})
    (share,), unknown = resolve(two, "Ascend910-2")
    assert (share.device, unknown) == ("npu-2", None)
    shares, unknown = resolve(two, "Ascend910-0")
    assert (shares, unknown.devices) == ((), ("npu-1", "npu-2"))


def test_few_annotations_are_kept_and_only_for_pods_that_ask_for_devices():
    annotations = {f"huawei.com/{number}": "x" * 500 for number in range(400)}
    kept = pod(annotations | {"huawei.com/AscendReal": "Ascend910-1", "other.io/a": "b"})
    assert sum(len(name) + len(value) for name, value in kept.annotations) <= 4096
    assert (kept.annotation("huawei.com/AscendReal"), kept.annotation("other.io/a")) == ("Ascend910-1", "")
    assert pod(annotations, {"main": 0}).annotations == ()
