"""Describes Rebellions to the registry of vendors."""

from dra.hardware.backend import BackendSpec
from dra.vendors.rebellions.rsd_preparer import RsdPreparer
from dra.vendors.rebellions.vendor import Rebellions
from dra.vendors.spec import Flag, VendorSpec

REBELLIONS = VendorSpec(
    name="rbln",
    device_prefix="rbln",
    conventions=Rebellions,
    backends=(BackendSpec("rbln", "dra.vendors.rebellions.backend:RblnBackend", slowness=2),),
    flags=(
        Flag("rbln-smi", "PATH", "rbln-smi, if not in a usual place"),
        Flag("rbln-daemon", "HOST:PORT", "the Rebellions daemon"),
    ),
    plugin_sockets=("rbln", "rebellions"),
    preparer=RsdPreparer,
)
