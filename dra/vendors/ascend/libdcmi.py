"""Calls libdcmi. Use it only in a worker: it is not thread-safe, and can hang or crash."""

import ctypes
import os
import time
from ctypes import Structure, byref, c_int32, c_uint32, sizeof
from typing import TypeVar

from dra.hardware.backend import HardwareOptions
from dra.util.errors import BusyError, HardwareError, NoAnswerError, UnsupportedError
from dra.vendors.ascend import abi, install

_S = TypeVar("_S", bound=Structure)

_SPARE_BYTES = 1024  # structures grow between releases
_TIMED_OUT = (-8006, -8011)
_BUSY = -8013  # the header calls it "not supported in a container", but the kernel's EBUSY becomes it too
_BUSY_PAUSES = (0.01, 0.04)  # short, because one reading makes about twenty calls
FILE_FAILED = -8014
RESET_FILE_FIX = (
    "libdcmi cannot open custom_process.cfg for writing; "
    "link /host-etc/custom_process.cfg to /dev/null in this container, as our image does"
)
_FILE_FIXES = {
    **dict.fromkeys(
        ("create_vdevice", "set_destroy_vdevice"),
        "libdcmi cannot read or write /etc/vnpu.cfg; "
        "give this container one that says `vnpu_config_recover:disable`, as our image does",
    ),
    "set_device_reset": RESET_FILE_FIX,
}
_MEANINGS = {
    -8001: "bad parameter",
    -8002: "not permitted; it needs root in a privileged container, on a physical machine",
    -8003: "a memory operation failed",
    -8004: "a string operation failed",
    -8005: "internal error",
    -8006: "timed out",
    -8007: "bad device id",
    -8008: "no such device",
    -8009: "an ioctl failed",
    -8010: "cannot send to the chip",
    -8011: "no reply from the chip",
    -8012: "not ready",
    -8013: "busy; a container holds the chip, or the call is not allowed in a container",
    -8014: "a file operation failed",
    -8015: "the reset failed",
    -8016: "aborted",
    -8017: "an upgrade is in progress",
    -8020: "in use; a container holds the chip, or this one is not privileged",
    -8022: "wrong partition",
    -8023: "configuration missing",
    -8255: "not supported by this chip or driver",
}


class DcmiError(HardwareError):
    """A function of libdcmi returned an error code."""

    code = 0


class BadParameterError(DcmiError):
    """libdcmi rejected an argument, which is also how an older driver answers a newer command."""


class NotPermittedError(DcmiError):
    """libdcmi does not allow the call for this user, container or state of the chip."""


class _ChangeTimedOutError(DcmiError, NoAnswerError):
    """A change timed out, so it may have taken effect."""


_ERRORS: dict[int, type[HardwareError]] = {
    -8001: BadParameterError,
    -8002: NotPermittedError,
    _BUSY: BusyError,
    -8255: UnsupportedError,
}


def blank(kind: type[_S]) -> _S:
    return kind.from_buffer(bytearray(sizeof(kind) + _SPARE_BYTES))


def text(raw: bytes) -> str:
    return raw.decode(errors="replace").strip()


class Library:
    """Loads libdcmi, and turns its error codes into exceptions."""

    def __init__(self, options: HardwareOptions) -> None:
        path = install.libdcmi(options)
        try:
            self._library = ctypes.CDLL(str(path.absolute()) if path else "libdcmi.so", os.RTLD_GLOBAL)
        except OSError as error:
            if path is not None:
                raise HardwareError(f"cannot load {path}: {error}") from error
            places = ", ".join(str(options.host_root / each.lstrip("/")) for each in install.LIBDCMI)
            raise HardwareError(
                f"libdcmi.so is not at {places} or on the library path; give --dcmi-library or --host-root"
            ) from error
        try:
            self.call("init")
        except UnsupportedError as error:
            raise UnsupportedError(f"{error}; only 910B, 910C and 310P chips are supported") from error

    def call(self, name: str, *arguments: object, changes: bool = False) -> None:
        """A call that `changes` the chip and times out may have done so."""
        function = getattr(self._library, f"dcmi_{name}", None)
        if function is None:
            raise UnsupportedError(f"this driver's libdcmi has no dcmi_{name}")
        code = function(*arguments)
        for pause in _BUSY_PAUSES:
            if code == _BUSY:
                time.sleep(pause)
                code = function(*arguments)
        if code == 0:
            return
        message = f"dcmi_{name} returned {code}: {_MEANINGS.get(code, 'an unknown error')}"
        if code == FILE_FAILED and name in _FILE_FIXES:
            message += f": {_FILE_FIXES[name]}"
        kind = _ChangeTimedOutError if changes and code in _TIMED_OUT else _ERRORS.get(code, DcmiError)
        error = kind(message)
        if isinstance(error, DcmiError):
            error.code = code
        raise error

    def number(self, name: str, *arguments: object) -> int:
        """A 32-bit result in the last argument, read as signed: all bits set, or none written, is -1."""
        result = c_int32(-1)
        self.call(name, *arguments, byref(result))
        return result.value

    def string(self, name: str, *arguments: object) -> str:
        result = blank(abi.Text)
        self.call(name, *arguments, byref(result), 64)
        return text(result.value)


class Chip:
    """Makes the calls that take a card id and a chip id. Neither is the physical id."""

    def __init__(self, library: Library, card_id: int, chip_id: int) -> None:
        self.library = library
        self.ids = (card_id, chip_id)

    def number(self, name: str, *selectors: int) -> int:
        return self.library.number(name, *self.ids, *selectors)

    def structure(self, name: str, kind: type[_S], *selectors: int) -> _S:
        return self.fill(name, blank(kind), *selectors)

    def fill(self, name: str, result: _S, *selectors: int) -> _S:
        self.library.call(name, *self.ids, *selectors, byref(result))
        return result

    def query(self, command: tuple[int, int], result: _S) -> _S:
        size = c_uint32(sizeof(result))
        self.library.call("get_device_info", *self.ids, *command, byref(result), byref(size))
        return result
