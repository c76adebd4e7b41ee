"""What keeps the daemon small."""

import asyncio
import ssl
import tracemalloc
from asyncio import sslproto

from dra.util import memory


async def test_a_tls_connection_costs_little_once_its_buffer_is_shrunk(monkeypatch):
    monkeypatch.setattr(sslproto.SSLProtocol, "max_size", sslproto.SSLProtocol.max_size)
    memory.shrink_tls_buffers()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tracemalloc.start()
    try:
        protocol = sslproto.SSLProtocol(
            asyncio.get_running_loop(), asyncio.Protocol(), context, None, server_hostname="api"
        )
        allocated, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 16 * 1024 <= len(protocol.get_buffer(-1)) <= allocated < 64 * 1024
