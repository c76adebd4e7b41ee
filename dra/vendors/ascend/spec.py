"""Describes Huawei Ascend to the registry of vendors."""

from dra.hardware.backend import BackendSpec
from dra.vendors.ascend import checks, install, vcannrt_stats
from dra.vendors.ascend.faults import FAULTS
from dra.vendors.ascend.installer import AscendInstaller
from dra.vendors.ascend.preparer import AscendPreparer
from dra.vendors.ascend.vendor import Ascend
from dra.vendors.spec import Flag, VendorSpec

ASCEND = VendorSpec(
    name="ascend",
    device_prefix="npu-",
    conventions=Ascend,
    backends=(
        BackendSpec("dcmi", "dra.vendors.ascend.dcmi:DcmiBackend", environment=install.environment),
        BackendSpec("npu-smi", "dra.vendors.ascend.smi:SmiBackend", slowness=2),
    ),
    flags=(
        Flag("dcmi-library", "PATH", "libdcmi.so, if not in a usual place"),
        Flag("npu-smi", "PATH", "npu-smi, if not in a usual place"),
    ),
    plugin_sockets=("ascend",),
    faults=FAULTS,
    preparer=AscendPreparer,
    installer=AscendInstaller,
    checks=checks.run,
    start_fixes={
        "libboundscheck.so": "install vCANN-RT's files on the node, or correct softShareMounts",
        "only-one-soft-share-per-container": "give each container at most one soft share",
    },
    share_work=vcannrt_stats.read_work,
)
