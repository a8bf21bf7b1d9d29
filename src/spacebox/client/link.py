"""Requests to one server. They are repeated after a hiccup, which idempotency keys make safe."""

import ipaddress
import itertools
import json
import logging
import secrets
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

import httpx

from spacebox.client.refusals import Unreachable, refusal
from spacebox.client.transports import Content, Transport
from spacebox.model import built_ins
from spacebox.model.errors import Code, SpaceError, excerpt, invalid

if TYPE_CHECKING:
    from spacebox.client.sockets import Socket

T = TypeVar("T")
Json = dict[str, Any]

SSE = "text/event-stream"

_ATTEMPTS = 5
_LIST_BYTES = 256 * 1024 * 1024
_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Server:
    api_url: str
    token: str = field(repr=False)
    data_plane_url: str | None = None
    certificates: str | None = None
    """In PEM, to trust in place of the usual ones."""

    @property
    def is_local(self) -> bool:
        host = urlsplit(self.api_url).hostname or ""
        with suppress(ValueError):
            return ipaddress.ip_address(host).is_loopback
        return host == "localhost"

    def tls(self) -> ssl.SSLContext | None:
        if "https:" not in f"{self.api_url} {self.data_plane_url}".lower():
            return None
        if self.certificates is None:
            return httpx.create_ssl_context()
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            # ssl takes ASCII alone, and a bundle may have a byte order mark, or names in its comments.
            context.load_verify_locations(cadata=self.certificates.encode("ascii", "ignore").decode())
        except (OSError, ValueError) as error:
            raise invalid(f"the certificates to trust for {self.api_url} cannot be read: {error}") from None
        return context


def new_key() -> dict[str, str]:
    return {"Idempotency-Key": secrets.token_hex(16)}


def encode(body: Json) -> bytes:
    try:
        return json.dumps(body, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise invalid("arguments, names and variables must be valid UTF-8") from None


def _address(origin: str, path: str) -> str:
    """A token goes only to the origins that the user gave, whatever a reply says."""
    if not path.removeprefix(origin).startswith("/"):
        raise SpaceError(Code.FORBIDDEN, f"the server named {excerpt(path)}, which is not at {origin}")
    return origin + path.removeprefix(origin)


class Patience:
    """Of a stream that connects again."""

    def __init__(self, link: "Link") -> None:
        self._link = link
        self._lost_at: float | None = None

    def regained(self) -> None:
        self._lost_at = None

    async def after(self, error: SpaceError) -> None:
        """Raises the error, unless another try is in order."""
        self._lost_at = self._lost_at or time.monotonic()
        if not error.retryable or (waited := time.monotonic() - self._lost_at) > _PATIENCE_SECONDS:
            raise error
        await self._link.transport.sleep(min(3, max(0.2, waited / 4)))


class Link:
    def __init__(self, server: Server, transport: Transport) -> None:
        self.server = server
        self.transport = transport

    async def read(self, response: httpx.Response) -> bytes:
        return b"".join([chunk async for chunk in self.transport.chunks(response)])

    @asynccontextmanager
    async def stream(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        content: Content = None,
        headers: Mapping[str, str] | None = None,
        token: str | None = None,
        **options: Any,
    ) -> AsyncIterator[httpx.Response]:
        """One attempt. With an attachment `token`, it goes to the data plane."""
        server = self.server
        url = _address((token and server.data_plane_url) or server.api_url, path)
        own = {"Authorization": f"Bearer {token or server.token}", "Content-Type": "application/json"}
        content = content if body is None else encode(body)
        try:
            async with self.transport.stream(
                method, url, content, headers=own | dict(headers or {}), **options
            ) as response:
                if not response.is_success:
                    error = refusal(url, response.status_code, await self.read(response))
                    if error.message == "the route was not found":
                        raise invalid(f"{url} is no route; is {server.api_url} the API's bare origin?")
                    raise error
                yield response
        except httpx.TransportError as fault:
            raise Unreachable(server.api_url, fault) from None

    def socket(self, attach: Json, headers: Mapping[str, str]) -> "AbstractAsyncContextManager[Socket]":
        url = _address(self.server.data_plane_url or self.server.api_url, attach["url"])
        return self.transport.socket(url, {"Authorization": f"Bearer {attach['token']}", **headers})

    async def events(self, response: httpx.Response) -> AsyncGenerator[Json, None]:
        """An event's id goes into its frame, as on the WebSocket."""
        rest = b""
        async for chunk in self.transport.chunks(response):
            *whole, rest = (rest + chunk).split(b"\n\n")
            for event in whole:
                fields = dict(line.partition(b":")[::2] for line in event.split(b"\n"))
                if b"data" in fields:
                    yield json.loads(fields[b"data"]) | (
                        {"id": int(fields[b"id"])} if b"id" in fields else {}
                    )

    async def insist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        for number in itertools.count(1):
            try:
                return await attempt()
            except SpaceError as error:
                if number == _ATTEMPTS or not error.retryable:
                    raise
            await self.transport.sleep(0.1 * 2**number)
        raise AssertionError

    async def call(
        self, method: str, path: str, body: Json | None = None, *, repeatable: bool = False, **options: Any
    ) -> Any:
        async def attempt() -> Any:
            async with self.transport.turn(method), self.stream(method, path, body, **options) as response:
                content = await self.read(response)
            try:
                return json.loads(content) if content else None
            except ValueError:
                raise refusal(response.url, response.status_code, content) from None

        repeatable |= method != "POST" or "Idempotency-Key" in options.get("headers", ())
        return await (self.insist(attempt) if repeatable else attempt())

    async def pages(self, path: str, query: Json | None = None) -> AsyncGenerator[Json, None]:
        cursor: Json = {}
        while True:
            rest = str(httpx.QueryParams({**(query or {}), **cursor}))
            page = await self.call("GET", f"{path}{'&' if '?' in path else '?'}{rest}")
            yield page
            if page["next_cursor"] is None:
                return
            cursor = {"cursor": page["next_cursor"]}

    async def items(self, path: str, query: Json | None = None) -> list[Json]:
        """A list that comes from a guest may have no end."""
        found, size = [], 0
        async with aclosing(self.pages(path, {"limit": 1000, **(query or {})})) as pages:
            async for page in pages:
                if (size := size + len(str(page))) > _LIST_BYTES:
                    raise invalid(f"the list is larger than {_LIST_BYTES} bytes; ask for less at a time")
                found += page["data"]
        return found

    async def begin(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        hold: int = 30,
        headers: Mapping[str, str] | None = None,
    ) -> Json:
        """The reply waits up to `hold` seconds for the operation's end."""
        headers = {**new_key(), "Prefer": f"wait={hold}", **(headers or {})}
        accepted: Json = await self.call(method, path, body, headers=headers)
        return accepted

    async def finish(self, accepted: Json, *, queued: bool = False) -> Json:
        """Wait for an accepted operation, and raise its error if it fails.

        Creates that are `queued` end in their order, so only the first few need a connection each.
        """
        operation: Json = accepted.get("operation") or {"state": "queued"}
        path = f"/v1/operations/{accepted['operation_id']}"
        async with self.transport.turn("queue") if queued else nullcontext():
            while operation["state"] in ("queued", "running"):
                try:
                    async with self.stream("GET", f"{path}/events", headers={"Accept": SSE}) as response:
                        async for event in self.events(response):  # they end when the operation does
                            if (message := event["event"].get("message", "")).startswith(built_ins.WAITING):
                                logging.getLogger("spacebox").warning("spacebox: %s", message)
                except SpaceError:
                    await self.transport.sleep(0.1)
                operation = await self.call("GET", path)
        if operation["state"] != "succeeded":
            error = dict(operation["terminal_error"])
            raise SpaceError(Code(operation["terminal_error_code"]), error.pop("message"), error)
        return operation

    async def perform(self, method: str, path: str, body: Json | None = None) -> Json:
        """The result of an operation."""
        result: Json = (await self.finish(await self.begin(method, path, body)))["result"]
        return result
