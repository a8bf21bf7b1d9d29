"""The client's input and output, blocking and on asyncio.

All else in the client is written once, as coroutines. On the blocking transport none of them ever suspends,
so `complete` runs one to its end with no event loop.
"""

import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

import httpx

if TYPE_CHECKING:
    from spacebox.client.sockets import Socket

T = TypeVar("T")

Content = bytes | Iterator[bytes] | None


def complete(work: Awaitable[T]) -> T:
    steps = work.__await__()
    try:
        next(steps)
    except StopIteration as end:
        result: T = end.value
        return result
    steps.close()
    raise RuntimeError("a blocking call tried to wait on an event loop")


def iterate(items: AsyncIterator[T]) -> Generator[T, None, None]:
    try:
        while True:
            yield complete(anext(items))
    except StopAsyncIteration:
        return
    finally:
        if isinstance(items, AsyncGenerator):
            complete(items.aclose())


def http_options(local: bool, tls: ssl.SSLContext | None) -> dict[str, Any]:
    return {
        "timeout": httpx.Timeout(200, connect=10, pool=None),
        "limits": httpx.Limits(max_connections=None, max_keepalive_connections=64),
        "trust_env": not local,  # a company's proxy cannot reach our loopback
        "verify": tls or False,  # for plain HTTP, loading the CAs would take 30 ms
    }


class Transport(ABC):
    """It follows no redirect, and has no credentials of its own."""

    @abstractmethod
    def stream(
        self, method: str, url: str, content: Content, **options: Any
    ) -> AbstractAsyncContextManager[httpx.Response]: ...

    @abstractmethod
    def chunks(self, response: httpx.Response) -> AsyncIterator[bytes]: ...

    @abstractmethod
    def socket(self, url: str, headers: Mapping[str, str]) -> "AbstractAsyncContextManager[Socket]": ...

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def consume(self, chunks: AsyncIterator[bytes], consumer: Callable[[Iterator[bytes]], T]) -> T:
        """`consumer` may block."""

    def turn(self, line: str) -> AbstractAsyncContextManager[object]:
        """Bounds how many of one kind of request are under way, where thousands of tasks may ask at once."""
        return nullcontext()


class Blocking(Transport):
    def __init__(self, local: bool, tls: ssl.SSLContext | None) -> None:
        self._local, self._tls = local, tls
        self.http = httpx.Client(**http_options(local, tls))

    @asynccontextmanager
    async def stream(
        self, method: str, url: str, content: Content, **options: Any
    ) -> AsyncIterator[httpx.Response]:
        with self.http.stream(method, url, content=content, **options) as response:
            yield response

    async def chunks(self, response: httpx.Response) -> AsyncIterator[bytes]:
        for chunk in response.iter_bytes():
            yield chunk

    def socket(self, url: str, headers: Mapping[str, str]) -> "AbstractAsyncContextManager[Socket]":
        from spacebox.client import sockets  # slow to import

        return sockets.blocking(url, headers, self._local, self._tls)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def consume(self, chunks: AsyncIterator[bytes], consumer: Callable[[Iterator[bytes]], T]) -> T:
        return consumer(iterate(chunks))
