"""Which vendor's conventions a chip follows."""

from dra.hardware.vendor import Host, Vendor
from dra.vendors.ascend.vendor import Ascend


def for_device(name: str, host: Host) -> Vendor:
    """By name, which is all that the checkpoint knows when no chip can be found."""
    if name.startswith("rbln"):
        from dra.vendors.rebellions.vendor import Rebellions

        return Rebellions(host)
    return Ascend(host)
