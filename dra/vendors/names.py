"""Finds the vendors' names in Kubernetes, for code that runs away from the nodes and loads no backend."""

import functools
import importlib
import importlib.util
import pkgutil
from dataclasses import dataclass

from dra import vendors


@dataclass(frozen=True, slots=True, kw_only=True)
class VendorNames:
    """How one vendor's chips appear in the cluster. It is `NAMES` in the vendor's own names.py."""

    driver: str
    resource_domain: str
    model_attribute: str  # of a device in a ResourceSlice
    metric_label: str  # `Device.vendor`, which is the label `vendor` of npu_device_info
    model_prefix: str = ""  # a brand that some of its models' names start with, and people leave out
    has_soft_shares: bool = False


@functools.cache
def vendor_names() -> tuple[VendorNames, ...]:
    folders = (each.name for each in pkgutil.iter_modules(vendors.__path__) if each.ispkg)
    modules = filter(importlib.util.find_spec, (f"{__package__}.{each}.names" for each in folders))
    return tuple(importlib.import_module(each).NAMES for each in modules)
