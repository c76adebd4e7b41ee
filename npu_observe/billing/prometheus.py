"""Sends queries to Prometheus's HTTP API."""

import contextlib
import json
import math
import re
import ssl
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import aiohttp
from yarl import URL

from dra.util.errors import InputError, UserError
from dra.util.proxies import proxy_for

_TIMEOUT = aiohttp.ClientTimeout(total=130, connect=10)  # Prometheus itself gives up after 2 minutes
_Row = TypeVar("_Row")

Labels = frozenset[tuple[str, str]]  # of one series, without the metric's name


class QuerySample(NamedTuple):
    """Holds one series of an instant query's result."""

    labels: Mapping[str, str]
    value: float

    @property
    def series(self) -> Labels:
        return _series(self.labels)


def _series(labels: Mapping[str, str]) -> Labels:
    return frozenset(pair for pair in labels.items() if pair[0] != "__name__")


def literal(text: str) -> str:
    """Return the text as a PromQL string."""
    return json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)


def any_of(texts: Iterable[str]) -> str:
    """Return a PromQL regular expression that matches just these texts."""
    return literal("|".join(sorted({re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text) for text in texts})))


def _base_url(address: str) -> URL:
    try:
        url = URL(address if "://" in address else f"http://{address}")
        valid = url.scheme in ("http", "https") and url.host and url.port
    except ValueError:
        valid = False
    if not valid:
        raise InputError("--prometheus: give an address such as http://localhost:9090")
    path = url.path.rstrip("/")
    for page in ("/graph", "/query", "/api/v1"):  # as copied from a browser or a script
        path = path.removesuffix(page)
    return url.with_path(path or "/")


class Prometheus:
    """Queries one Prometheus server, and turns its failures into one-line errors."""

    def __init__(self, session: aiohttp.ClientSession, url: URL) -> None:
        self._session = session
        self._url = url
        self._name = f"Prometheus at {url.with_user(None)}"
        self.warnings: list[str] = []  # the server's, such as that a store was left out

    async def query(self, expr: str, at: float) -> list[QuerySample]:
        samples = await self._rows(
            expr, at, lambda row: QuerySample(dict(row["metric"]), float(row["value"][1]))
        )
        return [sample for sample in samples if math.isfinite(sample.value)]

    async def samples(self, selector: str, at: float) -> dict[Labels, list[float]]:
        """Return the stored values of each series in a range, oldest first."""

        def parse(row: Any) -> tuple[Labels, list[float]]:
            values = (float(value) for _, value in row["values"])
            return _series(dict(row["metric"])), list(filter(math.isfinite, values))

        return dict(await self._rows(selector, at, parse))

    async def _rows(self, expr: str, at: float, parse: Callable[[Any], _Row]) -> list[_Row]:
        try:
            form = {"query": expr, "time": str(at)}
            async with self._session.post(
                self._url / "api/v1/query", data=form, allow_redirects=False
            ) as answer:
                body = await answer.read()
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise UserError(f"cannot reach {self._name}: {str(error) or 'no answer in time'}") from error
        if answer.status in (401, 403):
            raise UserError(f"{self._name} refused us with HTTP {answer.status}; check --token-file")
        try:
            document = json.loads(body)
            if document["status"] != "success":
                raise UserError(f"{self._name} could not answer: {document['error']}")
            self.warnings += [str(text) for text in document.get("warnings", ()) if text not in self.warnings]
            return [parse(row) for row in document["data"]["result"]]
        except (ValueError, LookupError, TypeError) as error:
            problem = f"{self._name} answered HTTP {answer.status} with no query result; check --prometheus"
            raise UserError(problem) from error


@contextlib.asynccontextmanager
async def connect(address: str, token: str | None, ca_file: Path | None) -> AsyncIterator[Prometheus]:
    url = _base_url(address.strip())
    if token and url.user:
        raise InputError("--token-file contradicts the user name in --prometheus; leave one out")
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise InputError(f"--ca-file: cannot read a PEM certificate from {ca_file}") from error
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=context),
        headers={"Authorization": f"Bearer {token}"} if token else None,
        timeout=_TIMEOUT,
        trust_env=proxy_for(str(url)) is not None,
    ) as session:
        yield Prometheus(session, url)
