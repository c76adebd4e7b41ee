import pytest

from dra.model.claims import Share
from dra.model.devices import Mode, Partitioning, Template
from dra.model.readings import Vnpu
from dra.policy.vnpu_capacity import free_room

CHIP = Partitioning(20, 7, (Template("small", 5, 1, 0), Template("half", 10, 3, 0)))


def share(template, vnpu_id=None):
    return Share(request="npu", device="npu-0", mode=Mode.HARD, template=template, vnpu_id=vnpu_id)


@pytest.mark.parametrize(
    ("shares", "vnpus", "expected"),
    [
        ([], [], (20, 7, ["small", "half"])),
        ([share("half", 100)], [Vnpu(id=100, template="half")], (10, 4, ["small", "half"])),
        ([share("half")], [Vnpu(id=100, template="half")], (10, 4, ["small", "half"])),
        ([share("half")], [Vnpu(id=100, template="small")], (5, 3, ["small"])),
        ([], [Vnpu(id=100, template="odd", ai_cores=18, ai_cpus=2)], (2, 5, [])),
        ([], [Vnpu(id=100, template="odd")], None),
        ([share(None)], [], None),
    ],
)
def test_each_vnpu_counts_once_and_an_unknown_size_is_not_free(shares, vnpus, expected):
    room = free_room(CHIP, shares, vnpus)
    assert (room and (room.ai_cores, room.ai_cpus, [each.name for each in room.templates])) == expected
