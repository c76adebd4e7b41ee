import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings, strategies
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from dra.util.errors import RefusedError
from tests.support import simulation
from tests.support.allocator_harness import Direct, dying_at
from tests.support.node_env import Site, hard, soft
from tests.support.tools import REPOSITORY


@pytest.mark.parametrize(
    ("mode", "company"),
    [("full", "neighbours"), ("soft", "alone"), ("soft", "neighbours"), ("hard", "neighbours")],
)
def test_sigkill_at_every_step_leaks_nothing_and_loses_nothing(mode, company):
    command = [sys.executable, "-m", "tests.allocation.crashing", mode, company]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) >= 16


class Died(BaseException):
    """No handler of the driver's catches this, so nothing is cleaned up."""


def die():
    raise Died


SHAPES = [
    ((0,), {}),
    ((0,), {}),
    ((1,), soft(60)),
    ((1, 1), soft(20)),
    ((1,), soft(30)),
    ((2,), hard()),
    ((2,), hard()),
    ((2, 3), hard(10, 3)),
    ((2, 2), hard()),
]
NUMBERS = strategies.sampled_from(range(len(SHAPES)))
CRASHES = strategies.none() | strategies.integers(0, 24)


class NodeLife(RuleBasedStateMachine):
    """The model is kubelet's: a claim is live from a good prepare until unprepare begins, or a reboot."""

    def __init__(self):
        super().__init__()
        self.site = Site(count=4, chips={"3": {"vnpus": ["vir05_1c_8g"]}})
        self.claims = [self.site.tenant(f"c{n}", *chips, **sizes) for n, (chips, sizes) in enumerate(SHAPES)]
        self.driver = Direct(self.site)
        self.live = {}

    @contextlib.contextmanager
    def perhaps_crashing(self, step):
        try:
            with dying_at(step, die), contextlib.suppress(RefusedError):
                yield
        except Died:
            self.restart()

    @rule(number=NUMBERS, crash=CRASHES)
    def prepare(self, number, crash):
        ids = None
        with self.perhaps_crashing(crash):
            ids = self.driver.prepare(self.claims[number])
        if ids:
            self.live.setdefault(number, (ids, self.site.container(*ids)))

    @rule(number=NUMBERS, crash=CRASHES)
    def unprepare(self, number, crash):
        self.live.pop(number, None)
        with self.perhaps_crashing(crash):
            self.driver.unprepare(self.claims[number])

    @rule()
    def restart(self):
        self.driver = Direct(self.site)
        assert not self.driver.notices

    @rule(keep_vnpus=strategies.booleans())
    def reboot(self, keep_vnpus):
        shutil.rmtree(self.site.cdi_dir, ignore_errors=True)
        simulation.reboot(self.site.state_dir, keep_vnpus=keep_vnpus)
        self.live.clear()
        self.restart()

    @invariant()
    def live_claims_keep_what_they_were_given_and_share_none_of_it(self):
        made = {number for each in simulation.vnpus(self.site.state_dir).values() for number in each}
        exclusive, cores = [], 0
        for ids, given in self.live.values():
            assert self.site.container(*ids) == given
            assert all(Path(host).exists() for host in given["mounts"].values())
            if quota_file := given["mounts"].get("/etc/enpu/vcann-rt/npu_info.config"):
                quota = dict(line.split("=") for line in Path(quota_file).read_text().split())
                assert "npu-1" in simulation.shared(self.site.state_dir)
                exclusive.append(f"slot {quota['virtual-npu-id']}")
                cores += int(quota["aicore-quota"])
            else:
                visible = [int(each) for each in given["env"]["ASCEND_VISIBLE_DEVICES"].split(",")]
                assert visible == [0] or set(visible) <= made
                exclusive += visible
        assert len(set(exclusive)) == len(exclusive)
        assert cores <= 100
        assert not simulation.destroyed_foreign_vnpus(self.site.state_dir)

    def teardown(self):
        try:
            for claim in self.claims:
                self.driver.unprepare(claim)
            assert self.site.traces_left() == []
        finally:
            self.site.remove()


NodeLife.TestCase.settings = settings(
    max_examples=40, stateful_step_count=30, derandomize=True, deadline=None, database=None
)
TestNodeLife = NodeLife.TestCase
