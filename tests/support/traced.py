"""Reports as the core would make them, on a clock that the test moves."""

import dataclasses
import uuid

from dra.model.claims import Api, Claim, ClaimRef, PodRef, Share
from dra.model.devices import Device, Mode, Policy
from dra.model.node import DeviceState, NodeState
from dra.model.pods import ClaimUse, Container, Pod
from dra.model.readings import Ecc, Health, Process, Reading
from dra.model.reports import Operation, OperationKind, RpcCall, Step
from dra.util.clock import Clock as SystemClock

GIB = 1 << 30
SECOND = 10**9
MILLISECOND = 10**6
T0 = 1_800_000_000  # Unix seconds
PREPARE = "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/NodePrepareResources"
UNPREPARE = "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/NodeUnprepareResources"
ALLOCATE = "v1beta1.DevicePlugin/Allocate"
HALF = Share(
    request="npu",
    device="npu-0",
    mode=Mode.SOFT,
    core_ratio=0.5,
    memory_bytes=16 * GIB,
    policy=Policy.ELASTIC,
)


class Clock(SystemClock):
    """Stands still until it is advanced. `ns` is the wall clock."""

    def __init__(self):
        self.ns = T0 * SECOND
        self._booted_ns = self.ns - 1000 * SECOND

    def time(self):
        return self.seconds

    def monotonic(self):
        return (self.ns - self._booted_ns) / SECOND

    def step(self, seconds):
        """Someone sets the wall clock."""
        self.ns += seconds * SECOND
        self._booted_ns += seconds * SECOND

    @property
    def seconds(self):
        return self.ns / SECOND

    def advance(self, seconds):
        self.ns += round(seconds * SECOND)


def claim(pod="train", **changes):
    uid = uuid.uuid4()
    made = Claim(
        ref=ClaimRef("team-a", f"{pod}-npu", str(uid)),
        trace_id=uid.hex,
        shares=(HALF,),
        pods=(PodRef(pod, str(uuid.uuid4())),),
        from_template=True,
        created_at=T0 - 9,
        allocated_at=T0 - 3,
        prepared_at=T0 + 0.004,
    )
    return dataclasses.replace(made, **changes)


def plugin_claim(trace_id, device="rbln0", **changes):
    share = Share(request="", device=device, mode=Mode.FULL)
    ref = ClaimRef("", "", str(uuid.uuid4()))
    made = Claim(
        ref=ref, trace_id=trace_id, api=Api.DEVICE_PLUGIN, shares=(share,), resource_name="rebellions.ai/npu"
    )
    return dataclasses.replace(made, **changes)


def container(of, name="main", started_at=None, **changes):
    uses = (ClaimUse(of.ref.name),)
    return Container(name=name, running=bool(started_at), started_at=started_at, claims=uses, **changes)


def pod(of, started_at=None, **changes):
    made = Pod(
        namespace=of.ref.namespace,
        name=of.pods[0].name,
        uid=of.pods[0].uid,
        created_at=T0 - 10,
        scheduled_at=T0 - 2,
        containers=(container(of, started_at=started_at),),
        claims=(of.ref.name,),
    )
    return dataclasses.replace(made, **changes)


def step(clock, name, error=None, share=None, steps=()):
    """Takes a millisecond, after the steps within it."""
    start = steps[0].start_ns if steps else clock.ns
    clock.ns += MILLISECOND
    return Step(name, share, start_ns=start, end_ns=clock.ns, error=error, steps=list(steps))


def operation(clock, kind, of, error=None, **more):
    return Operation(kind, step(clock, kind, error), of.ref if of else None, of, **more)


def prepare(clock, of, error=None):
    steps = [step(clock, "claim.fetch")]
    for share in of.shares:
        steps.append(step(clock, "device.allocate", error, share, [step(clock, "quota.write", error)]))
    if not error:
        steps += [step(clock, "cdi.write"), step(clock, "checkpoint.write")]
    held = dataclasses.replace(of, prepared_at=None) if error else of
    return call(
        PREPARE, Operation(OperationKind.PREPARE, step(clock, "prepare", error, steps=steps), of.ref, held)
    )


def unfetched(clock, of, error):
    work = step(clock, "prepare", error, steps=[step(clock, "claim.fetch", error)])
    return call(PREPARE, Operation(OperationKind.PREPARE, work, of.ref))


def unprepare(clock, of, error=None):
    return call(UNPREPARE, operation(clock, OperationKind.UNPREPARE, of, error))


def call(method, *operations, status="OK"):
    work = Step("call", start_ns=operations[0].work.start_ns, end_ns=operations[-1].work.end_ns)
    return RpcCall(method, work, status, list(operations))


def chip(clock, name="npu-0", processes=None, **changes):
    index = int(name.lstrip("npurbl-"))
    device = Device(
        name=name,
        physical_id=index,
        card_id=index,
        chip_id=0,
        vendor="huawei",
        model="910B4",
        series="910B",
        memory_kind="hbm",
        memory_total_bytes=32 * GIB,
        pci_bus_id=f"0000:c{index}:00.0",
    )
    reading = Reading(
        health=Health.OK,
        utilization_ratio=0.4,
        temperature_celsius=55,
        memory_used_bytes=12 * GIB,
        memory_total_bytes=32 * GIB,
        processes=processes,
    )
    made = DeviceState(
        device=device,
        mode=Mode.SOFT,
        policy=Policy.ELASTIC,
        share_count=16,
        reading=reading,
        sampled_at=clock.seconds,
        healthy=True,
        schedulable=True,
    )
    return dataclasses.replace(made, **changes)


def troubled_chip(clock, name):
    """It is hot, in `warning`, and has double-bit errors that a person has accepted."""
    made, counts = chip(clock, name), dict.fromkeys((each.name for each in dataclasses.fields(Ecc)), 2)
    changes = {"health": Health.WARNING, "temperature_celsius": 104, "ecc": Ecc(**counts)}
    return dataclasses.replace(made, reading=dataclasses.replace(made.reading, **changes))


def node(clock, claims=(), pods=(), used_bytes=None, **changes):
    """`used_bytes` is what each claim's pod has on npu-0."""
    processes = used_bytes and tuple(Process(7, used_bytes, held.pods[0].uid) for held in claims)
    made = NodeState(
        name="node-1",
        taken_at=clock.seconds,
        interval=5,
        driver="dra",
        backend="simulated",
        devices=(chip(clock, processes=processes), chip(clock, "rbln1")),
        claims=tuple(claims),
        pods={each.uid: each for each in pods},
    )
    return dataclasses.replace(made, **changes)
