"""Describes the simulated backend, whose chips follow Ascend's conventions."""

from collections.abc import Mapping
from contextlib import AbstractContextManager

from dra.hardware.backend import BackendSpec, HardwareOptions


def _scenario(options: HardwareOptions) -> AbstractContextManager[Mapping[str, int]]:
    from dra.vendors.simulated.source import shared_scenario  # a real node never loads the simulation

    return shared_scenario(options)


SIMULATED = BackendSpec("simulated", "dra.vendors.simulated.backend:SimulatedBackend", descriptors=_scenario)
