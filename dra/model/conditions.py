"""Conditions of the node and of its chips, which the parts of the agent report."""

from enum import StrEnum


class ConditionType(StrEnum):
    """Each type names a good state. A condition that does not hold has a message that says why."""

    DRIVER_STARTED = "DriverStarted"
    SOCKETS_READY = "SocketsReady"
    SOLE_DRIVER = "SoleDriver"
    SHARING_SUPPORTED = "SharingSupported"
    POD_RESOURCES_READABLE = "PodResourcesReadable"
    STATE_WRITABLE = "StateWritable"
    CDI_SPEC_WRITTEN = "CdiSpecWritten"
    NO_RESET = "NoReset"  # of one chip
    PREPARES_SUCCEED = "PreparesSucceed"  # of one chip
