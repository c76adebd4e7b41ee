"""Declares DCMI's structures, with natural alignment. Unread fields are skipped as bytes."""

from ctypes import Structure, c_char, c_double, c_float, c_int32, c_uint8, c_uint16, c_uint32, c_uint64

# (main, sub) commands of dcmi_get_device_info
VNPU = (52, 0)
TOTAL_RESOURCES = (52, 1)
FREE_RESOURCES = (52, 2)
VNPU_ACTIVITY = (52, 5)
HCCS_COUNTERS_32 = (16, 3)
HCCS_COUNTERS_64 = (16, 5)
SIO_ERRORS = (56, 0)
SUPER_POD = (12, 1)

INVALID = 0xFFFFFFFF


class Text(Structure):
    """A string that libdcmi returns."""

    _fields_ = (("value", c_char * 256),)


class ChipInfo(Structure):
    """A chip's name and version. The second version of the call only appends to the first."""

    _fields_ = (
        ("kind", c_char * 32),
        ("name", c_char * 32),
        ("version", c_char * 32),
        ("ai_cores", c_uint32),
        ("npu_name", c_char * 32),
    )


class BoardInfo(Structure):
    """The ids of a chip's board."""

    _fields_ = (("board_id", c_uint32), ("_rest", c_uint32 * 3))


class PcieInfo(Structure):
    """A chip's PCI ids and address."""

    _fields_ = (
        ("vendor_id", c_uint32),
        ("subvendor_id", c_uint32),
        ("device_id", c_uint32),
        ("subdevice_id", c_uint32),
        ("domain", c_int32),
        ("bus", c_uint32),
        ("slot", c_uint32),
        ("function", c_uint32),
        ("_reserved", c_uint8 * 32),
    )


class DieId(Structure):
    """A chip's unique id."""

    _fields_ = (("words", c_uint32 * 5),)


class Label(Structure):
    """A card's electronic label."""

    _fields_ = (("_product", c_uint8 * 1024), ("serial_number", c_char * 256))


class HbmInfo(Structure):
    """The state of a chip's HBM."""

    _fields_ = (
        ("total_mib", c_uint64),
        ("megahertz", c_uint32),
        ("used_mib", c_uint64),
        ("celsius", c_int32),
        ("bandwidth_percent", c_uint32),
    )


class DdrInfo(Structure):
    """The state of a chip's DDR memory."""

    _fields_ = (
        ("total_mib", c_uint64),
        ("available_mib", c_uint64),
        ("megahertz", c_uint32),
        ("_rest", c_uint64 * 11),
    )


class EccInfo(Structure):
    """A chip's counts of memory errors."""

    _fields_ = (("enabled", c_int32), ("counts", c_uint32 * 6))


class ProcessInfo(Structure):
    """One process on a chip."""

    _fields_ = (("pid", c_int32), ("memory_bytes", c_uint64))


class ProcessList(Structure):
    """A chip's processes. The call takes no length; its manual says 32, but it writes 64."""

    _fields_ = (("entries", ProcessInfo * 1024),)


class Utilization(Structure):
    """The use of a chip's engines, in percent."""

    _fields_ = (
        ("cube", c_uint32),
        ("vector", c_uint32),
        ("ai_core", c_uint32),
        ("overall", c_uint32),
        ("_reserved", c_uint32 * 8),
    )


class Computing(Structure):
    """The cores and memory of a chip or a vNPU."""

    _fields_ = (
        ("ai_cores", c_float),
        ("_engines", c_uint8 * 20),
        ("memory_mib", c_uint64),
        ("_ids", c_uint8 * 22),
        ("ai_cpus", c_uint16),
        ("_slot", c_uint16),
        ("ai_core_percent", c_uint32),
        ("memory_total_kib", c_uint64),
        ("memory_free_kib", c_uint64),
        ("_reserved", c_uint8 * 12),
    )


_BASE = ("_base", c_uint64 * 8)
_MEDIA = ("_media", c_uint32 * 14)


class VnpuQuery(Structure):
    """A question about one vNPU, and its answer."""

    _fields_ = (
        ("id", c_uint32),
        ("_padding", c_uint32),
        ("template", c_char * 16),
        ("status", c_uint32),
        ("in_use", c_uint32),
        ("_owners", c_uint64 * 2),
        _BASE,
        ("computing", Computing),
        _MEDIA,
    )


class TotalResources(Structure):
    """A chip's vNPU ids and total resources."""

    _fields_ = (
        ("count", c_uint32),
        ("ids", c_uint32 * 32),
        ("_groups", c_uint32 * 2),
        _BASE,
        ("computing", Computing),
        _MEDIA,
    )


class FreeResources(Structure):
    """The resources that no vNPU has taken."""

    _fields_ = (("_groups", c_uint32 * 2), _BASE, ("computing", Computing), _MEDIA)


class VnpuRequest(Structure):
    """A request to create a vNPU."""

    _fields_ = (("id", c_uint32), ("group", c_uint32), ("template", c_char * 32), ("_reserved", c_uint8 * 64))


class VnpuCreated(Structure):
    """The vNPU that was created."""

    _fields_ = (("id", c_uint32), ("_rest", c_uint32 * 12))


class HccsCounters32(Structure):
    """The HCCS counters of an older driver."""

    _fields_ = (
        ("tx", c_uint32 * 16),
        ("rx", c_uint32 * 16),
        ("crc", c_uint32 * 16),
        ("_rest", c_uint32 * 80),
    )


class HccsCounters64(Structure):
    """The HCCS counters of a newer driver."""

    _fields_ = (
        ("tx", c_uint64 * 16),
        ("rx", c_uint64 * 16),
        ("crc", c_uint64 * 16),
        ("_rest", c_uint64 * 80),
    )


class HccsBandwidth(Structure):
    """The HCCS bandwidth in GiB a second."""

    _fields_ = (
        ("milliseconds", c_int32),
        ("_totals", c_double * 2),
        ("tx", c_double * 16),
        ("rx", c_double * 16),
    )


class PcieBandwidth(Structure):
    """The least, most and mean PCIe bandwidth in MB a millisecond."""

    _fields_ = (
        ("milliseconds", c_int32),
        ("tx_p", c_uint32 * 3),
        ("tx_np", c_uint32 * 3),
        ("tx_cpl", c_uint32 * 3),
        ("_latency", c_uint32 * 3),
        ("rx_p", c_uint32 * 3),
        ("rx_np", c_uint32 * 3),
        ("rx_cpl", c_uint32 * 3),
    )


class RoceBandwidth(Structure):
    """The RoCE bandwidth in MB a second."""

    _fields_ = (("tx", c_uint32), ("rx", c_uint32))


class IpAddress(Structure):
    """A port's address. The caller sets `family`: 0 for IPv4, which takes four octets, or 1 for IPv6."""

    _fields_ = (("octets", c_uint8 * 16), ("family", c_int32))


class SuperPodInfo(Structure):
    """A die's place in its super pod."""

    _fields_ = (("sdid", c_uint32), ("_size", c_uint32), ("super_pod_id", c_uint32), ("_rest", c_uint32 * 9))


class SioErrors(Structure):
    """The CRC errors between two dies."""

    _fields_ = (("tx", c_uint16), ("rx", c_uint16), ("_reserved", c_uint8 * 8))


class EventFilter(Structure):
    """Chooses fault events; all zeros choose every one. It is passed by value, so its size must be exact."""

    _fields_ = (("flags", c_uint64), ("code", c_uint32), ("_rest", c_uint8 * 34))


class DmsFault(Structure):
    """The start of a fault event. Its 64-bit time also gives the structure its alignment."""

    _fields_ = (
        ("code", c_uint32),
        ("logic_id", c_uint16),
        ("_parts", c_uint8 * 4),
        ("severity", c_uint8),
        ("assertion", c_uint8),
        ("_serial_numbers", c_int32 * 2),
        ("_raised_at", c_uint64),
    )


class DcmiEvent(Structure):
    """What libdcmi hands to a subscriber."""

    _fields_ = (("kind", c_int32), ("fault", DmsFault))
