"""Keeps a long-running process small. Without glibc, only Python's own part applies."""

import contextlib
import ctypes
import gc

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
_LARGE_BYTES = 128 * 1024
_TLS_BUFFER_BYTES = 32 * 1024  # two TLS records


def tune_allocator() -> None:
    """Call before any thread starts.

    By default glibc gives each thread its own heap, and after one large buffer it keeps such buffers too.
    """
    with contextlib.suppress(OSError, AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)


def shrink_tls_buffers() -> None:
    """asyncio gives each TLS connection 256 KiB, and a burst of prepares opens a dozen connections."""
    from asyncio import sslproto  # workers import this module, and are kept small

    sslproto.SSLProtocol.max_size = _TLS_BUFFER_BYTES


def settle() -> None:
    """Call after start-up. It frees what imports left behind, and spares later collections the rest."""
    gc.collect()
    gc.freeze()
    trim()


def trim() -> None:
    """Give the heap's free pages back to the kernel."""
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
