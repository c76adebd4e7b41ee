"""Calls into libdcmi. It is not thread-safe, and any call can hang or crash: use it in a worker only."""

import ctypes
import os
from ctypes import Structure, byref, c_int32, c_uint32, sizeof
from typing import TypeVar

from dra.hardware.backend import HardwareOptions
from dra.model.devices import Address, Device
from dra.util.errors import HardwareError, NoAnswerError, UnsupportedError
from dra.vendors.ascend import abi, install

_S = TypeVar("_S", bound=Structure)

_SPARE_BYTES = 1024  # structures grow between releases
_TIMED_OUT = (-8006, -8011)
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
    -8013: "not supported in a container",
    -8014: "a file operation failed",
    -8015: "the reset failed",
    -8016: "aborted",
    -8017: "an upgrade is in progress",
    -8020: "in use; a container holds the chip, or this one is not privileged",
    -8022: "wrong partition",
    -8023: "configuration missing",
    -8255: "not supported by this chip or driver",
}


class BadParameterError(HardwareError):
    pass


class NotPermittedError(HardwareError):
    pass


_ERRORS = {
    -8001: BadParameterError,
    -8002: NotPermittedError,
    -8013: UnsupportedError,
    -8255: UnsupportedError,
}


def blank(kind: type[_S]) -> _S:
    return kind.from_buffer(bytearray(sizeof(kind) + _SPARE_BYTES))


def text(raw: bytes) -> str:
    return raw.decode(errors="replace").strip()


class Library:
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
        if code == 0:
            return
        message = f"dcmi_{name} returned {code}: {_MEANINGS.get(code, 'an unknown error')}"
        if changes and code in _TIMED_OUT:
            raise NoAnswerError(message)
        raise _ERRORS.get(code, HardwareError)(message)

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
    """The calls that take a card id and a chip id. Neither is the physical id."""

    def __init__(self, library: Library, place: Address | Device) -> None:
        self.library = library
        self.ids = (place.card_id, place.chip_id)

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
