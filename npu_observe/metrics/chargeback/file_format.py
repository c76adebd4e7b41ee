"""Encodes and decodes chargeback.json.

The first release sets aside a file of any version but 1, which would restart the counters on a rollback.
So the version stays 1 and its keys keep their meaning. Minor version 1 adds the key `boot`, which that
release ignores, and leaves out when it saves.
"""

import json
import math
from typing import Any

from npu_observe.metrics.chargeback.accounts import Account, Balance, Ledger, Meter
from npu_observe.metrics.timeline import Timeline

FILE_NAME = "chargeback.json"
_VERSION, _MINOR_VERSION = 1, 1


def encode(ledger: Ledger, timeline: Timeline, boot_id: str) -> bytes:
    now = timeline.now()

    def unix(moment: float) -> float:
        return max(moment + timeline.offset, 0)

    accounts = [
        {
            **_labels(account),
            "allocated": balance.allocated,
            "used": balance.used,
            "unmeasured": balance.unmeasured,
            "active_at": unix(now),
            "announced": balance.announced,
        }
        for account, balance in ledger.balances.items()
    ]
    meters = {
        uid: {
            "charged_until": meter.charged_until,
            "prepared_at": meter.prepared_at,
            "rates": [{**_labels(account), "devices": rate} for account, rate in meter.rates.items()],
            "pods": list(meter.pods),
        }
        for uid, meter in ledger.meters.items()
    }
    document = {
        "version": _VERSION,
        "minor_version": _MINOR_VERSION,
        "saved_at": unix(now),
        "accounts": accounts,
        "claims": {uid: unix(meter.charged_until) for uid, meter in ledger.meters.items()},
        "boot": {"id": boot_id, "saved_at": now, "claims": meters},  # its times are monotonic
    }
    return json.dumps(document, separators=(",", ":")).encode()


def decode(data: bytes, timeline: Timeline, boot_id: str) -> Ledger:
    """Restore the balances, and the claims' meters too unless the node has rebooted since."""
    document = json.loads(data)
    if document["version"] != _VERSION:
        raise ValueError(f"format version {document['version']!r} is not known")
    ledger, saved_at, boot = Ledger(timeline), _number(document["saved_at"]), document.get("boot")
    ledger.balances = {
        _account(entry): Balance(
            allocated=_number(entry["allocated"]),
            used=_number(entry["used"]),
            unmeasured=_number(entry["unmeasured"]),
            announced=bool(entry["announced"]),
        )
        for entry in document["accounts"]
    }
    now, ledger.counted_until = timeline.now(), None
    if boot and boot["id"] and boot_id:
        if boot["id"] == boot_id and _number(boot["saved_at"]) <= now:
            ledger.meters = {uid: _meter(entry) for uid, entry in boot["claims"].items()}
            ledger.counted_until = _number(boot["saved_at"])
            timeline.recall(ledger.counted_until, saved_at)
    elif saved_at > timeline.offset:  # only the wall clock can tell that it was saved in this boot
        ledger.counted_until = min(saved_at - timeline.offset, now)
        ledger.meters = {
            uid: Meter(min(max(_number(until) - timeline.offset, 0), now))
            for uid, until in document["claims"].items()
        }
    return ledger


def _labels(account: Account) -> dict[str, str]:
    return {"namespace": account.namespace, "mode": account.mode, "model": account.model}


def _account(entry: dict[str, Any]) -> Account:
    return Account(str(entry["namespace"]), str(entry["mode"]), str(entry["model"]))


def _meter(entry: dict[str, Any]) -> Meter:
    return Meter(
        charged_until=_number(entry["charged_until"]),
        prepared_at=entry["prepared_at"],
        rates={_account(rate): _number(rate["devices"]) for rate in entry["rates"]},
        pods=dict.fromkeys(map(str, entry["pods"])),
    )


def _number(value: object) -> float:
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{value!r} is not a number of zero or more")
    return float(value)
