"""Gives the names by which Ascend's chips are known in the API server."""

from dra.vendors.names import VendorNames

NAMES = VendorNames(driver="npu.huawei.com", resource_domain="huawei.com", model_attribute="chipName")
