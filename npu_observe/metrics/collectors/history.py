"""Exports recent evictions and resets as times, from the history.

Prometheus would miss the first increase of a new counter, and a restart of the daemon would lose it.
"""

from collections.abc import Callable, Iterable

from npu_observe.attribution.snapshot import UsageSnapshot
from npu_observe.history.entries import HistoryEntry
from npu_observe.metrics.exposition import Family, MetricWriter

EVICTED = Family("npu_pod_evicted_timestamp_seconds", "When a pod was evicted from a chip, in the last hour.")
RESET = Family(
    "npu_device_last_reset_timestamp_seconds", "When the chip was last reset, or resets were given up."
)
EVICTION_SECONDS = 3600.0


class HistoryCollector:
    """Writes each recently evicted pod, and each chip's last reset."""

    def __init__(self, entries: Callable[[], Iterable[HistoryEntry]]) -> None:
        """`entries` gives the latest first."""
        self._entries = entries

    def collect(self, snapshot: UsageSnapshot, writer: MetricWriter) -> None:
        state = snapshot.state
        without_reset = {chip.device.name for chip in state.devices}
        evicted: set[tuple[str | None, str, str]] = set()  # a StatefulSet's pods reuse their names
        for entry in self._entries():
            if entry.kind == "reset" and entry.device in without_reset:
                without_reset.remove(entry.device)
                writer.add(RESET, entry.time, device=entry.device, outcome=_outcome(entry))
            elif entry.kind == "eviction" and state.taken_at - entry.time < EVICTION_SECONDS:
                for pod in entry.pods or ():
                    if (key := (entry.device, pod.namespace, pod.name)) not in evicted:
                        evicted.add(key)
                        scope = writer.about(device=entry.device, namespace=pod.namespace, pod=pod.name)
                        scope.add(EVICTED, entry.time, owner=pod.owner)


def _outcome(entry: HistoryEntry) -> str:
    if entry.reason == "ResetsExhausted":
        return "exhausted"
    return "error" if entry.warning else "success"
