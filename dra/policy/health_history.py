"""The health rules that depend on a chip's past. A rule's `reason` is empty while it is met."""

from dataclasses import dataclass, field

from dra.model.readings import Ecc
from dra.policy.config import DoubleBitRule, FlappingRule, LinkRule
from dra.util.wording import counted, duration

_MOST_FAULTS_KEPT = 1000  # the highest threshold that the configuration takes


@dataclass(slots=True)
class DoubleBitErrors:
    """Counts the errors since the chip started, apart from those that a person has accepted."""

    accepted: int = 0  # as a lifetime count, which no reset or reboot changes
    lifetime: int = 0
    reason: str = ""

    def update(self, ecc: Ecc | None, rule: DoubleBitRule) -> None:
        if not rule.enabled:
            self.reason = ""
        elif ecc:
            self.lifetime = max(ecc.lifetime_double_bit, ecc.double_bit)
            if self.lifetime < self.accepted:  # the chip was replaced, or its counts were cleared
                self.accepted = 0
            new = min(ecc.double_bit, self.lifetime - self.accepted)
            self.reason = f"its memory has {counted(new, 'new double-bit error')}" * (new >= rule.errors)

    def release(self) -> None:
        self.accepted, self.reason = max(self.accepted, self.lifetime), ""


@dataclass(slots=True)
class RoceLink:
    """Follows a chip's RoCE link. Times are monotonic."""

    was_up: bool = False
    reason: str = ""
    has_address: bool | None = None
    _up: bool | None = None  # as last seen
    _since: float = 0.0  # when it was first seen so
    _seen_at: float = 0.0
    _expected: bool = False
    _is_read: bool = False  # whether the port has been read since the daemon's start or the chip's reset
    _release_waits: bool = False  # for that reading

    def see(self, *, up: bool, now: float) -> None:
        if up != self._up:
            self._up, self._since = up, now
        self._seen_at = now

    def note_reading(self, *, has_address: bool | None) -> None:
        self._is_read = True
        if has_address is not None:
            self.has_address = has_address

    def forget_timing(self) -> None:
        self._up, self._is_read = None, False

    def judge(self, rule: LinkRule, now: float, *, node_is_cabled: bool) -> None:
        """Installers give addresses to ports that have no cable, so an address alone proves nothing."""
        if self._release_waits:
            self.release()
        self._expected = rule.enabled and (self.was_up or (bool(self.has_address) and node_is_cabled))
        is_unused = self.has_address is False and not self.was_up
        is_back = self._up and now - self._since >= rule.up_seconds
        if not rule.enabled or is_unused or is_back:
            self.reason = ""
        elif self._up is False and self._expected and self._seen_at - self._since >= rule.down_seconds:
            self.reason = "its RoCE link is down"

    @property
    def in_doubt(self) -> bool:
        """Tell whether the link was last seen to disagree with the verdict, or a release waits for it."""
        disagrees = bool(self._up) if self.reason else self._up is False and self._expected
        return disagrees or self._release_waits

    def release(self) -> None:
        """A person may have taken the cable out for good. A link that is up need not wait any longer."""
        self._release_waits = not self._is_read and (self.was_up or bool(self.reason))
        if self._release_waits:  # a link that has not been read may still be dead
            return
        self.was_up = self.was_up and bool(self._up)
        if self._up is not False or not self.has_address:
            self.reason = ""


@dataclass(slots=True)
class CurableFault:
    """Follows a fault that is below the level `fail`, but that a reset can cure. Times are monotonic."""

    is_due: bool = False  # for its reset
    _since: float | None = None
    _samples: int = 0  # regular ones in a row

    def see(self, delay: float | None, now: float, *, least_samples: int, extra: bool) -> None:
        """`delay` is how long the fault must last, or None if the chip has no such fault."""
        if delay is None:
            self.is_due, self._since, self._samples = False, None, 0
        elif not extra:
            self._since, self._samples = now if self._since is None else self._since, self._samples + 1
            self.is_due = self._samples >= least_samples and now - self._since >= delay

    def miss(self) -> None:
        """The chip's health is unknown, as during a reset. A fault that is seen again keeps its age."""
        self.is_due, self._samples = False, 0


@dataclass(slots=True)
class FaultCounts:
    """Counts a chip's faults, and keeps a chip out that has too many. Times are Unix seconds."""

    total: int = 0
    faults: list[float] = field(default_factory=list)
    link_faults: list[float] = field(default_factory=list)  # apart, because a switch is often to blame
    last_at: float = 0.0
    reason: str = ""

    def add(self, rule: FlappingRule, wall: float, *, of_link: bool = False) -> None:
        self.total += 1
        if not rule.enabled:
            return
        times, most = (self.link_faults, rule.link_faults) if of_link else (self.faults, rule.faults)
        recent = [min(at, wall) for at in times if wall - at < rule.window_seconds]
        times[:], self.last_at = [*recent, wall][-_MOST_FAULTS_KEPT:], wall
        if len(times) >= most:
            what = "its RoCE link went down" if of_link else "it failed"
            often = f"{counted(len(times), 'time')} in {duration(rule.window_seconds)}"
            self.reason = f"it is flapping: {what} {often}"

    def expire(self, rule: FlappingRule, wall: float) -> None:
        self.last_at = min(self.last_at, wall)  # the clock can step back
        if not rule.enabled or (self.reason and 0 < rule.release_seconds <= wall - self.last_at):
            self.release()

    def release(self) -> None:
        self.faults, self.link_faults, self.reason = [], [], ""
