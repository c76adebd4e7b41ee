"""Works out which chips other Ascend device plugins gave a container.

Kubelet's ids are not always the answer. Volcano and HAMi choose the chips in their schedulers and write them
in the pod's annotations, and their plugins then ignore the ids that kubelet chose.
"""

import dataclasses
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from dra.hardware.vendor import listed_devices
from dra.model.claims import Share
from dra.model.devices import MIB, Device, Mode
from dra.model.holders import HeldDevices, Holder
from dra.model.pods import Pod

REAL_DEVICES = "huawei.com/AscendReal"
_HAMI_MODE = "huawei.com/vnpu-mode"
_HAMI_ID = re.compile(r"[0-9A-F]{8}(-[0-9A-F]{8}){4}-\d+")  # a chip's VDIE id, and a serial number
_HAMI_RECORD = re.compile(r'\s*\[\s*\{.*"UUID"', re.DOTALL)
_TEMPLATE = re.compile(r"\w{0,32}", re.ASCII)


def held_devices(
    holder: Holder, pod: Pod | None, known: Mapping[str, Share], devices: Mapping[str, Device]
) -> HeldDevices:
    ids = tuple(sorted(holder.device_ids))
    if ids and all(map(_HAMI_ID.fullmatch, ids)):
        return _from_hami(holder, pod, known, devices)
    real = tuple(sorted(each.strip() for each in (pod.annotation(REAL_DEVICES) if pod else "").split(",")))
    if not all(each in known for each in real):
        return _from_kubelet(ids, known)
    if len(real) == len(ids):
        return listed_devices(real, known)
    # The annotation covers all of the pod's containers, so it can only confirm kubelet's ids.
    held, chips = _from_kubelet(ids, known), {known[each].device for each in real}
    if not held.problem and chips.issuperset(share.device for share in held.shares):
        return held
    problem = f"its {REAL_DEVICES} annotation does not say which part it got"
    return HeldDevices(ids, problem=problem, candidates=tuple(sorted(chips)))


def _from_kubelet(ids: Sequence[str], known: Mapping[str, Share]) -> HeldDevices:
    """Huawei's plugin offers a soft-shared chip as 100 ids, `<the chip's id>-<n>`, one for each percent."""
    parts = {each: chip for each in ids if each not in known and (chip := each.rpartition("-")[0]) in known}
    held = listed_devices([each for each in ids if each not in parts], known)
    soft = (
        dataclasses.replace(known[chip], mode=Mode.SOFT, core_ratio=percent / 100, memory_bytes=None)
        for chip, percent in Counter(parts.values()).items()
    )
    return dataclasses.replace(held, ids=tuple(ids), shares=(*held.shares, *soft))


def _from_hami(
    holder: Holder, pod: Pod | None, known: Mapping[str, Share], devices: Mapping[str, Device]
) -> HeldDevices:
    ids = tuple(sorted(holder.device_ids))
    if pod is None:
        return HeldDevices(ids, problem="HAMi names the chips only in the pod, which we have not read")
    whole = {devices[each.device].uuid or "": each for each in known.values() if each.mode is Mode.FULL}
    shares = []
    for entry in _hami_entries(holder, pod):
        chip = entry.get("UUID")
        if not (chip and isinstance(chip, str) and chip in whole):
            return HeldDevices(ids, problem="HAMi's annotation names a VDIE id that no chip here reports")
        shares.append(_hami_share(entry, pod, whole[chip], devices[whole[chip].device]))
    if len(shares) != len(ids):
        return HeldDevices(ids, problem="the pod has no annotation of HAMi's that fits its containers")
    return HeldDevices(ids, tuple(shares))


def _hami_entries(holder: Holder, pod: Pod) -> list[dict[str, Any]]:
    """Return the container's part of a JSON list that has each device of each container, in order.

    The annotation's name follows HAMi's configuration, so the list is found by its shape.
    """
    text = next((value for _, value in pod.annotations if _HAMI_RECORD.match(value)), "")
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError):
        return []
    if not all(isinstance(each, dict) for each in entries):
        return []
    # Not every release of HAMi gives devices to init containers.
    for containers in (pod.containers, [each for each in pod.containers if not each.init]):
        counts = {each.name: dict(each.resources).get(holder.resource_name, 0) for each in containers}
        if sum(counts.values()) == len(entries) and holder.container in counts:
            start = sum(list(counts.values())[: list(counts).index(holder.container)])
            return list(entries[start : start + counts[holder.container]])
    return []


def _hami_share(entry: Mapping[str, Any], pod: Pod, whole: Share, device: Device) -> Share:
    mebibytes, percent = _amount(entry.get("memory")), _amount(entry.get("core"))
    memory = mebibytes and min(mebibytes * MIB, device.memory_total_bytes or mebibytes * MIB)
    if pod.annotation(_HAMI_MODE) == "hami-core":
        cores = percent and min(percent, 100) / 100  # a share that asks for no cores has no core quota
        return dataclasses.replace(whole, mode=Mode.SOFT, core_ratio=cores, memory_bytes=memory)
    name = entry.get("temp")
    if not name:
        return whole
    name = name if isinstance(name, str) and _TEMPLATE.fullmatch(name) else None
    share = dataclasses.replace(whole, mode=Mode.HARD, template=name, core_ratio=None, memory_bytes=memory)
    chip = device.partitioning
    if chip and (template := next((each for each in chip.templates if each.name == name), None)):
        cores = template.ai_cores / chip.ai_cores
        return dataclasses.replace(share, core_ratio=cores, memory_bytes=template.memory_bytes)
    return share


def _amount(value: object) -> int | None:
    return value if type(value) is int and 0 < value < 2**31 else None
