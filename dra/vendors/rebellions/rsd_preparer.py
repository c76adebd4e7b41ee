"""Puts the Rebellions chips of each claim into one RSD group."""

import dataclasses

from dra.allocation.preparer import DevicePreparer
from dra.allocation.records import Record
from dra.model.allocations import Allocation
from dra.model.reports import Step
from dra.util.errors import HardwareError


def _members(record: Record) -> list[str]:
    return list(dict.fromkeys(share.device for share in record.claim.shares if not share.admin))


class RsdPreparer(DevicePreparer):
    """Changes a group only while one claim holds all of its chips."""

    def plan(self, record: Record, allocation: Allocation) -> Record:
        return dataclasses.replace(record, grouped=bool(_members(record)))

    async def prepare_claim(self, uid: str, step: Step) -> None:
        record = self.context.store.records[uid]
        if record.grouped and (number := await self._group(_members(record), step)) != record.claim.group_id:
            await self.context.store.save(uid, step, lambda now: now.with_claim(group_id=number))

    async def _group(self, members: list[str], step: Step) -> int:
        hardware, wanted = self.context.hardware, set(members)
        touched = {n: set(names) for n, names in (await hardware.groups()).items() if wanted & set(names)}
        for number, names in touched.items():
            if names == wanted:
                return number
            if not names <= wanted:
                raise HardwareError(
                    f"RSD group {number} also holds {', '.join(sorted(names - wanted))}, and is not ours; "
                    f"once it is idle, run `rbln-smi group -d {number}`"
                )
        with step.step("group.create"):
            for number in touched:
                await hardware.destroy_group(number)
            return await hardware.create_group(list(map(self.context.device, members)))

    async def release(self, record: Record, step: Step) -> None:
        """Find the group by its members, because its number is lost if the daemon dies while making it."""
        for number, names in (await self.context.hardware.groups()).items() if record.grouped else ():
            if set(names) == set(_members(record)):
                with step.step("group.destroy"):
                    await self.context.hardware.destroy_group(number)
