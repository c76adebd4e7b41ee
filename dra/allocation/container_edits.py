"""What each share puts into a container."""

from collections.abc import Mapping, Sequence

from dra.allocation.records import Record
from dra.hardware.vendor import Vendor
from dra.model.claims import Share
from dra.model.container_edits import ContainerEdits
from dra.model.devices import Device, Mode


def share_edits(
    record: Record, share: Share, devices: Mapping[str, Device], vendor: Vendor
) -> ContainerEdits:
    device = devices[share.device]
    if record.runtime_vnpus and share.mode is Mode.HARD and not share.admin:
        specs = ContainerEdits(env=(("ASCEND_VNPU_SPECS", share.template or ""),))
        return vendor.set_edits([device], (), None) + specs
    # The last value of a variable wins, so each share carries the list for all that come with it.
    together: Sequence[Share] = [
        other for other in record.claim.shares if record.one_device_list or other.request == share.request
    ]
    chips = list({each.device: devices[each.device] for each in together if each.vnpu_id is None}.values())
    vnpu_ids = [each.vnpu_id for each in together if each.vnpu_id is not None]
    return vendor.device_edits(device, share.vnpu_id) + vendor.set_edits(
        chips, vnpu_ids, record.claim.group_id
    )
