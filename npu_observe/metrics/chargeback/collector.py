"""The ledger as counters that Prometheus can sum over any period.

A counter that falls by a hair reads as a reset, and its whole value is then counted again. So only
values that are safely on disk are shown, and a crash cannot take back what a scrape has seen.
"""

import asyncio
import contextlib
import json
import logging
import math
from collections.abc import Iterable, Mapping
from pathlib import Path

from dra.model.node import NodeState
from dra.model.options import DriverMode, NodeOptions
from dra.util.files import write_atomically
from npu_observe.attribution.claims import ClaimUsage
from npu_observe.attribution.snapshot import UsageSnapshot
from npu_observe.metrics.chargeback.accounts import Account, Balance, Ledger
from npu_observe.metrics.exposition import Family, MetricWriter
from npu_observe.state_lock import StateLock

logger = logging.getLogger(__name__)

ALLOCATED = Family("npu_allocated_device_seconds_total", "Device time held, from prepare to unprepare.")
USED = Family("npu_used_device_seconds_total", "AI core use summed over the time in which it was known.")
UNMEASURED = Family("npu_unmeasured_device_seconds_total", "Device time held while core use was unknown.")
SAVED = Family("npu_observe_chargeback_saved", "0 while the chargeback counters cannot be written to disk.")

FILE_NAME = "chargeback.json"
_VERSION = 1
_ZERO_SAMPLES = 12  # a minute by default, for the second Prometheus of a pair
_IDLE_SECONDS = 3600
_UNSCRAPED_IDLE_SECONDS = 24 * 3600


class ChargebackCollector:
    def __init__(self, options: NodeOptions, now: float) -> None:
        self.ledger = Ledger(opened_at=now)
        self._path = options.state_dir / FILE_NAME
        self.lock = StateLock(options)
        self._zero_seconds = _ZERO_SAMPLES * options.interval
        # Even an empty file tells the next run from when to charge; an observer leaves no needless trace.
        self._unsaved = options.driver != DriverMode.OBSERVE_ONLY
        self._save_failed = False
        self._on_disk: Mapping[Account, Balance] = {}
        self._zero_since: dict[Account, float] = {}
        self._zeros_offered: list[Account] = []
        self._zeros_scraped: set[Account] = set()
        self._scraped_at = 0.0

    def load(self) -> None:
        self.lock.take()
        if not self.lock.is_ours():
            return
        try:
            self.ledger = _decode(self._path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return
        except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            kept = self._path.with_suffix(".damaged")
            logger.warning(
                "%s is unreadable (%r); kept as %s, counters restart at 0", self._path, error, kept
            )
            with contextlib.suppress(OSError):
                self._path.replace(kept)
        self._on_disk = self.ledger.copy_balances()

    def advance(self, state: NodeState, usages: Iterable[ClaimUsage]) -> None:
        now = state.taken_at
        self.ledger.advance(state, usages)
        for account, balance in list(self.ledger.balances.items()):
            if not balance.announced:
                waited = now - self._zero_since.setdefault(account, now)
                if account in self._zeros_scraped and waited >= self._zero_seconds:
                    balance.announced, balance.active_at = True, now
                    self._forget_zero(account)
            seen_idle = balance.announced and self._scraped_at - balance.active_at > _IDLE_SECONDS
            if seen_idle or now - balance.active_at > _UNSCRAPED_IDLE_SECONDS:
                del self.ledger.balances[account]
                self._forget_zero(account)

    def _forget_zero(self, account: Account) -> None:
        self._zero_since.pop(account, None)
        self._zeros_scraped.discard(account)

    def collect(self, snapshot: UsageSnapshot, writer: MetricWriter) -> None:
        self._zeros_offered = []
        for account, balance in self.ledger.balances.items():
            on_disk = self._on_disk.get(account, Balance())
            shown = on_disk if on_disk.announced and balance.announced else Balance()
            if not balance.announced:
                self._zeros_offered.append(account)
            scope = writer.about(namespace=account.namespace, mode=account.mode, model=account.model)
            scope.add(ALLOCATED, round(shown.allocated, 3))
            scope.add(USED, round(shown.used, 3))
            scope.add(UNMEASURED, round(shown.unmeasured, 3))
        writer.add(SAVED, not self._save_failed)

    def scraped(self, now: float) -> None:
        """What `collect` last wrote has been served."""
        self._scraped_at = now
        if self._zeros_offered:
            self._zeros_scraped.update(self._zeros_offered)
            self._zeros_offered = []

    async def save(self, now: float) -> None:
        """One call at a time."""
        balances = self.ledger.copy_balances()
        if balances == self._on_disk and not self._unsaved:
            return
        try:
            if not self.lock.is_ours():
                raise PermissionError("a driver uses this directory, so give this daemon its own --state-dir")
            await asyncio.to_thread(_write, self._path, _encode(self.ledger, now))
        except OSError as error:
            if not self._save_failed:
                logger.warning("cannot write %s: %s; a restart would lose chargeback", self._path, error)
            self._save_failed = self._unsaved = True
        else:
            self._save_failed = self._unsaved = False
        self._on_disk = balances  # also after a failure: frozen counters would be the greater harm


def _write(path: Path, data: bytes) -> None:
    write_atomically(path, data, durable=True, mode=0o600)


def _encode(ledger: Ledger, now: float) -> bytes:
    accounts = [
        {
            **account._asdict(),
            "allocated": balance.allocated,
            "used": balance.used,
            "unmeasured": balance.unmeasured,
            "active_at": balance.active_at,
            "announced": balance.announced,
        }
        for account, balance in ledger.balances.items()
    ]
    document = {"version": _VERSION, "saved_at": now, "accounts": accounts, "claims": ledger.charged_until}
    return json.dumps(document, separators=(",", ":")).encode()


def _seconds(value: object) -> float:
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{value!r} is not a number of seconds")
    return float(value)


def _decode(data: bytes) -> Ledger:
    document = json.loads(data)
    if document["version"] != _VERSION:
        raise ValueError(f"format version {document['version']!r} is not known")
    return Ledger(
        opened_at=_seconds(document["saved_at"]),
        balances={
            Account(*(str(entry[name]) for name in Account._fields)): Balance(
                allocated=_seconds(entry["allocated"]),
                used=_seconds(entry["used"]),
                unmeasured=_seconds(entry["unmeasured"]),
                active_at=_seconds(entry["active_at"]),
                announced=bool(entry["announced"]),
            )
            for entry in document["accounts"]
        },
        charged_until={uid: _seconds(until) for uid, until in document["claims"].items()},
    )
