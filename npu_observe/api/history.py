"""Renders the chips' history as JSON."""

from collections import Counter
from collections.abc import Sequence

from dra.model.node import NodeState
from npu_observe.history.entries import HistoryEntry
from npu_observe.history.observer import HistoryObserver

Document = dict[str, object]


def known_devices(history: HistoryObserver, state: NodeState) -> list[str]:
    """The node's chips, then those that are gone but have a history."""
    names = [chip.device.name for chip in state.devices]
    return list(dict.fromkeys([*names, *(entry.device for entry in history.entries() if entry.device)]))


def named_device(text: str, known: Sequence[str]) -> str | None:
    """As for `cordon`, a number stands for the chip whose name ends in it."""
    return next((name for name in known if text in (name, name.rpartition("-")[2])), None)


def history_document(
    history: HistoryObserver, state: NodeState, device: str | None, limit: int | None
) -> Document:
    """The limit is for each chip, so that one chip's many entries do not hide another's few."""
    seen: Counter[str | None] = Counter()
    entries = []
    for entry in history.entries():
        if device is None or entry.device in (None, device):
            seen[entry.device] += 1
            if limit is None or seen[entry.device] <= limit:
                entries.append(_entry(entry))
    counts = {name: count for name, count in seen.items() if name}
    return {
        "node": state.name,
        "driver": state.driver,
        "saved": history.saved,
        "counts": counts,
        "entries": entries,
    }


def _entry(entry: HistoryEntry) -> Document:
    pods = [
        {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid or None, "owner": pod.owner or None}
        for pod in entry.pods or ()
    ]
    return {
        "time": entry.time,
        "device": entry.device,
        "kind": entry.kind,
        "reason": entry.reason,
        "message": entry.message,
        "warning": entry.warning,
        "pods": None if entry.pods is None else pods,
    }
