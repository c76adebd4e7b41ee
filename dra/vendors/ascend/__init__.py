"""Supports Huawei Ascend 910B, 910C and 310P chips."""
