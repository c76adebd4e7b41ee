"""Node states made by hand, for testing what watches the core."""

import dataclasses
import hashlib
import struct
import time

from dra.model.claims import Api, Claim, ClaimRef, PodRef, Share
from dra.model.containers import ContainerRef, RuntimeName, StoppedContainer
from dra.model.devices import Device, Mode, Partitioning, Policy, Template
from dra.model.health import HealthCause
from dra.model.holders import UnknownCause, UnknownHolder
from dra.model.node import DeviceState, NodeState
from dra.model.pods import ClaimUse, Container, Pod
from dra.model.readings import Ecc, HccsLink, Health, Links, Partitions, Process, Reading, Vnpu
from dra.model.reports import Operation, Step

GIB = 1024**3
START = 1_700_000_000.0
SMALL = Template("vir05_1c_8g", 5, 1, 8 * GIB)
LARGE = Template("vir10_3c_16g", 10, 3, 16 * GIB)
NO_API_SERVER = (UnknownHolder(UnknownCause.NO_API_SERVER, "there is no API server"),)
ROCE_KEYS = [
    *(
        f"mac_{way}_{kind}_num"
        for way in ("rx", "tx")
        for kind in ("mac_pause", "pfc_pkt", "bad_pkt", "bad_oct")
    ),
    *(f"roce_{way}_{kind}_pkt_num" for way in ("rx", "tx") for kind in ("all", "err", "cnp")),
    *(f"roce_{kind}_num" for kind in ("new_pkt_rty", "out_of_order", "qp_status_err", "unexpected_ack")),
    "roce_verification_err_num",
    "roce_ecn_db_num",
    "mac_rx_fcs_err_pkt_num",
]


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def device(index=0, **changes):
    usual = Device(
        name=f"npu-{index}",
        physical_id=index,
        card_id=index,
        chip_id=0,
        vendor="huawei",
        model="910B4",
        series="910B",
        memory_kind="hbm",
        memory_total_bytes=32 * GIB,
        pci_bus_id=f"0000:{index + 1:02x}:00.0",
        uuid=f"DIE-{index}",
        driver_version="25.5.0",
        numa_node=0,
        hccs_group=index // 8,
        partitioning=Partitioning(20, 7, (SMALL, LARGE)),
    )
    return dataclasses.replace(usual, **changes)


def chip(index=0, mode=Mode.SOFT, reading=None, **changes):
    usual = DeviceState(
        device=device(index),
        mode=mode,
        policy=Policy.ELASTIC if mode is Mode.SOFT else None,
        share_count=16,
        reading=reading,
        sampled_at=START if reading else None,
        sample_seconds=0.02,
        healthy=True,
        schedulable=True,
        resource_name="huawei.com/Ascend910",
    )
    return dataclasses.replace(usual, **changes)


def soft(index=0, cores=0.25, memory=8 * GIB, slot=0, request="npu", **changes):
    sizes = {"core_ratio": cores, "memory_bytes": memory, "slot": slot, "policy": Policy.ELASTIC}
    return Share(request=request, device=f"npu-{index}", mode=Mode.SOFT, **sizes | changes)


def whole(index=0, **changes):
    return Share(request="npu", device=f"npu-{index}", mode=Mode.FULL, memory_bytes=32 * GIB, **changes)


def hard(index=0, template=SMALL, vnpu_id=100):
    sizes = {"core_ratio": template.ai_cores / 20, "memory_bytes": template.memory_bytes}
    return Share(
        request="npu", device=f"npu-{index}", mode=Mode.HARD, template=template.name, vnpu_id=vnpu_id, **sizes
    )


def claim(name, *shares, namespace="team", **changes):
    """Used by the container `main` of a pod of the same name."""
    usual = Claim(
        ref=ClaimRef(namespace, name, f"uid-{name}"),
        trace_id=digest(name)[:32],
        shares=shares,
        pods=(PodRef(name, f"pod-{name}"),),
        prepared_at=START,
    )
    return dataclasses.replace(usual, **changes)


def plain_claim(name, *shares):
    """Of a Docker container with no pod."""
    ref = ContainerRef(RuntimeName.DOCKER, "docker", name, digest(name))
    return claim(name, *shares, namespace="docker", api=Api.CONTAINER, pods=(), foreign=True, container=ref)


def stopped(name, *devices):
    ref = plain_claim(name).container
    return StoppedContainer(ref=ref, run="1", grace_seconds=10, signalled_at=START, devices=devices)


def container(pod_name, name="main", *uses):
    return Container(name=name, id=digest(f"{pod_name}/{name}"), running=True, claims=uses)


def pod(name, *containers, namespace="team"):
    containers = containers or (container(name, "main", ClaimUse(name)),)
    return Pod(namespace=namespace, name=name, uid=f"pod-{name}", phase="Running", containers=containers)


def process(pod_name, memory, container_name="main"):
    name = f"{pod_name}/{container_name}"
    return Process(int(digest(name)[:5], 16), memory, f"pod-{pod_name}", digest(name))


def node(chips=(), claims=(), pods=None, **changes):
    if pods is None:
        pods = [pod(ref.name, namespace=each.ref.namespace) for each in claims for ref in each.pods]
    usual = NodeState(
        name="node-a",
        taken_at=START,
        interval=5.0,
        driver="dra",
        backend="simulated",
        devices=tuple(chips),
        claims=tuple(claims),
        pods={each.uid: each for each in pods},
    )
    return dataclasses.replace(usual, **changes)


def operation(kind, held=None, seconds=0.02, error=None):
    work = Step(kind, start_ns=10**18, end_ns=10**18 + round(seconds * 1e9), error=error)
    return Operation(kind, work, held.ref if held else None, held)


def full_reading(**changes):
    usual = Reading(
        health=Health.OK,
        fault_codes=(),
        utilization_ratio=0.6,
        engine_ratios={"vector": 0.1, "cube": 0.2, "ai_cpu": 0.3, "control_cpu": 0.4, "overall": 0.5},
        temperature_celsius=55.0,
        card_power_watts=200.5,
        voltage_volts=0.85,
        clock_hertz={"ai_core": 1.65e9, "ai_core_rated": 1.8e9, "control_cpu": 2e9, "memory": 1.6e9},
        memory_used_bytes=12 * GIB,
        memory_total_bytes=32 * GIB,
        memory_temperature_celsius=48.0,
        memory_bandwidth_ratio=0.35,
        ecc=Ecc(
            enabled=True,
            single_bit=1,
            double_bit=2,
            lifetime_single_bit=3,
            lifetime_double_bit=4,
            single_bit_isolated_pages=5,
            double_bit_isolated_pages=6,
        ),
        processes=(),
        partitions=Partitions(()),
    )
    return dataclasses.replace(usual, **changes)


def full_links():
    rates = {"tx_bytes_per_second": 2e9, "rx_bytes_per_second": 3e9}
    return Links(
        hccs=tuple(
            HccsLink(index=n, tx_packets=10, rx_packets=20, crc_errors=n, **rates) for n in range(1, 8)
        ),
        hccs_window_seconds=0.2,
        sio_crc_errors={"tx": 1, "rx": 2},
        pcie_bytes_per_second={
            (way, kind): (1e9, 2e9, 4e9) for way in ("tx", "rx") for kind in ("p", "np", "cpl")
        },
        network_healthy=True,
        roce_up=True,
        roce_up_count=2,
        roce_speed_bytes_per_second=25e9,
        roce_bytes_per_second={"tx": 5e6, "rx": 6e6},
        roce_counters={key: number for number, key in enumerate(ROCE_KEYS, 1)},
        optics_present=True,
        optics_temperature_celsius=40.0,
        optics_volts=3.3,
        optics_power_watts={(way, lane): 0.0012 for way in ("tx", "rx") for lane in range(4)},
    )


def vnpu(vnpu_id=100, template=SMALL, **changes):
    sizes = {"ai_cores": template.ai_cores, "ai_cpus": template.ai_cpus, "memory_total_bytes": 7 * GIB}
    return Vnpu(id=vnpu_id, template=template.name, in_use=True, **sizes | changes)


def busy_node():
    """A node in all three modes on which everything that can be reported is."""
    partitions = Partitions((vnpu(100, memory_used_bytes=GIB, utilization_ratio=0.8), vnpu(101, LARGE)))
    serial = (("serial_number", "SN0"), ("product_type", "Atlas 800T A2"))
    chips = [
        chip(
            0,
            Mode.FULL,
            full_reading(processes=(process("train", 9 * GIB),)),
            links=full_links(),
            device=device(0, details=serial),
        ),
        chip(1, Mode.SOFT, full_reading(processes=(process("serve", 4 * GIB), process("chat", 2 * GIB)))),
        chip(2, Mode.HARD, full_reading(partitions=partitions)),
        chip(
            3,
            Mode.FULL,
            full_reading(health=Health.ALARM, fault_codes=(0x80E01801,)),
            healthy=False,
            health_cause=HealthCause.FAULT_CODE,
            schedulable=False,
        ),
    ]
    claims = [
        claim("train", whole(0)),
        claim("serve", soft(1, slot=0)),
        claim("chat", soft(1, slot=1), namespace="lab"),
        claim("slice", hard(2)),
    ]
    return node(chips, claims, errors={("npu-3", "dcmi_get_device_voltage"): 2})


def statistics(version, slots, age_ns=0):
    """A vCANN-RT statistics file. `slots` maps a slot to its blocks launched and mean kernel time."""
    size, buckets_at, buckets, timings_at = (
        (183208, 0, 12, 29600) if version == 2 else (209616, 16, 20, 48816)
    )
    data = bytearray(size)
    if version == 2:
        struct.pack_into("<Q", data, 183200, 0x495A4546)
    else:
        struct.pack_into("<4I", data, 0, 0x53544133, 3, size, 100)
    at = time.monotonic_ns() - age_ns
    for slot, (blocks, kernel_ns) in slots.items():
        struct.pack_into("<3Q", data, buckets_at + (slot * buckets + buckets - 1) * 24, at, blocks, 1)
        if kernel_ns:
            struct.pack_into("<3Q", data, timings_at + (slot * 64 + 63) * 24, kernel_ns * 4, 4, at)
    return bytes(data)
