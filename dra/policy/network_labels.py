"""Names the super pod and the leaf switch of a node, from those of its chips."""

import hashlib
from collections.abc import Sequence

from dra.model.devices import Device

SUPER_POD_LABEL = "npu-observe.io/super-pod"
SWITCH_LABEL = "npu-observe.io/switch"


def network_labels(devices: Sequence[Device]) -> dict[str, str]:
    labels = {SUPER_POD_LABEL: super_pod(devices), SWITCH_LABEL: _switch(devices)}
    return {name: value for name, value in labels.items() if value is not None}


def super_pod(devices: Sequence[Device]) -> str | None:
    ids = {device.super_pod_id for device in devices} - {None}
    return str(ids.pop()) if len(ids) == 1 else None


def _switch(devices: Sequence[Device]) -> str | None:
    """Chips may reach several leaves. A part of that set would name another domain, so all must be known."""
    if any(device.device_ip and not device.switch_id for device in devices):
        return None
    ids = sorted({device.switch_id for device in devices if device.switch_id})
    if len(ids) > 1:
        return f"set-{hashlib.sha256(' '.join(ids).encode()).hexdigest()[:12]}"
    return ids[0] if ids else None
