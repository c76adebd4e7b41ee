"""The list of vendors. No other module of the core imports one."""

from collections.abc import Iterable

from dra.hardware.backend import BackendSpec, HardwareOptions
from dra.hardware.vendor import Host
from dra.hardware.workers.client import HardwareClient
from dra.hardware.workers.pool import Limits
from dra.util.errors import InputError
from dra.vendors.ascend.spec import ASCEND
from dra.vendors.rebellions.spec import REBELLIONS
from dra.vendors.simulated.spec import SIMULATED
from dra.vendors.spec import VendorSpec

VENDORS = [
    ASCEND,
    REBELLIONS,
]


def for_device(name: str) -> VendorSpec | None:
    """Find the vendor by a device's name, which is all that the checkpoint has when no chip answers."""
    return next((each for each in VENDORS if name.rstrip("0123456789") == each.device_prefix), None)


def for_node(names: Iterable[str], options: HardwareOptions) -> VendorSpec:
    """Find the vendor of these devices. On a node that has none, take the first that is searched for."""
    searched = (each for each in VENDORS if set(each.backends) & set(backend_choices()[options.backend]))
    return next(filter(None, map(for_device, names)), None) or next(searched, VENDORS[0])


def backend_choices() -> dict[str, tuple[BackendSpec, ...]]:
    """Return the backends that each value of `--backend` tries."""
    real = tuple(backend for vendor in VENDORS for backend in vendor.backends)
    by_vendor = {vendor.name: vendor.backends for vendor in VENDORS}
    return {"auto": real, **by_vendor, **{backend.name: (backend,) for backend in (*real, SIMULATED)}}


def chosen_backends(options: HardwareOptions) -> tuple[BackendSpec, ...]:
    if options.simulate is not None and options.backend not in ("auto", SIMULATED.name):
        raise InputError(f"--simulate contradicts --backend {options.backend}; leave one out")
    return (SIMULATED,) if host(options).simulated else backend_choices()[options.backend]


def hardware_client(options: HardwareOptions, limits: Limits | None = None) -> HardwareClient:
    return HardwareClient(options, chosen_backends(options), limits)


def host(options: HardwareOptions) -> Host:
    simulated = options.simulate is not None or options.backend == SIMULATED.name
    return Host(options.stand_in_root if simulated else options.host_root, simulated)
