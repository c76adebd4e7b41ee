"""Gives the names by which Ascend's chips are known in the cluster."""

from dra.vendors.names import VendorNames

NAMES = VendorNames(
    driver="npu.huawei.com",
    resource_domain="huawei.com",
    model_attribute="chipName",
    metric_label="huawei",
    model_prefix="Ascend",
    has_soft_shares=True,
)
