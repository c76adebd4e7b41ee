"""DCMI's structures, with natural alignment. Runs of fields that we never read are skipped as bytes."""

from ctypes import Structure, c_char, c_double, c_float, c_int32, c_uint8, c_uint16, c_uint32, c_uint64

# (main, sub) commands of dcmi_get_device_info
VNPU = (52, 0)
TOTAL_RESOURCES = (52, 1)
FREE_RESOURCES = (52, 2)
VNPU_ACTIVITY = (52, 5)
HCCS_COUNTERS_32 = (16, 3)
HCCS_COUNTERS_64 = (16, 5)
SIO_ERRORS = (56, 0)

INVALID = 0xFFFFFFFF


class Text(Structure):
    _fields_ = (("value", c_char * 256),)


class ChipInfo(Structure):
    """The second version only appends to the first."""

    _fields_ = (
        ("kind", c_char * 32),
        ("name", c_char * 32),
        ("version", c_char * 32),
        ("ai_cores", c_uint32),
        ("npu_name", c_char * 32),
    )


class BoardInfo(Structure):
    _fields_ = (("board_id", c_uint32), ("_rest", c_uint32 * 3))


class PcieInfo(Structure):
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
    _fields_ = (("words", c_uint32 * 5),)


class Label(Structure):
    _fields_ = (("_product", c_uint8 * 1024), ("serial_number", c_char * 256))


class HbmInfo(Structure):
    _fields_ = (
        ("total_mib", c_uint64),
        ("megahertz", c_uint32),
        ("used_mib", c_uint64),
        ("celsius", c_int32),
        ("bandwidth_percent", c_uint32),
    )


class DdrInfo(Structure):
    _fields_ = (
        ("total_mib", c_uint64),
        ("available_mib", c_uint64),
        ("megahertz", c_uint32),
        ("_rest", c_uint64 * 11),
    )


class EccInfo(Structure):
    _fields_ = (("enabled", c_int32), ("counts", c_uint32 * 6))


class ProcessInfo(Structure):
    _fields_ = (("pid", c_int32), ("memory_bytes", c_uint64))


class ProcessList(Structure):
    """The call takes no length. Its manual says 32 entries and its code writes 64."""

    _fields_ = (("entries", ProcessInfo * 1024),)


class Utilization(Structure):
    _fields_ = (
        ("cube", c_uint32),
        ("vector", c_uint32),
        ("ai_core", c_uint32),
        ("overall", c_uint32),
        ("_reserved", c_uint32 * 8),
    )


class Computing(Structure):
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
    _fields_ = (
        ("count", c_uint32),
        ("ids", c_uint32 * 32),
        ("_groups", c_uint32 * 2),
        _BASE,
        ("computing", Computing),
        _MEDIA,
    )


class FreeResources(Structure):
    _fields_ = (("_groups", c_uint32 * 2), _BASE, ("computing", Computing), _MEDIA)


class VnpuRequest(Structure):
    _fields_ = (("id", c_uint32), ("group", c_uint32), ("template", c_char * 32), ("_reserved", c_uint8 * 64))


class VnpuCreated(Structure):
    _fields_ = (("id", c_uint32), ("_rest", c_uint32 * 12))


class HccsCounters32(Structure):
    _fields_ = (
        ("tx", c_uint32 * 16),
        ("rx", c_uint32 * 16),
        ("crc", c_uint32 * 16),
        ("_rest", c_uint32 * 80),
    )


class HccsCounters64(Structure):
    _fields_ = (
        ("tx", c_uint64 * 16),
        ("rx", c_uint64 * 16),
        ("crc", c_uint64 * 16),
        ("_rest", c_uint64 * 80),
    )


class HccsBandwidth(Structure):
    """In GiB a second."""

    _fields_ = (
        ("milliseconds", c_int32),
        ("_totals", c_double * 2),
        ("tx", c_double * 16),
        ("rx", c_double * 16),
    )


class PcieBandwidth(Structure):
    """Least, most and mean, in MB a millisecond."""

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
    """In MB a second."""

    _fields_ = (("tx", c_uint32), ("rx", c_uint32))


class SioErrors(Structure):
    _fields_ = (("tx", c_uint16), ("rx", c_uint16), ("_reserved", c_uint8 * 8))
