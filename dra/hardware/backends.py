"""The backends by name. Each is imported only in the workers that run it."""

import importlib
from dataclasses import dataclass

from dra.hardware.backend import Backend, HardwareOptions
from dra.util.errors import InputError
from dra.vendors.ascend import install

SIMULATED = "simulated"
SEARCHES = {"auto": ("dcmi", "npu-smi", "rbln"), "ascend": ("dcmi", "npu-smi")}


@dataclass(frozen=True, slots=True)
class BackendSpec:
    name: str
    factory: str  # module:class
    slowness: float = 1.0  # scales time limits: a command-line tool takes seconds when all is well


SOURCES = {
    source.name: source
    for source in (
        BackendSpec("dcmi", "dra.vendors.ascend.dcmi:DcmiBackend"),
        BackendSpec("npu-smi", "dra.vendors.ascend.smi:SmiBackend", slowness=2),
        BackendSpec("rbln", "dra.vendors.rebellions.backend:RblnBackend", slowness=2),
        BackendSpec(SIMULATED, "dra.vendors.simulated.backend:SimulatedBackend"),
    )
}


def candidates(options: HardwareOptions) -> tuple[BackendSpec, ...]:
    """The backends to try, in order."""
    if options.backend not in SEARCHES | SOURCES:
        raise InputError(f"--backend: {options.backend!r} is unknown; use {', '.join(SEARCHES | SOURCES)}")
    if options.simulate is not None:
        if options.backend not in ("auto", SIMULATED):
            raise InputError(f"--simulate cannot be combined with --backend {options.backend}; drop one")
        return (SOURCES[SIMULATED],)
    return tuple(SOURCES[name] for name in SEARCHES.get(options.backend, (options.backend,)))


def environment(source: BackendSpec, options: HardwareOptions) -> dict[str, str]:
    """What a worker must be started with: the dynamic loader reads its search path only once."""
    return install.environment(options) if source.name == "dcmi" else {}


def build(source: BackendSpec, options: HardwareOptions) -> Backend:
    module, name = source.factory.split(":")
    backend: Backend = getattr(importlib.import_module(module), name)(options)
    return backend
