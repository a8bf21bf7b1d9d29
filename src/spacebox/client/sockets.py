"""WebSockets for both transports. A lost connection is a ConnectionError, and no redirect is followed."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

from websockets.asyncio import client as waiting
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync import client as threaded

from spacebox.client.refusals import refusal

_MESSAGE_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True)
class Socket:
    send: Callable[[str | bytes], Awaitable[None]]
    receive: Callable[[], Awaitable[str | bytes]]


@contextmanager
def _plainly(url: str = "the WebSocket") -> Iterator[None]:
    try:
        yield
    except InvalidStatus as answer:
        raise refusal(url, answer.response.status_code, bytes(answer.response.body or b"")) from None
    except (WebSocketException, OSError) as fault:
        raise ConnectionError(str(fault)) from None


class _Threaded(threaded.ClientConnection):
    def handshake(self, *arguments: Any, **options: Any) -> None:
        with _plainly():  # before the library sees a redirect
            super().handshake(*arguments, **options)


class _Waiting(waiting.ClientConnection):
    async def handshake(self, *arguments: Any, **options: Any) -> None:
        with _plainly():
            await super().handshake(*arguments, **options)


def _options(url: str, headers: Mapping[str, str], local: bool, tls: ssl.SSLContext | None) -> dict[str, Any]:
    return {
        "uri": "ws" + url[len("http") :],
        "additional_headers": headers,
        "proxy": None if local else True,
        "compression": None,
        "ping_timeout": None,
        "close_timeout": 1,
        "open_timeout": 60,
        "max_size": _MESSAGE_BYTES,
        **({"ssl": tls} if url.lower().startswith("https:") else {}),
    }


@asynccontextmanager
async def blocking(
    url: str, headers: Mapping[str, str], local: bool, tls: ssl.SSLContext | None
) -> AsyncIterator[Socket]:
    async def send(message: str | bytes) -> None:
        with _plainly():
            connection.send(message)

    async def receive() -> str | bytes:
        with _plainly():
            return connection.recv()

    with ExitStack() as stack:
        with _plainly():
            options = _options(url, headers, local, tls)
            connection: threaded.ClientConnection = stack.enter_context(
                threaded.connect(**options, create_connection=_Threaded)
            )
        yield Socket(send, receive)


@asynccontextmanager
async def on_asyncio(
    url: str, headers: Mapping[str, str], local: bool, tls: ssl.SSLContext | None
) -> AsyncIterator[Socket]:
    async def send(message: str | bytes) -> None:
        with _plainly():
            await connection.send(message)

    async def receive() -> str | bytes:
        with _plainly():
            return await connection.recv()

    with _plainly():
        connection = await waiting.connect(**_options(url, headers, local, tls), create_connection=_Waiting)
    try:
        yield Socket(send, receive)
    finally:
        await connection.close()
