"""Which vendor's conventions a chip follows."""

from dra.hardware.ascend.vendor import Ascend
from dra.hardware.vendor import Host, Vendor


def for_device(name: str, host: Host) -> Vendor:
    """By name, which is all that the checkpoint knows when no chip can be found."""
    if name.startswith("rbln"):
        from dra.hardware.rebellions.vendor import Rebellions

        return Rebellions(host)
    return Ascend(host)
