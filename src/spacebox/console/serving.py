"""Serves the console's files."""

import hashlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from spacebox.model.errors import not_found

_FOLDER = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_CLOSED = "default-src 'none'; script-src 'self'; base-uri 'none'; form-action 'none'"
_OF_PAGES = (
    f"{_CLOSED}; style-src 'self'; img-src 'self'; connect-src 'self'; frame-src 'self'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
# xterm.js writes style sheets as it goes, so it has a frame of its own, which can load and send nothing.
_OF_THE_TERMINAL = f"{_CLOSED}; style-src 'self' 'unsafe-inline'; frame-ancestors 'self'"
_HEADERS = {
    "cache-control": "no-cache",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


def routes(terminal: Mapping[str, str]) -> list[Route]:
    @cache
    def contents() -> dict[str, tuple[bytes, str]]:
        found = {str(each.relative_to(_FOLDER)): each.read_bytes() for each in _FOLDER.rglob("*.*")}
        found |= {name: text.encode() for name, text in terminal.items()}
        return {name: (data, f'"{hashlib.sha256(data).hexdigest()[:32]}"') for name, data in found.items()}

    async def serve(request: Request) -> Response:
        """Every address that is not a file's is a page's."""
        path: str = request.path_params["path"]
        name = path.removeprefix("static/") if path.startswith("static/") else "index.html"
        if name not in contents() or Path(name).suffix not in _TYPES:
            raise not_found("the file")
        (data, tag), policy = contents()[name], _OF_THE_TERMINAL if name == "terminal.html" else _OF_PAGES
        headers = _HEADERS | {"etag": tag, "content-security-policy": policy}
        if request.headers.get("if-none-match") == tag:
            return Response(None, 304, headers)
        return Response(data, 200, headers, f"{_TYPES[Path(name).suffix]}; charset=utf-8")

    async def lead_in(_: Request) -> Response:
        return RedirectResponse("/console/", 302)

    return [Route("/", lead_in), Route("/console", lead_in), Route("/console/{path:path}", serve)]
