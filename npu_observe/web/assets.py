"""Serves a page's files, with the headers that keep users' text from becoming markup."""

import functools
from collections.abc import Sequence
from pathlib import Path

from aiohttp import web

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
HEADERS = {
    # Trusted Types makes the browser itself refuse to parse a string as markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@functools.cache
def _content(name: str) -> bytes:
    return (Path(__file__).parent / "static" / name).read_bytes()


def routes(files: Sequence[str]) -> list[web.RouteDef]:
    """The first file is the page itself."""

    async def asset(request: web.Request) -> web.Response:
        name = request.match_info.get("name", files[0])
        if name not in files:
            raise web.HTTPNotFound
        kind = _TYPES[Path(name).suffix]
        return web.Response(body=_content(name), content_type=kind, charset="utf-8", headers=HEADERS)

    return [web.get("/", asset), web.get("/assets/{name}", asset)]
