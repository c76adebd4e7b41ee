"""Run by test_crashes.py. It forks for each SIGKILL, which a process with gRPC's threads must not do."""

import itertools
import os
import signal
import sys

from tests.support import simulation
from tests.support.allocator_harness import Direct, dying_at
from tests.support.node_env import Site, hard, soft

SHAPES = {"full": ((0,), {}), "soft": ((1, 1), soft(10)), "hard": ((2, 2, 3), hard())}


def killed_during(work, step):
    if not (child := os.fork()):
        try:
            with dying_at(step, lambda: os.kill(os.getpid(), signal.SIGKILL)):
                work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def check(mode, with_neighbours):
    """Return the number of kills."""
    site = Site(count=4, chips={"2": {"vnpus": ["vir05_1c_8g"]}})
    chips, capacity = SHAPES[mode]
    claim = site.tenant("victim", *chips, **capacity)
    neighbours = [site.tenant("a", 1, **soft()), site.tenant("b", 2, **hard())] if with_neighbours else []
    live = [cdi_id for each in neighbours for cdi_id in Direct(site).prepare(each)]

    def picture():
        mounts = site.container(*live)["mounts"].values()
        return sorted(map(str, site.traces_left())), [os.stat(path).st_ino for path in mounts]

    before, kills = picture(), 0
    for during, retried in itertools.product(("prepare", "unprepare"), (True, False)):
        for step in itertools.count():
            driver = Direct(site)
            if during == "unprepare":
                driver.prepare(claim)
            was_killed = killed_during(lambda: getattr(driver, during)(claim), step)  # noqa: B023
            driver = Direct(site)
            if retried:
                given = site.container(*driver.prepare(claim))
                made = {number for each in simulation.vnpus(site.state_dir).values() for number in each}
                assert len(made) == with_neighbours + 3 * (mode == "hard"), (during, step)
                assert all(map(os.path.exists, given["mounts"].values())), (during, step)
                if mode == "hard":
                    assert set(map(int, given["env"]["ASCEND_VISIBLE_DEVICES"].split(","))) <= made
                assert mode != "soft" or simulation.shared(site.state_dir) == {"npu-1"}
            driver.unprepare(claim)
            assert picture() == before, (during, step, retried)
            assert not driver.notices
            assert not simulation.destroyed_foreign_vnpus(site.state_dir)
            if not was_killed:
                break
            kills += 1
    site.remove()
    return kills


if __name__ == "__main__":
    print(check(sys.argv[1], sys.argv[2] == "neighbours"))
