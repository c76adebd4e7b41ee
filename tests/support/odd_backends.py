"""Backends that misbehave in ways that no scenario can. Workers import this module."""

import os
import subprocess
import sys

from dra.hardware.backend import BackendSpec
from dra.util.errors import HardwareError
from dra.vendors.simulated.backend import SimulatedBackend


def source(name, factory):
    return BackendSpec(name, f"tests.support.odd_backends:{factory}")


def absent(options):
    raise HardwareError("libdcmi.so: not found")


class Empty(SimulatedBackend):
    def addresses(self):
        return ()


class Odd(SimulatedBackend):
    def read(self, device):
        os.write(1, b"\x00\x00\x00\x05DrvMngGetConsoleLogLevel failed\n")
        return super().read(device)

    def is_shared(self, device):
        return 1 / 0

    def groups(self):
        return {os.getpid(): tuple(sys.modules)}

    def destroy_group(self, group_id):
        subprocess.run(["sleep", "600"])
