"""Scrapes as Prometheus does. A full HTTP client's own cost would hide the servers' differences."""

import asyncio
import gzip
import re
import time

from tests.benchmarks.figures import check

_HEADERS = (
    "Host: 127.0.0.1\r\n"
    "Accept: application/openmetrics-text;version=1.0.0;q=0.6,text/plain;version=0.0.4;q=0.3,*/*;q=0.2\r\n"
    "Accept-Encoding: gzip\r\n"
)


class Scraper:
    def __init__(self, port):
        self._port = port
        self._writer = None
        self.body = b""  # the last, as it was sent

    async def get(self, path):
        if self._writer and self._reader.at_eof():  # the server ends an idle connection
            self.close()
        if self._writer is None:
            self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._port, limit=1 << 22)
        self._writer.write(f"GET {path} HTTP/1.1\r\n{_HEADERS}\r\n".encode())
        head = await self._reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"Content-Length: (\d+)", head)
        self.body = await (self._reader.readexactly(int(length[1])) if length else self._reader.read())
        if head.startswith(b"HTTP/1.0"):
            self.close()
        return int(head.split(maxsplit=2)[1])

    async def scrape(self):
        """Milliseconds until the last byte."""
        before, began = self.body, time.perf_counter()
        status = await self.get("/metrics")
        elapsed = time.perf_counter() - began
        check(status == 200, f"a scrape was answered with {status}")
        check(self.body == before or gzip.decompress(self.body).endswith(b"# EOF\n"), "a page was cut short")
        return 1000 * elapsed

    async def series(self, prefix=""):
        """The lines of a new scrape."""
        await self.scrape()
        lines = gzip.decompress(self.body).decode().splitlines()
        return [line for line in lines if line.startswith(prefix) and not line.startswith("#")]

    def close(self):
        if self._writer:
            self._writer.close()
            self._writer = None
