"""The transport of the asynchronous SDK. Files on this machine are read and written on threads."""

import asyncio
import queue
import ssl
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, TypeVar

import httpx

from spacebox.client.transports import Content, Transport, http_options

if TYPE_CHECKING:
    from spacebox.client.sockets import Socket

T = TypeVar("T")

_AT_ONCE = 32
_WAITING_CHUNKS = 8


async def _from_thread(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    while chunk := await asyncio.to_thread(next, chunks, b""):
        yield chunk


class OnAsyncio(Transport):
    def __init__(self, local: bool, tls: ssl.SSLContext | None) -> None:
        self._local, self._tls = local, tls
        self._http = httpx.AsyncClient(**http_options(local, tls))
        self._lines: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_AT_ONCE))

    def stream(
        self, method: str, url: str, content: Content, **options: Any
    ) -> AbstractAsyncContextManager[httpx.Response]:
        body = _from_thread(content) if isinstance(content, Iterator) else content
        return self._http.stream(method, url, content=body, **options)

    def chunks(self, response: httpx.Response) -> AsyncIterator[bytes]:
        return response.aiter_bytes()

    def socket(self, url: str, headers: Mapping[str, str]) -> "AbstractAsyncContextManager[Socket]":
        from spacebox.client import sockets  # slow to import

        return sockets.on_asyncio(url, headers, self._local, self._tls)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await self._http.aclose()

    def turn(self, line: str) -> AbstractAsyncContextManager[object]:
        return self._lines[line]

    async def consume(self, chunks: AsyncIterator[bytes], consumer: Callable[[Iterator[bytes]], T]) -> T:
        loop, room = asyncio.get_running_loop(), asyncio.Semaphore(_WAITING_CHUNKS)
        waiting: queue.SimpleQueue[bytes | Exception | None] = queue.SimpleQueue()

        def taken() -> Iterator[bytes]:
            while (item := waiting.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                loop.call_soon_threadsafe(room.release)
                yield item

        async def feed() -> None:
            try:
                async for chunk in chunks:
                    await room.acquire()
                    waiting.put(chunk)
                waiting.put(None)
            except Exception as error:  # the consumer raises it, after it has cleared up
                waiting.put(error)

        feeding = asyncio.create_task(feed())
        thread = ThreadPoolExecutor(1)  # a few slow downloads would take all of the loop's own
        try:
            return await loop.run_in_executor(thread, consumer, taken())
        finally:
            thread.shutdown(wait=False)
            waiting.put(InterruptedError("the transfer was canceled"))
            feeding.cancel()
            await asyncio.wait([feeding])
