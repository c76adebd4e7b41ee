"""How long a chip's fault goes unanswered, on its node and in its group."""

import asyncio
import contextlib
import random
import time
from statistics import median

from dra.kube.client import RESOURCE_API, Client
from dra.kube.informer import Informer
from tests.benchmarks.figures import Figure, check, eventually, percentile
from tests.benchmarks.node import CHIPS, Node
from tests.support import cluster, tools
from tests.support.real_node import until
from tests.support.training import FAULT, Rig, Training

_HBM_FAULT = 0x80E01801


def _tainted(found):
    return frozenset(each["name"] for each in found["spec"]["devices"] if each.get("taints"))


async def _times_to_taints(lab, client, count, chance):
    node = await Node.start(lab, soft=())
    selector = f"spec.nodeName={node.name}"
    watch = Informer(
        client, f"{RESOURCE_API}/resourceslices", _tainted, lambda *_: None, field_selector=selector
    )
    lab.callback(asyncio.create_task(watch.run()).cancel)
    await watch.answered.wait()
    times = []
    for chip in range(count):

        async def is_withheld(name=f"npu-{chip}"):
            return any(name in each for each in watch.cache.values())

        await asyncio.sleep(chance.uniform(0, lab.sizes.interval / 2))
        check(not await is_withheld(), f"npu-{chip} was withheld before its fault")
        began = time.monotonic()
        node.host.set(chip, health=3)
        node.host.set_faults(chip, [_HBM_FAULT], severity=3)
        await eventually(is_withheld, "a taint", period=0.005)
        times.append(time.monotonic() - began)
    return times


async def withholding(lab):
    """From a chip's fault to its taint in the API server"""
    chance, times = random.Random(0), []
    async with await Client.connect((await lab.api()).kubeconfig) as client:
        while missing := lab.sizes.faults - len(times):
            times += await _times_to_taints(lab, client, min(missing, CHIPS // 2), chance)
    note = f"{len(times)} faults with DCMI's events; median {median(times):.2f} s, most {max(times):.2f} s"
    return [Figure("Fault until withheld, p95", percentile(times, 0.95), "s", at_most=2, note=note)]


def _time_recovery(real, rig, name, *, by_hand):
    """By hand, the controller evicts nothing, but it still places the new pods."""
    job = Training(real, name, retries=3, max_restarts="0" if by_hand else "3")
    node, old = job.trains(1)[0], job.status["members"]
    began = time.monotonic()
    rig.set_chip(node, FAULT)
    for member in old if by_hand else ():
        real.delete("Pod", member["pod"], wait=False)

    def runs_again():
        status = job.status
        return status["phase"] == "Running" and not {m["uid"] for m in old} & {
            m["uid"] for m in status["members"]
        }

    until(runs_again, f"{name} to run again", timeout=120, period=0.05)
    elapsed = time.monotonic() - began
    check(node not in [member["node"] for member in job.status["members"]], "it came back to the failed chip")
    rig.set_chip(node, {})
    job.ends_exactly()
    until(lambda: not real.published(node)["npu-0"].get("taints"), "the chip to return", timeout=120)
    return elapsed


async def recovery(lab):
    """From a chip's fault until a two-node group runs again, on three real kubelets"""
    times = {False: [], True: []}
    for number in range(lab.sizes.recoveries):
        with contextlib.ExitStack() as stack:  # a chip that failed again and again would be kept out
            real = stack.enter_context(cluster.running())
            real.apply(tools.REPOSITORY / "examples/device-classes.yaml")
            rig = Rig(real, flags=[f"--interval={lab.sizes.interval}"])
            for by_hand in (number % 2 == 0, number % 2 == 1):
                times[by_hand].append(_time_recovery(real, rig, f"job-{int(by_hand)}", by_hand=by_hand))
    ours, theirs = median(times[False]), median(times[True])
    note = f"median of {len(times[True])}, with simulated chips; both include the Job's own wait of 10 s"
    return [Figure("Fault until a group runs again", ours, "s", theirs, "by hand", max_excess=3, note=note)]
