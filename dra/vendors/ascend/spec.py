"""Describes Huawei Ascend to the registry of vendors."""

from dra.hardware.backend import BackendSpec
from dra.model.readings import FaultLevel
from dra.vendors.ascend import checks, install, vcannrt_stats
from dra.vendors.ascend.preparer import AscendPreparer
from dra.vendors.ascend.vendor import Ascend
from dra.vendors.spec import Flag, VendorSpec

# After MindCluster's levels. Any other code counts as the chip's own health state says.
_FAULT_LEVELS = {
    0x80E18402: FaultLevel.FAIL,  # no spare HBM rows left
    0x40F84E00: FaultLevel.FAIL,  # heartbeat lost
    0x80E18005: FaultLevel.FAIL,
    0x80E01801: FaultLevel.FAIL,  # multi-bit ECC error in a job's memory
    0x8118043C: FaultLevel.CORDON,
    0x8C084E00: FaultLevel.CORDON,
    0x80C98008: FaultLevel.CORDON,
    0x80CB8009: FaultLevel.CORDON,
    0x81078603: FaultLevel.IGNORE,  # RoCE link down
    0x81078605: FaultLevel.IGNORE,
}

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
    fault_levels=_FAULT_LEVELS,
    preparer=AscendPreparer,
    checks=checks.run,
    start_fixes={
        "libboundscheck.so": "install vCANN-RT's files on the node, or correct softShareMounts",
        "only-one-soft-share-per-container": "give each container at most one soft share",
    },
    share_work=vcannrt_stats.read_work,
)
