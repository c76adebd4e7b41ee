"""Exports chips, their containers and their vNPUs under npu-exporter's names."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dra.model.devices import MIB, Device, Mode
from dra.model.node import DeviceState
from dra.model.pods import Pod
from dra.model.readings import Health, Reading
from npu_observe import __version__
from npu_observe.attribution.claims import ClaimUsage, users, vnpu_holders
from npu_observe.attribution.snapshot import UsageSnapshot
from npu_observe.metrics.collectors.devices import card_meters, memory_total
from npu_observe.metrics.compat.gauges import add_info, gauge, in_units
from npu_observe.metrics.compat.links import add_links
from npu_observe.metrics.exposition import CachedLines, LabelScope, MetricWriter

_PERCENT = 0.01
_MAX_CODES = 10
_SEVERAL = "not_displayed_for_multi_pod"


class _User(NamedTuple):
    """Names a container that uses a chip."""

    namespace: str = ""
    pod: str = ""
    container: str = ""
    container_id: str = ""

    def labels(self) -> dict[str, object]:
        return {"namespace": self.namespace, "pod_name": self.pod, "container_name": self.container}

    def joined(self) -> str:
        return f"{self.namespace}_{self.pod}_{self.container}" if self.pod else self.container


def _users(usage: ClaimUsage, pods: Mapping[str, Pod]) -> set[_User]:
    claim = usage.claim
    if plain := claim.container:
        return {_User(plain.namespace, "", plain.name, plain.id)}
    known = {
        _User(pod.namespace, pod.name, container.name, container.id or "")
        for pod, container in users(usage, pods)
        if container.running or not container.init
    }
    # Without an API server, a device plugin's claim still has its container in its name.
    return known or {
        _User(claim.ref.namespace, ref.name, claim.ref.name.partition("/")[2]) for ref in claim.pods
    }


def _shown(everyone: set[_User]) -> _User:
    return _User(_SEVERAL, _SEVERAL, _SEVERAL) if len(everyone) > 1 else next(iter(everyone), _User())


def _model_name(device: Device) -> str:
    details = dict(device.details)
    parts = (details.get("chip_name", device.model), details.get("chip_type"), details.get("chip_version"))
    return "-".join(filter(None, parts))


def _healthy(chip: DeviceState) -> bool | None:
    health = chip.reading.health if chip.reading else Health.UNKNOWN
    return None if health is Health.UNKNOWN else health is Health.OK


class NpuExporterCollector:
    """Writes npu-exporter's series for the Ascend chips."""

    def __init__(self) -> None:
        self._links = CachedLines(add_links)

    def collect(self, snapshot: UsageSnapshot, writer: MetricWriter) -> None:
        state = snapshot.state
        chips = [chip for chip in state.devices if chip.device.vendor == "huawei"]
        _add_machine(writer, chips)
        power = {
            card: c.reading.card_power_watts for card, c in card_meters(state.devices).items() if c.reading
        }
        for chip in chips:
            device, reading = chip.device, chip.reading
            owners = [usage for usage in snapshot.by_device.get(device.name, ()) if not usage.admin]
            everyone = {user for usage in owners for user in _users(usage, state.pods)}
            number, model = device.physical_id, _model_name(device)
            place = {"vdie_id": device.uuid, "pcie_bus_info": (device.pci_bus_id or "").upper()}
            identity = {"id": number, "model_name": model, **place}
            labels = identity | _shown(everyone).labels()
            scope = writer.about(**labels)

            add_info(writer, "name", 1, id=number, name=model, **place, **_shown(everyone).labels())
            for key, value in device.details:
                if key in ("serial_number", "product_type"):
                    scope.add(gauge(f"npu_chip_info_{key}"), 1, **{key: value})
            for user in sorted(everyone):
                container = {
                    "containerID": user.container_id,
                    "containerName": user.joined(),
                    **user.labels(),
                }
                writer.add(
                    gauge("npu_container_info"), 1, npuID=number, model_name=model, **place, **container
                )
            if chip.links is not None:
                writer.include(self._links.lines(state.name, device.name, labels, chip.links))
            if reading is None:
                continue
            add_info(scope, "power", power.get(device.card_id))
            _add_reading(scope, chip, reading)
            _add_processes(writer.about(**identity), reading, everyone)
            _add_vnpus(writer.about(id=number, model_name=model), reading, owners, state.pods)
            if len(everyone) == 1 and all(usage.mode is Mode.FULL for usage in owners):
                scope.add(gauge("container_npu_utilization"), in_units(reading.utilization_ratio, _PERCENT))
                scope.add(gauge("container_npu_total_memory"), in_units(memory_total(chip), MIB))
                scope.add(gauge("container_npu_used_memory"), in_units(reading.memory_used_bytes, MIB))


def _add_machine(node: LabelScope, chips: Sequence[DeviceState]) -> None:
    node.add(gauge("npu_exporter_version_info"), 1, exporterVersion=__version__)
    driver = next((chip.device.driver_version for chip in chips), None)
    node.add(gauge("node_base_info"), 1, exporterVersion=__version__, driverVersion=driver)
    node.add(gauge("machine_npu_nums"), len(chips))
    node.add(gauge("machine_card_nums"), len({chip.device.card_id for chip in chips}))
    health = Counter(map(_healthy, chips))
    for name, healthy in (("healthy", True), ("unhealthy", False), ("unknown", None)):
        node.add(gauge(f"machine_{name}_npu_nums"), health[healthy])


def _add_reading(scope: LabelScope, chip: DeviceState, reading: Reading) -> None:
    add_info(scope, "health_status", _healthy(chip))
    for index, code in enumerate((reading.fault_codes or ())[:_MAX_CODES]):
        add_info(scope, f"error_code_{index}" if index else "error_code", code)
    add_info(scope, "temperature", reading.temperature_celsius)
    add_info(scope, "voltage", reading.voltage_volts)
    add_info(scope, "aicore_current_freq", reading.clock_hertz.get("ai_core"), 1e6)
    add_info(scope, "utilization", reading.utilization_ratio, _PERCENT)
    for engine in ("vector", "cube", "overall"):
        add_info(scope, f"{engine}_utilization", reading.engine_ratios.get(engine), _PERCENT)
    if reading.processes is not None:
        add_info(scope, "process_info_num", len(reading.processes))

    used, total = reading.memory_used_bytes, memory_total(chip)
    prefix = "hbm_" if chip.device.memory_kind == "hbm" else ""
    add_info(scope, f"{prefix}total_memory", total, MIB)
    add_info(scope, f"{prefix}used_memory", used, MIB)
    if not prefix:
        return
    add_info(scope, "hbm_utilization", used * 100 // total if used is not None and total else None)
    add_info(scope, "hbm_temperature", reading.memory_temperature_celsius)
    add_info(scope, "hbm_bandwidth_utilization", reading.memory_bandwidth_ratio, _PERCENT)
    if (ecc := reading.ecc) is not None:
        add_info(scope, "hbm_ecc_enable_flag", ecc.enabled)
        add_info(scope, "hbm_ecc_single_bit_error_cnt", ecc.single_bit)
        add_info(scope, "hbm_ecc_double_bit_error_cnt", ecc.double_bit)
        add_info(scope, "hbm_ecc_total_single_bit_error_cnt", ecc.lifetime_single_bit)
        add_info(scope, "hbm_ecc_total_double_bit_error_cnt", ecc.lifetime_double_bit)
        add_info(scope, "hbm_ecc_single_bit_isolated_pages_cnt", ecc.single_bit_isolated_pages)
        add_info(scope, "hbm_ecc_double_bit_isolated_pages_cnt", ecc.double_bit_isolated_pages)


def _add_processes(chip: LabelScope, reading: Reading, everyone: set[_User]) -> None:
    """Summed by container: a series for each PID would never stop growing."""
    if reading.processes is None:
        return
    by_id: dict[str | None, _User] = {user.container_id: user for user in everyone}
    used = Counter(dict.fromkeys(everyone or [_User()], 0) if not reading.processes else {})
    for process in reading.processes:
        used[by_id.get(process.container_id, _User())] += process.memory_bytes
    for user, size in sorted(used.items()):
        labels = user.labels() | {"container_name": user.joined(), "container_id": user.container_id}
        add_info(chip, "process_info", size, MIB, **labels)


def _add_vnpus(
    chip: LabelScope, reading: Reading, owners: Sequence[ClaimUsage], pods: Mapping[str, Pod]
) -> None:
    vnpus = reading.partitions.vnpus if reading.partitions else ()
    holders = vnpu_holders(owners, vnpus) if vnpus else {}
    for vnpu in vnpus:
        if vnpu.id not in holders or vnpu.memory_used_bytes is None:
            continue
        user = _shown(_users(holders[vnpu.id], pods))
        scope = chip.about(v_dev_id=vnpu.id, aicore_count=vnpu.ai_cores, is_virtual="true", **user.labels())
        scope.add(gauge("vnpu_pod_aicore_utilization"), in_units(vnpu.utilization_ratio, _PERCENT))
        scope.add(gauge("vnpu_pod_total_memory"), in_units(vnpu.memory_total_bytes, 1024))
        scope.add(gauge("vnpu_pod_used_memory"), in_units(vnpu.memory_used_bytes, 1024))
