"""Says in a few words what an Ascend fault code means.

A code packs the part of the chip, the kind of sensor and that sensor's state. The layout and the numbers
are those of Huawei's open driver (dms_event_converge.h, dms_device_node_type.h and dms_sensor_type.c).
"""

_PARTS_BY_NAME = {
    "chip": (0x40, 0x7C),
    "CPU core": (0x50,),
    "L3 cache": (0x51, 0x52),
    "interrupt controller": (0x56,),
    "link between dies": (0x5A, 0x5B),
    "PCIe": (0x41, 0x5C, 0xCB, 0xE3),
    "RoCE engine": (0x5D,),
    "network interface": (0x5E, 0xCA, 0xE4),
    "task scheduler": (0x63, 0x7B, 0x7D, 0x97, 0x99, 0x9A, 0x9C),
    "AI core": (0x64, 0x9D, 0x9E, 0x9F),
    "vector core": (0x65, 0xA2),
    "L2 buffer": (0x66,),
    "DMA engine": (0x67,),
    "media engine": (0x69, 0x6A, 0x6C, 0x6D, 0x6E, 0xA3, 0xA4, 0xA6, 0xA7),
    "DDR memory": (0x6F, 0x78),
    "HBM": (0x70, 0x79),
    "power management": (0x71,),
    "security module": (0x72, 0x73),
    "RoCE port": (0x83,),
    "always-on subsystem": (0x8C, 0xAB),
    "DSA engine": (0x98, 0xC9, 0xE2),
    "peripheral bus": (0xAF, 0xB0),
    "I/O bus": (0xB7, 0xB8),
    "HCCS link": (0x42, 0xCD, 0xD1),
    "flash storage": (0xCE,),
    "ROH link": (0xD5, 0xD6),
    "UB link": (0xD7, 0xD8, 0xDA, 0xDB),
    "CCU engine": (0xD9,),
    "process manager on the chip": (0x601, 0x603),
    "system service on the chip": (0x602, 0x60C, 0x623, 0x624, 0x626),
    "debug service on the chip": (0x604,),
    "management service on the chip": (0x605,),
    "log service on the chip": (0x606, 0x607, 0x608),
    "host connection service on the chip": (0x609,),
    "AI CPU scheduler": (0x60B, 0x60E),
    "collective communication service": (0x60F,),
    "task service on the chip": (0x610,),
    "operating system of the chip": (0x617,),
    "kernel driver": (0x625,),
}
_PARTS = {number: name for name, numbers in _PARTS_BY_NAME.items() for number in numbers}

_VOLTAGE, _HARDWARE_ERROR = 0x02, 0xC0
_BAD_REQUESTS = (0x2, 0x3, 0x4, 0x9, 0xA)
_STATES = {
    0x01: dict.fromkeys(range(6), "too cold") | dict.fromkeys(range(6, 12), "too hot"),
    _VOLTAGE: dict.fromkeys(range(6), "voltage too low") | dict.fromkeys(range(6, 12), "voltage too high"),
    0x08: {0x7: "power output out of range", 0x8: "power output cannot be set"},
    0x09: {0xD: "power unit does not answer"},
    0x0C: {
        0x1: "uncorrectable error",
        0x3: "stuck bit",
        0x5: "many corrected errors",
        0x9: "a background check found an uncorrectable error",
        0xD: "error in a mirrored copy",
    },
    0x0F: {0x1: "firmware hangs"},
    0x27: {0x0: "no heartbeat", 0x1: "no heartbeat"},
    _HARDWARE_ERROR: {
        0x0: "hardware error",
        0x1: "hardware error that cannot be repaired",
        0x2: "bad input",
        0x3: "bad internal setting",
        0x4: "bad setting",
        0x5: "parity error",
        0x6: "many single-bit errors",
        0x7: "a single-bit error was not corrected",
        0x8: "multi-bit error",
        0x9: "bus error, often from software",
        0xA: "an operation timed out",
        0xB: "no heartbeat",
        0xC: "internal error",
        0xD: "link error",
        0xE: "corrected multi-bit error",
        0xF: "parity error on a data line",
        0x10: "corrupt data",
    },
    0xC1: dict.fromkeys((0, 2, 4), "a certificate or revocation list expires soon")
    | dict.fromkeys((1, 3, 5), "a certificate or revocation list has expired"),
    0xC2: {
        0x0: "new uncorrectable error",
        0x1: "many bad addresses",
        0x2: "too many bad addresses",
        0x3: "far too many single-bit errors",
        0x4: "uncorrectable errors are no longer reported",
        0x5: "degraded",
    },
    0xC3: {
        0x3: "link down",
        0x5: "running on fewer lanes",
        0x7: "secondary link down",
        0x8: "retries timed out",
        0x9: "a retry worked",
        0xA: "running on a backup link",
        0xB: "a retry failed",
        0xC: "channel error",
    },
    0xC4: {0xC: "the link's self-test found a problem"},
    0xC6: dict.fromkeys(range(5), "a self-check failed") | dict.fromkeys((5, 6), "a stress test failed"),
    0xC7: {0x2: "encryption failed", 0x3: "key manager failed", 0x5: "attack protection failed"},
    0xC9: {0x0: "a temperature sensor does not answer"},
    0xD0: {
        0x0: "a process crashed or did not start",
        0x1: "too much memory in use",
        0x2: "file system error",
        0x3: "file system error that cannot be repaired",
        0x4: "an integrity check failed",
        0x5: "resources were not freed",
        0x6: "vital resources were not freed",
        0x7: "monitoring failed",
        0x8: "scheduling failed",
        0x9: "starting",
        0xA: "chip lost",
        0xB: "workloads use too much system memory",
        0xC: "failed for good",
    },
    0xD1: {
        0x1: "cannot adjust the voltage",
        0x2: "cannot adjust the clock",
        0x3: "cannot measure the current",
        0x7: "cannot upload its data",
    },
    0xD5: dict.fromkeys(range(7), "access to remote memory failed"),
}
# Older codes have no such layout. The driver translates these (dms_event_distribute_proc.c).
_OLDER_CODES = {
    0xA8028802: 0x80E01801,
    0xA8028801: 0x80E18402,
    0xA4028801: 0x80E18401,
    0xA607FFFF: 0x80FA4E00,
    0xA4025081: 0x8C0A4E00,
    0xA60250A1: 0x8C204E00,
    0xA4025021: 0x8C084E00,
    0xA4025041: 0x8C0E4E00,
    0xA40250E1: 0x8C104E00,
    0xA4025061: 0x8C0C4E00,
    0xA4025101: 0x8C124E00,
}
_HOST, _CHIP = 0x4, 0x8  # a code's top four bits say where it was raised


def _fields(code: int) -> tuple[int, int, int]:
    return code >> 17 & 0x7FF, code >> 9 & 0xFF, code & 0x1FF


def meaning(code: int) -> str:
    """Return "" for a part that the driver does not name: its sensors may number their states differently."""
    code = _OLDER_CODES.get(code, code)
    part, sensor, state = _fields(code)
    if code >> 28 not in (_HOST, _CHIP) or part not in _PARTS:
        return ""
    general = "voltage problem" if sensor == _VOLTAGE else "fault"
    return f"{_PARTS[part]}: {_STATES.get(sensor, {}).get(state, general)}"


def is_bad_request(code: int) -> bool:
    """Tell whether the code says that a part was given work which it could not do."""
    _, sensor, state = _fields(code)
    return sensor == _HARDWARE_ERROR and state in _BAD_REQUESTS
