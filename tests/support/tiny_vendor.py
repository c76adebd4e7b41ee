"""A whole vendor in one file, as docs/vendors.md describes. Workers import this module."""

from dra.allocation.preparer import DevicePreparer
from dra.hardware.backend import Backend, BackendSpec
from dra.hardware.vendor import Vendor
from dra.model.checks import ok
from dra.model.container_edits import ContainerEdits
from dra.model.devices import Address, Device
from dra.model.health import FaultTable, KnownFault
from dra.model.readings import FaultLevel, Health, Reading
from dra.vendors.names import VendorNames
from dra.vendors.spec import Flag, VendorSpec

NAMES = VendorNames(
    driver="npu.tiny.example",
    resource_domain="tiny.example",
    model_attribute="model",
    metric_label="tiny",
    model_prefix="Tiny",
)


class TinyBackend(Backend):
    """Each file in --tiny-dir is a chip, and holds its fault codes."""

    name = "tiny"

    def __init__(self, options):
        self._directory = options.path("tiny-dir")

    def addresses(self):
        count = len(list(self._directory.iterdir()))
        return tuple(Address(f"tiny{n}", n, n, 0) for n in range(count))

    def describe(self, address):
        place = {"physical_id": address.physical_id, "card_id": address.card_id, "chip_id": 0}
        return Device(name=address.name, vendor="tiny", model="T1", series="T", memory_kind="ddr", **place)

    def read(self, device):
        codes = (self._directory / device.name).read_text().split()
        return Reading(health=Health.OK, fault_codes=tuple(map(int, codes)), temperature_celsius=40)


class Tiny(Vendor):
    driver_name = NAMES.driver
    resource_domain = NAMES.resource_domain

    def attributes(self, device):
        return {"model": device.model}


class TinyPreparer(DevicePreparer):
    async def prepare_share(self, uid, index, device, step):
        return ContainerEdits(env=(("TINY_CHIP", device.name),))


TINY = VendorSpec(
    name="tiny",
    device_prefix="tiny",
    conventions=Tiny,
    backends=(BackendSpec("tiny", "tests.support.tiny_vendor:TinyBackend"),),
    flags=(Flag("tiny-dir", "PATH", "where the chips are"),),
    faults=FaultTable({7: KnownFault(FaultLevel.FAIL)}),
    preparer=TinyPreparer,
    checks=lambda node: [ok("tiny", f"{len(node.chips)} tiny chips")],
)
