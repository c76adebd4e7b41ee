import pytest

from dra.model.devices import Mode
from dra.model.readings import Partitions, Reading
from tests.support import snapshots as s
from tests.support.scrapes import Rig
from tests.support.snapshots import GIB, LARGE, SMALL


@pytest.fixture
def page_of(tmp_path):
    async def page(chips, claims=(), **changes):
        return (await Rig(s.node(chips, claims, **changes), tmp_path).start()).page()

    return page


def cut(*vnpus, index=0, **changes):
    return s.chip(index, Mode.HARD, Reading(partitions=Partitions(vnpus)), **changes)


async def test_a_soft_chip_shows_what_is_held_and_the_largest_share_left(page_of):
    claims = [s.claim("a", s.soft(cores=0.1), s.soft(cores=0.2)), s.claim("admin", s.soft(admin=True))]
    page = await page_of([s.chip()], claims)
    assert page.by("npu_device_allocated_ratio", "resource") == {"core": 0.3, "memory": 0.5, "shares": 0.125}
    assert page.value("npu_device_charged_ratio") == 0.5
    assert page.value("npu_device_free_share_core_ratio") == 0.7
    assert page.value("npu_device_free_share_memory_bytes") == 16 * GIB


@pytest.mark.parametrize(
    ("chip", "share"),
    [
        (s.chip(share_count=1), s.soft()),
        (s.chip(schedulable=False), s.soft()),
        (s.chip(), s.soft(memory=32 * GIB)),
        (s.chip(), s.soft(cores=1.0)),
    ],
)
async def test_no_share_fits_once_anything_runs_out(page_of, chip, share):
    page = await page_of([chip], [s.claim("a", share)])
    assert (
        page.value("npu_device_free_share_core_ratio")
        == page.value("npu_device_free_share_memory_bytes")
        == 0
    )


@pytest.mark.parametrize(
    ("chip", "shares", "fitting"),
    [
        (cut(), [], (4, 2)),
        (cut(s.vnpu()), [s.hard()], (3, 1)),
        (cut(), [s.hard()], (3, 1)),  # prepared since the last sample
        (cut(s.vnpu()), [s.hard(vnpu_id=None)], (3, 1)),
        (cut(s.vnpu(), s.vnpu(101, LARGE)), [s.hard()], (1, 0)),
        (cut(schedulable=False), [], (0, 0)),
    ],
)
async def test_templates_that_fit_allow_for_claims_and_foreign_vnpus(page_of, chip, shares, fitting):
    page = await page_of([chip], [s.claim("a", share) for share in shares])
    assert page.by("npu_device_free_vnpus", "template") == {SMALL.name: fitting[0], LARGE.name: fitting[1]}


@pytest.mark.parametrize(
    ("claims", "owners", "unexplained"),
    [
        ([s.claim("a", s.hard())], ["ours", "foreign"], 1),
        ([s.claim("a", s.hard()), s.claim("b", s.hard(vnpu_id=101), foreign=True)], ["ours", "foreign"], 0),
        ([s.claim(name, s.hard(vnpu_id=None)) for name in "ab"], ["ours", "ours"], 0),
        ([s.claim("a", s.hard(vnpu_id=None))], ["unknown", "unknown"], 1),
    ],
)
async def test_each_vnpu_says_whose_it_is(page_of, claims, owners, unexplained):
    page = await page_of([cut(s.vnpu(100), s.vnpu(101))], claims)
    assert [sample.labels["owner"] for sample in page.series("npu_vnpu_info")] == owners
    assert page.value("npu_device_foreign_vnpus") == unexplained


async def test_the_largest_free_group_leaves_out_held_shared_and_withheld_chips(page_of):
    chips = [s.chip(n, Mode.SOFT if n == 8 else Mode.FULL, schedulable=n != 9) for n in range(16)]
    page = await page_of(chips, [s.claim("a", s.whole(0), s.whole(1), s.whole(2))])
    assert page.value("npu_node_free_devices") == 11
    assert page.value("npu_node_largest_free_hccs_group_devices") == 6


async def test_healthy_capacity_is_counted_by_resource_name(page_of):
    chips = [s.chip(0, Mode.FULL), s.chip(1, Mode.FULL, healthy=False), cut(s.vnpu(), s.vnpu(101), index=2)]
    page = await page_of(chips, [s.claim("a", s.whole(0))], driver="device-plugin")
    whole, small = "huawei.com/Ascend910", "huawei.com/Ascend910-5c.1cpu.8g"
    assert page.by("npu_resource_devices", "resource") == {whole: 2, small: 2}
    assert page.by("npu_resource_healthy_devices", "resource") == {whole: 1, small: 2}
