"""Reads the variables by which ascend-docker-runtime gives chips to a container."""

import re
from collections.abc import Mapping

from dra.model.holders import NamedDevices

_ENTRY = re.compile(r"(?:(?:Ascend\w+|npu)-([0-9]{1,4})|([0-9]{1,4})(?:\s*-\s*([0-9]{1,3}))?)")


def named_devices(env: Mapping[str, str]) -> NamedDevices:
    """A value that the runtime would refuse, such as `all`, names nothing."""
    numbers: list[int] = []
    for entry in env.get("ASCEND_VISIBLE_DEVICES", "").split(","):
        if not (match := _ENTRY.fullmatch(entry.strip())):
            return NamedDevices()
        first = int(match[1] or match[2])
        numbers += range(first, int(match[3] or first) + 1)
    if "VIRTUAL" in env.get("ASCEND_RUNTIME_OPTIONS", "") and not env.get("ASCEND_VNPU_SPECS"):
        return NamedDevices(vnpu_ids=tuple(numbers))
    return NamedDevices(physical_ids=tuple(numbers), template=env.get("ASCEND_VNPU_SPECS") or None)
