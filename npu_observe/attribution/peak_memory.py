"""Tracks the peak memory of each claim, for its trace."""

from npu_observe.attribution.snapshot import UsageSnapshot


class PeakMemory:
    """Remembers the most memory that each claim has used, over all its chips at once."""

    def __init__(self) -> None:
        self._bytes: dict[str, int] = {}  # by claim UID
        self._ended: dict[str, int] = {}  # a sample can come between a claim's end and the report of it

    def sample(self, snapshot: UsageSnapshot) -> None:
        used: dict[str, int | None] = {}
        for usage in snapshot.usages:
            uid, here = usage.claim.ref.uid, usage.memory_used_bytes
            elsewhere = used.get(uid, 0)
            used[uid] = None if here is None or elsewhere is None else here + elsewhere
        self._ended = {uid: self._bytes.pop(uid) for uid in self._bytes.keys() - used.keys()}
        for uid, total in used.items():
            if total is not None:
                self._bytes[uid] = max(total, self._bytes.get(uid, 0))

    def get(self, claim_uid: str) -> int | None:
        return self._bytes.get(claim_uid, self._ended.get(claim_uid))

    def forget(self, claim_uid: str) -> None:
        """A standalone claim can be used again before the next sample."""
        self._bytes.pop(claim_uid, None)
        self._ended.pop(claim_uid, None)
