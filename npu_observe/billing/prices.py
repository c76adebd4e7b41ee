"""Parses the prices of device-hours by model, and puts them on a report."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from dra.util.errors import InputError
from dra.util.wording import some
from dra.vendors.names import vendor_names
from npu_observe.billing.report import Report

_ANY_MODEL = ""
_PRICE = re.compile(r"(?:([^=]*[^=\s])\s*=\s*)?([0-9]{1,12}(?:\.[0-9]*)?|\.[0-9]+)")


def _key(model: str) -> str:
    """Chips report both `910B4` and `Ascend910C`, and people write either."""
    key = re.sub(r"[\s_-]", "", model.lower())
    for vendor in vendor_names():
        key = key.removeprefix(vendor.model_prefix.lower())
    return key or model


def parse_prices(texts: Iterable[str]) -> dict[str, float]:
    """Each text is MODEL=PRICE, or a bare PRICE for all other models."""
    prices: dict[str, float] = {}
    for text in texts:
        if text.count("=") > 1 or not (match := _PRICE.fullmatch(text.strip())):
            raise InputError(f"--price: {text[:40]!r} is not like 910B4=2.50; give it once for each model")
        model = match[1] or _ANY_MODEL
        if _key(model) in map(_key, prices):
            raise InputError(f"--price: {model or 'the price of other models'} is given twice")
        prices[model] = float(match[2])
    return prices


def priced(report: Report, prices: Mapping[str, float]) -> Report:
    by_key = {_key(model): price for model, price in prices.items()}
    rows = [
        replace(row, price=by_key.get(_key(row.name), by_key.get(_ANY_MODEL))) for row in report.namespaces
    ]
    report = replace(report, namespaces=rows, is_priced=True)
    if unpriced := sorted({row.name for row in rows if row.price is None}):
        report = report.noting(f"--price gives no price for {some(unpriced)}, so the total cost is unknown")
    seen = {_key(row.name) for row in rows}
    if unused := [model for model in prices if model and _key(model) not in seen]:
        report = report.noting(f"no chip of the model {some(unused)} was held, so its price is not used")
    return report
