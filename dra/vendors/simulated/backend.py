"""Simulates chips from a scenario, and keeps the changes to them in a state file."""

import contextlib
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from dra.hardware.backend import Backend, HardwareOptions
from dra.hardware.host import cgroups
from dra.model.devices import Address, Device, Mode, Partitioning
from dra.model.health import FaultEvent
from dra.model.readings import Health, Links, Partitions, Reading, Vnpu
from dra.util.errors import BusyError, HardwareError, InputError, NotAttemptedError, UnsupportedError
from dra.vendors.ascend.dies import DeadDieError, check_whole_card
from dra.vendors.ascend.limits import Setup, with_limits
from dra.vendors.simulated import fake_files, fault_events, network, presets, readings, statistics
from dra.vendors.simulated.containers import Containers
from dra.vendors.simulated.scenario import Behaviour, CallFault, DeclaredProcess
from dra.vendors.simulated.source import ScenarioSource, refuse_real_node
from dra.vendors.simulated.state import Chips, ChipState, StateFile

HANG_POLL_SECONDS = 0.1
USABLE_VNPU_MEMORY = 7 / 8  # of the template's nominal size


def _fault(behaviour: Behaviour) -> str:
    fault = repr((behaviour.health.value, behaviour.fault_codes, sorted(behaviour.calls.items())))
    return f"{fault} {behaviour.double_bit_errors}" if behaviour.double_bit_errors else fault


class SimulatedBackend(Backend):
    """This backend imitates Ascend chips as a scenario describes them."""

    name = "simulated"

    def __init__(self, options: HardwareOptions) -> None:
        try:
            refuse_real_node(options.host_root)
            self._source = ScenarioSource(options)
        except InputError as error:
            raise HardwareError(str(error)) from error
        self._options = options
        self._state = StateFile(options.state_dir)
        self._containers = Containers(cgroups.proc_directory(options.host_root), options.stand_in_root)
        with self._call("start"):
            pass

    def addresses(self) -> tuple[Address, ...]:
        with self._call("addresses"):
            scenario = self._scenario
            self._write_stand_ins()
            return tuple(presets.address(scenario.preset, number) for number in range(scenario.count))

    def describe(self, address: Address) -> Device:
        with self._call("describe", address.physical_id):
            return self._placed(address.physical_id)

    def _placed(self, number: int) -> Device:
        behaviour = self._scenario.behaviour(number, self._elapsed)
        return network.place(self._device(number), self._scenario, behaviour, self._options.host_name)

    def connect(self, devices: Sequence[Device]) -> tuple[Device, ...]:
        with self._call("connect"):
            preset, count = self._scenario.preset, self._scenario.count
            return tuple(
                replace(
                    device,
                    hccs_group=presets.hccs_group(preset, count, device.physical_id),
                    sio_group=device.card_id if preset.series == "910C" else None,
                    reset_group=self._reset_group(device.physical_id),
                )
                for device in devices
            )

    def _reset_group(self, number: int) -> tuple[str, ...]:
        preset = self._scenario.preset
        group = presets.reset_group(preset, self._scenario.count, number)
        names = tuple(presets.address(preset, each).name for each in group)
        return () if any(map(self._is_dead, group)) else names

    def read(self, device: Device) -> Reading:
        number = device.physical_id
        with self._call("read", number):
            if self._is_dead(number):
                return Reading(health=Health.CRITICAL)
            card = [self._load(each) for each in self._card(number)] if device.chip_id == 0 else []
            statistics.write(self._options.state_dir / "shm" / device.name, self._behaviour(number).processes)
            return readings.reading(
                self._scenario.preset,
                self._behaviour(number),
                load=self._load(number),
                card_load=sum(card) / len(card) if card else None,
                processes=self._processes(number),
                partitions=self._partitions(number),
            )

    def read_links(self, device: Device) -> Links:
        number = device.physical_id
        with self._call("read_links", number):
            sliced = bool(self._vnpus(number))
            return readings.links(
                self._scenario.preset, self._behaviour(number), self._load(number), sliced=sliced
            )

    def watch_faults(self, send: Callable[[FaultEvent], None]) -> None:
        with self._call("watch_faults"):
            threading.Thread(target=fault_events.sender(self._source, send), daemon=True).start()

    def partitions(self, device: Device) -> Partitions:
        with self._call("partitions", device.physical_id):
            self._containers.by_device(fresh=True)
            return self._partitions(device.physical_id)

    def create_vnpu(self, device: Device, template: str) -> int:
        number = device.physical_id
        with self._call("create_vnpu", number), self._changing() as chips:
            if limit := self._device(number).limit(Mode.HARD):
                raise UnsupportedError(f"{device.name}: {limit}")
            wanted = next((each for each in self._limits(number).templates if each.name == template), None)
            if wanted is None:
                raise HardwareError(f"{device.name}: the chip has no template {template}")
            free = self._partitions(number)
            if wanted.ai_cores > (free.free_ai_cores or 0) or wanted.ai_cpus > (free.free_ai_cpus or 0):
                raise HardwareError(
                    f"{device.name}: no room for {template}: "
                    f"{free.free_ai_cores} AI cores and {free.free_ai_cpus} AI CPUs are free"
                )
            vnpu_id = next(each for each in presets.vnpu_ids(number) if each not in self._vnpus(number))
            chips[number].vnpus[vnpu_id] = template
            return vnpu_id

    def destroy_vnpu(self, device: Device, vnpu_id: int) -> None:
        number = device.physical_id
        with self._call("destroy_vnpu", number), self._changing() as chips:
            if vnpu_id not in self._vnpus(number):
                raise HardwareError(f"{device.name}: there is no vNPU {vnpu_id}")
            self._refuse_if_held(device, vnpu_id, f"vNPU {vnpu_id}")
            if chips[number].vnpus.pop(vnpu_id, None) is None:
                chips[number].destroyed.append(vnpu_id)

    def is_shared(self, device: Device) -> bool:
        with self._call("is_shared", device.physical_id):
            return self._chips[device.physical_id].shared

    def set_shared(self, device: Device, shared: bool) -> None:
        number = device.physical_id
        with self._call("set_shared", number), self._changing() as chips:
            dies = self._card(number) if device.series == "910C" else (number,)
            self._refuse_if_a_die_is_dead(dies)
            for each in dies:
                if chips[each].shared != shared:
                    self._refuse_if_held(device, each, f"npu-{each}")
                chips[each].shared = shared

    def reset(self, device: Device) -> None:
        with self._call("reset", device.physical_id), self._changing() as chips:
            self._containers.by_device(fresh=True)
            group = presets.reset_group(self._scenario.preset, self._scenario.count, device.physical_id)
            self._refuse_if_a_die_is_dead(group)
            for number in group:
                if self._processes(number):
                    raise NotAttemptedError(f"{device.name}: cannot reset while npu-{number} runs a process")
                behaviour = self._scenario.behaviour(number, self._elapsed)
                chips[number] = ChipState(
                    destroyed=[vnpu.id for vnpu in behaviour.vnpus if vnpu.id],
                    resets=chips[number].resets + 1,
                    cured=_fault(behaviour) if behaviour.reset_cures else None,
                )

    @contextlib.contextmanager
    def _call(self, name: str, number: int | None = None) -> Iterator[None]:
        """Load the scenario and the state, and inject the fault that is set for this call."""
        fault = self._call_fault(name, number)
        if number is not None and name not in ("describe", "read", "reset") and self._is_dead(number):
            raise DeadDieError(f"npu-{number}")
        time.sleep(fault.delay)
        if not fault.after_effect:
            self._inject(name, number, self._call_fault(name, number) if fault.delay else fault)
        yield
        if fault.after_effect:
            self._inject(name, number, fault)

    def _call_fault(self, name: str, number: int | None) -> CallFault:
        loaded = self._source.current()
        self._scenario, self._elapsed = loaded.scenario, loaded.elapsed
        if number is None:
            return self._scenario.calls.get(name, CallFault())
        if number >= self._scenario.count:
            raise HardwareError(f"npu-{number}: no such device")
        self._chips = self._state.read()
        if self._chips[number].cured not in (None, _fault(self._scenario.behaviour(number, self._elapsed))):
            with self._changing() as chips:  # that fault has passed, so it can strike again
                chips[number].cured = None
        return self._behaviour(number).calls.get(name, CallFault())

    def _inject(self, name: str, number: int | None, fault: CallFault) -> None:
        while fault.outcome == "hang":
            time.sleep(HANG_POLL_SECONDS)
            fault = self._call_fault(name, number)
        what = name if number is None else f"npu-{number}: {name}"
        if fault.outcome == "crash":
            os.kill(os.getpid(), signal.SIGKILL)  # unlike a real segfault, it leaves no core file
        if fault.outcome == "error":
            raise HardwareError(f"{what} failed: simulated error")
        if fault.outcome == "busy":
            raise BusyError(f"{what} failed: the simulated chip is busy")
        if fault.outcome == "unsupported":
            raise UnsupportedError(f"{what} is not supported by this simulated driver")

    @contextlib.contextmanager
    def _changing(self) -> Iterator[Chips]:
        with self._state.changing() as self._chips:
            yield self._chips

    def _write_stand_ins(self) -> None:
        if not self._options.state_dir.is_dir():  # only a driver needs them, and it has made its directory
            return
        scenario = self._scenario
        addresses = [self._placed(number).device_ip for number in range(scenario.count)]
        try:
            with self._state.locked():
                root = self._options.stand_in_root
                fake_files.write(root, addresses, scenario.driver_version, scenario.missing_files)
        except HardwareError as error:
            if os.access(self._options.state_dir, os.W_OK):
                warnings.warn(f"{error}; pods cannot start on simulated chips", stacklevel=1)

    def _refuse_if_held(self, device: Device, number: int, what: str) -> None:
        if holders := self._containers.by_device(fresh=True).get(number):
            raise BusyError(f"{device.name}: resource occupied: process {holders[0].pid} holds {what}")

    def _device(self, number: int) -> Device:
        scenario = self._scenario
        device = presets.device(scenario.preset, scenario.count, number, scenario.driver_version)
        setup = Setup(
            single_dies=scenario.single_die,
            chips_on_card=scenario.preset.chips_per_card,
            has_dead_sibling=any(map(self._is_dead, self._card(number))),
            shows_vnpu_support=scenario.vnpu_support,
        )
        return with_limits(device, setup)

    def _is_dead(self, number: int) -> bool:
        return self._scenario.behaviour(number, self._elapsed).dead

    def _refuse_if_a_die_is_dead(self, numbers: Sequence[int]) -> None:
        check_whole_card(next(filter(self._is_dead, numbers), None), "change")

    def _limits(self, number: int) -> Partitioning:
        limits = self._device(number).partitioning
        assert limits is not None
        return limits

    def _card(self, number: int) -> range:
        size = self._scenario.preset.chips_per_card
        return range(number - number % size, min(number - number % size + size, self._scenario.count))

    def _behaviour(self, number: int) -> Behaviour:
        behaviour = self._scenario.behaviour(number, self._elapsed)
        if self._chips[number].cured == _fault(behaviour):
            errors = behaviour.old_double_bit_errors + behaviour.double_bit_errors
            behaviour = replace(behaviour, double_bit_errors=0, old_double_bit_errors=errors)
            return replace(behaviour, health=Health.OK, fault_codes=(), calls={})
        return behaviour

    def _vnpus(self, number: int) -> dict[int, str]:
        chip = self._chips[number]
        declared = self._behaviour(number).vnpus
        return {
            each.id: each.template for each in declared if each.id and each.id not in chip.destroyed
        } | chip.vnpus

    def _processes(self, number: int) -> list[DeclaredProcess]:
        real = self._containers.by_device()
        return [
            *self._behaviour(number).processes,
            *(DeclaredProcess(each.pid, each.memory_bytes) for each in real.get(number, ())),
            *(
                DeclaredProcess(each.pid, each.memory_bytes, vnpu_id=vnpu_id)
                for vnpu_id in self._vnpus(number)
                for each in real.get(vnpu_id, ())
            ),
        ]

    def _load(self, number: int) -> float:
        processes = self._processes(number)
        load = readings.load_of([each for each in processes if each.vnpu_id is None])
        for vnpu in self._partitions(number).vnpus:
            inside = readings.load_of([each for each in processes if each.vnpu_id == vnpu.id])
            load += inside * (vnpu.ai_cores or 0) / self._scenario.preset.ai_cores
        return readings.chip_load(self._behaviour(number), number, load)

    def _partitions(self, number: int) -> Partitions:
        limits = self._limits(number)
        templates = {template.name: template for template in limits.templates}
        held = {vnpu.id for vnpu in self._behaviour(number).vnpus if vnpu.in_use}
        measured = self._scenario.preset.series == "310P"
        vnpus = []
        for vnpu_id, name in sorted(self._vnpus(number).items()):
            if name not in templates:
                raise HardwareError(f"{self._state.path} holds another model's vNPUs; delete it")
            inside = [each for each in self._processes(number) if each.vnpu_id == vnpu_id]
            total = int(templates[name].memory_bytes * USABLE_VNPU_MEMORY)
            vnpus.append(
                Vnpu(
                    id=vnpu_id,
                    template=name,
                    in_use=bool(inside) or vnpu_id in held,
                    ai_cores=templates[name].ai_cores,
                    ai_cpus=templates[name].ai_cpus,
                    memory_total_bytes=total,
                    memory_used_bytes=min(total, sum(p.memory_bytes for p in inside)) if measured else None,
                    utilization_ratio=readings.load_of(inside) if measured else None,
                )
            )
        return Partitions(
            tuple(vnpus),
            max(0, limits.ai_cores - sum(vnpu.ai_cores or 0 for vnpu in vnpus)),
            max(0, limits.ai_cpus - sum(vnpu.ai_cpus or 0 for vnpu in vnpus)),
        )
