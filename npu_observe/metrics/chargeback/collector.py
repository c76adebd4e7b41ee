"""Exports the chargeback accounts as counters that Prometheus can sum over any period.

A counter that falls by a hair reads as a reset, and its whole value is then counted again. So a scrape
shows only what is safely on disk, and a crash cannot take back what it has seen.
"""

import asyncio
import contextlib
import logging
from collections.abc import Mapping

from dra.model.options import DriverMode, NodeOptions
from dra.util.clock import Clock
from dra.util.files import write_atomically
from npu_observe.attribution.snapshot import UsageSnapshot
from npu_observe.metrics.chargeback import file_format
from npu_observe.metrics.chargeback.accounts import Account, Balance, Ledger
from npu_observe.metrics.exposition import Family, MetricWriter
from npu_observe.metrics.timeline import Timeline
from npu_observe.state_lock import StateLock

logger = logging.getLogger(__name__)

ALLOCATED = Family("npu_allocated_device_seconds_total", "Device time held, from prepare to unprepare.")
USED = Family("npu_used_device_seconds_total", "AI core use summed over the time in which it was known.")
UNMEASURED = Family("npu_unmeasured_device_seconds_total", "Device time held while core use was unknown.")
SAVED = Family("npu_observe_chargeback_saved", "0 while the chargeback counters cannot be written to disk.")

_ZERO_SAMPLES = 12  # a minute by default, for the second Prometheus of a pair
_IDLE_SECONDS = 3600
_UNSCRAPED_IDLE_SECONDS = 24 * 3600


class ChargebackCollector:
    """Saves the ledger, writes the saved balances as counters, and decides when each starts and ends."""

    def __init__(self, options: NodeOptions, clock: Clock) -> None:
        self._timeline = Timeline(clock)
        self._boot_id = clock.boot_id()
        self.ledger = Ledger(self._timeline)
        self.lock = StateLock(options)
        self._path = options.state_dir / file_format.FILE_NAME
        self._zero_seconds = _ZERO_SAMPLES * options.interval
        # Even an empty file tells the next run from when to charge; an observer leaves no needless trace.
        self._unsaved = options.driver != DriverMode.OBSERVE_ONLY
        self._save_failed = False
        self._on_disk: Mapping[Account, Balance] = {}
        self._changed_at: dict[Account, float] = {}  # on disk
        self._zero_since: dict[Account, float] = {}
        self._zeros_offered: list[Account] = []
        self._zeros_scraped: set[Account] = set()
        self._scraped_at = 0.0

    def load(self) -> None:
        self.lock.take()
        if not self.lock.is_ours():
            return
        try:
            self.ledger = file_format.decode(self._path.read_bytes(), self._timeline, self._boot_id)
        except (FileNotFoundError, NotADirectoryError):
            return
        except (
            OSError,
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            OverflowError,
            RecursionError,
        ) as error:
            kept = self._path.with_suffix(".damaged")
            logger.warning(
                "%s is unreadable (%r); kept as %s, counters restart at 0", self._path, error, kept
            )
            with contextlib.suppress(OSError):
                self._path.replace(kept)
        self._show(self.ledger.copy_balances())

    def advance(self, snapshot: UsageSnapshot) -> None:
        self.ledger.advance(snapshot)
        now = self._timeline.now()
        in_use = {
            account for meter in self.ledger.meters.values() if meter.confirmed for account in meter.rates
        }
        for account, balance in list(self.ledger.balances.items()):
            if account in self._zeros_scraped and now - self._zero_since[account] >= self._zero_seconds:
                balance.announced = True
            if account not in in_use and balance == self._on_disk.get(account):
                changed_at = self._changed_at[account]
                seen_idle = balance.announced and self._scraped_at - changed_at > _IDLE_SECONDS
                if seen_idle or now - changed_at > _UNSCRAPED_IDLE_SECONDS:
                    del self.ledger.balances[account]

    def collect(self, snapshot: UsageSnapshot, writer: MetricWriter) -> None:
        self._zeros_offered = list(self._zero_since)
        for account, balance in self._on_disk.items():
            shown = balance if balance.announced else Balance()
            scope = writer.about(namespace=account.namespace, mode=account.mode, model=account.model)
            scope.add(ALLOCATED, round(shown.allocated, 3))
            scope.add(USED, round(shown.used, 3))
            scope.add(UNMEASURED, round(shown.unmeasured, 3))
        writer.add(SAVED, not self._save_failed)

    def scraped(self) -> None:
        """Note that what `collect` last wrote has been served."""
        self._scraped_at = self._timeline.now()
        self._zeros_scraped.update(account for account in self._zeros_offered if account in self._zero_since)
        self._zeros_offered = []

    async def save(self) -> None:
        """Write the ledger, and only then let scrapes see it. Calls must not overlap."""
        balances = self.ledger.copy_balances()
        if balances == self._on_disk and not self._unsaved:
            return
        try:
            if not self.lock.is_ours():
                self._show({})  # the driver exports these counters now
                raise PermissionError("a driver uses this directory, so give this daemon its own --state-dir")
            data = file_format.encode(self.ledger, self._timeline, self._boot_id)
            await asyncio.to_thread(write_atomically, self._path, data, durable=True, mode=0o600)
        except OSError as error:
            if not self._save_failed:
                logger.warning("cannot write %s: %s; chargeback counters stand still", self._path, error)
            self._save_failed = self._unsaved = True
        else:
            self._save_failed = self._unsaved = False
            self._show(balances)

    def _show(self, balances: Mapping[Account, Balance]) -> None:
        now = self._timeline.now()
        self._changed_at = {
            account: self._changed_at[account] if balance == self._on_disk.get(account) else now
            for account, balance in balances.items()
        }
        self._zero_since = {
            account: self._zero_since.get(account, now)
            for account, balance in balances.items()
            if not balance.announced
        }
        self._zeros_scraped.intersection_update(self._zero_since)
        self._on_disk = balances
