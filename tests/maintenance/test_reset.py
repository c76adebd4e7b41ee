import shutil
import time

import pytest

from dra.kube.client import Client
from dra.kube.objects import npunode
from dra.model.maintenance import Action, NpuNodeSpec, ResetRequest
from dra.util.errors import UserError
from npu_observe.maintenance.reset import reset
from tests.support import simulation
from tests.support.node_harness import eventually

CARDS = {"model": "300I-Duo", "count": 4}  # a reset hits a card's two chips


def phase(core):
    return core.npu_node().get("status", {}).get("reset", {}).get("phase")


def request(*devices, age=0):
    wanted = ResetRequest(id="by-hand", devices=devices, action=Action(at=time.time() - age))
    return npunode.spec_json(NpuNodeSpec(reset=wanted))


async def test_a_reset_names_its_group_is_refused_while_that_is_used_and_runs_once(start, ask):
    core = await start(scenario=CARDS)
    neighbour = await core.hold("neighbour", 1)
    await eventually(lambda: "neighbour" in str(core.npu_node()))
    refused = ask(core, reset, "npu-0", force=True)
    with pytest.raises(UserError, match=r"npu-1 is held by pod default/neighbour.*drain node-1 npu-0 npu-1"):
        await refused
    assert refused.lines == ["a reset of npu-0 also hits npu-1"]
    core.ask(**request("npu-0"))  # the daemon does not rely on the command's check
    await eventually(lambda: phase(core) == "Refused")
    await core.unprepare(neighbour)
    await eventually(lambda: "holders'" not in str(core.npu_node()))
    await ask(core, reset, force=False, dry_run=True)
    assert not simulation.resets(core.state_dir)

    lines = await ask(core, reset, force=False, reason="ECC")
    assert lines[-1] == "node-1: npu-0, npu-1, npu-2, npu-3 were reset"
    assert core.notices("DeviceReset")[0].endswith("for npu-0 is done; it was requested by demo: ECC")
    assert any(b'"resetting"' in line for _, _, line in core.api._history)
    for lose_state in (False, True):
        await core.stop()
        if lose_state:
            (core.state_dir / "devices.json").unlink()
        await core.start()
        await core.sampled(5)
        assert (simulation.resets(core.state_dir), phase(core)) == (
            dict.fromkeys(core.published(), 1),
            "Succeeded",
        )
        assert not any(map(core.taint, range(4)))


async def test_a_reset_that_a_restart_cuts_short_is_not_repeated(start, ask):
    core = await start(scenario={"model": "310P3", "count": 1, "chips": {"0": {"calls": {"reset": "hang"}}}})
    running = ask(core, reset, force=False)
    await eventually(lambda: phase(core) == "Running")
    with pytest.raises(UserError, match="wait for the reset of npu-0, requested by demo"):
        await ask(core, reset, force=False)
    crashed = shutil.copy(core.state_dir / "devices.json", core.root)
    await core.stop()
    shutil.copy(crashed, core.state_dir)
    core.simulate(chips={})
    await core.start()
    with pytest.raises(UserError, match="interrupted: the daemon ended while resetting npu-0"):
        await running
    await core.sampled(5)
    assert not simulation.resets(core.state_dir)


async def test_processes_doubts_and_failures_are_reported(start, ask):
    chips = {
        "0": {"processes": [{"pid": 77, "memory": 1}]},
        "1": {"vnpus": [{"id": 116, "template": "vir01"}]},
        "2": {"calls": {"reset": "error"}},
        "3": {"calls": {"read": "error"}},
    }
    core = await start(scenario={"model": "310P3", "count": 4, "chips": chips})
    with pytest.raises(UserError, match=r"refused: npu-0 runs process 77$"):
        await ask(core, reset, "0", force=True)
    with pytest.raises(UserError, match="npu-1 has vNPU 116, which a reset destroys; --force"):
        await ask(core, reset, "1", force=False)
    with pytest.raises(UserError, match="failed: npu-1 was reset; the reset of npu-2 for npu-2 failed"):
        await ask(core, reset, "1", "2", force=True)
    await ask(core, reset, "3", force=False)  # a chip that does not answer needs it most
    assert simulation.resets(core.state_dir) == {"npu-1": 1, "npu-3": 1}


async def test_a_request_that_nobody_waits_for_never_runs(start, ask):
    core = await start(scenario={"model": "310P3", "count": 1})
    await eventually(lambda: core.npu_node().get("status"))
    await core.stop()
    with pytest.raises(UserError, match="gave up"):
        await ask(core, reset, force=False, timeout=0.2)
    assert "reset" not in core.npu_node()["spec"]
    core.ask(**request("npu-0", age=601))
    await core.start()
    await eventually(lambda: phase(core) == "Refused")
    assert "more than 10 minutes old" in core.npu_node()["status"]["reset"]["message"]
    assert not simulation.resets(core.state_dir)


async def test_a_request_that_cannot_be_withdrawn_is_said_to_stand(start, ask):
    core = await start(scenario={"model": "310P3", "count": 1})
    await eventually(lambda: core.npu_node().get("status"))
    await core.stop()
    running = ask(core, reset, force=False)
    await eventually(lambda: running.lines)
    core.api_down = True
    running.cancel()
    await eventually(running.done)
    assert running.lines[-1].startswith("the request could not be withdrawn, so the chips may still be reset")


async def test_a_request_whose_answer_was_lost_is_not_taken_for_another(start, ask, monkeypatch):
    core, send = await start(scenario={"model": "310P3", "count": 1}), Client.request

    async def twice(self, method, *arguments, **options):
        if method == "PATCH":  # as the client does after a 504 with Retry-After
            monkeypatch.setattr(Client, "request", send)
            await send(self, method, *arguments, **options)
        return await send(self, method, *arguments, **options)

    await eventually(lambda: core.npu_node().get("status"))
    monkeypatch.setattr(Client, "request", twice)
    assert (await ask(core, reset, force=False))[-1] == "node-1: npu-0 was reset"
    assert simulation.resets(core.state_dir) == {"npu-0": 1}


async def test_it_warns_of_a_chip_that_no_reset_cures(start, ask):
    chips = {"0": {"faultCodes": ["80E18402"]}, "2": {"faultCodes": ["40F84E00"]}}
    core = await start(scenario=CARDS | {"chips": chips})
    devices = await eventually(lambda: core.npu_node().get("status", {}).get("devices"))
    assert [each.get("resetAdvice") for each in devices] == ["useless", None, "needed", None]
    (warning,) = (line for line in await ask(core, reset, force=False, dry_run=True) if "warning" in line)
    assert warning.startswith("warning: a reset is not expected to cure npu-0: ")
    assert "warning" not in str(await ask(core, reset, "npu-2", force=False, dry_run=True))
