"""Finds the vendors' names in Kubernetes, for code that runs away from the nodes and loads no backend."""

import functools
import importlib
import importlib.util
import pkgutil
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True, kw_only=True)
class VendorNames:
    """How one vendor's chips appear in the API server. It is `NAMES` in the vendor's own names.py."""

    driver: str
    resource_domain: str
    model_attribute: str  # of a device in a ResourceSlice


@functools.cache
def vendor_names() -> tuple[VendorNames, ...]:
    folders = (each.name for each in pkgutil.iter_modules([str(Path(__file__).parent)]) if each.ispkg)
    modules = filter(importlib.util.find_spec, (f"{__package__}.{each}.names" for each in folders))
    return tuple(importlib.import_module(each).NAMES for each in modules)
