"""Chooses chips that are close to each other."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence

from dra.model.devices import Device

_CLOSEST_FIRST: Sequence[Callable[[Device], Hashable]] = (
    lambda device: device.card_id,
    lambda device: (device.hccs_group, device.numa_node, device.pcie_root),
    lambda device: (device.hccs_group, device.numa_node),
    lambda device: device.hccs_group,
    lambda device: None,
)


def prefer(available: Mapping[str, Device], required: Sequence[str], size: int) -> list[str]:
    """Choose the tightest group that is large enough, and the smallest such, to keep large ones whole."""
    ids = sorted(available, key=lambda each: (available[each].physical_id, each))
    for key in reversed(_CLOSEST_FIRST):
        groups = defaultdict(list)
        for each in ids:
            groups[key(available[each])].append(each)
        fitting = [group for group in groups.values() if len(group) >= size and set(required) <= set(group)]
        if not fitting:  # it must span groups: take them whole, those already begun and the largest first
            ranked = sorted(groups.values(), key=lambda group: (not set(group) & set(required), -len(group)))
            ids = [each for group in ranked for each in group]
            break
        ids = min(fitting, key=len)
    return list(dict.fromkeys([*required, *ids]))[:size]
