"""Gives the names by which Rebellions' chips are known in the cluster."""

from dra.vendors.names import VendorNames

NAMES = VendorNames(
    driver="npu.rebellions.ai",
    resource_domain="rebellions.ai",
    model_attribute="productName",
    metric_label="rebellions",
)
