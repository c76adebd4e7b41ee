"""Sets the flag that lets several containers open one chip. Callers hold the card's lock."""

from collections.abc import Callable, Iterable

from dra.allocation.records import Record
from dra.allocation.store import ClaimStore
from dra.hardware.workers.client import HardwareClient
from dra.model.devices import Device
from dra.model.reports import Step


def scope(device: Device, devices: Iterable[Device]) -> list[Device]:
    """Return those of the devices whose flag changes with this one's. A 910C has one flag for each card."""
    if device.series == "910C":
        return [other for other in devices if other.card_id == device.card_id]
    return [other for other in devices if other.name == device.name]


class ShareFlags:
    """Turns a share flag on for its first user and off after its last, unless it was on before."""

    def __init__(
        self, hardware: HardwareClient, store: ClaimStore, devices: Callable[[], Iterable[Device]]
    ) -> None:
        self._hardware = hardware
        self._store = store
        self._devices = devices

    async def read(self, device: Device) -> tuple[bool, bool]:
        """Whether the flag is on, and whether turning it off will be up to us."""
        is_on = await self._hardware.is_shared(device)
        ours = any(
            name in record.own_flags for name in self._scope(device) for record in self._store.on(name)
        )
        return is_on, ours or not is_on

    async def turn_on(self, device: Device, step: Step) -> None:
        with step.step("share_flag.set"):
            await self._hardware.set_shared(device, True)

    async def release(self, record: Record, device: Device, step: Step) -> None:
        needed = any(
            name in other.shared_devices and other.uid != record.uid and not other.releasing
            for name in self._scope(device)
            for other in self._store.on(name)
        )
        # A crash in the middle of a change can leave the two dies of a card with different flags.
        if not needed and any(
            [await self._hardware.is_shared(each) for each in scope(device, self._devices())]
        ):
            with step.step("share_flag.clear"):
                await self._hardware.set_shared(device, False)

    def _scope(self, device: Device) -> list[str]:
        return [other.name for other in scope(device, self._devices())]
