"""A stream over TLS that can be closed for writing alone, and whose end can be told from a break."""

import asyncio
import socket
from collections.abc import Callable, Iterable
from typing import Any

from spacebox.wire import frames

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_BUFFER_BYTES = 256 * 1024
_KEEP_ALIVE = ((socket.TCP_KEEPIDLE, 5), (socket.TCP_KEEPINTVL, 2), (socket.TCP_KEEPCNT, 5))


class Framed(asyncio.Protocol, asyncio.Transport):
    """The protocol of the TLS connection, and the transport of the stream inside it."""

    def __init__(self, limit: int = _BUFFER_BYTES) -> None:
        asyncio.Transport.__init__(self)
        self._reader = asyncio.StreamReader(limit)
        self._inner = asyncio.StreamReaderProtocol(self._reader)
        self._header = b""
        self._owed = 0
        self._ended = False
        self.lost = asyncio.Event()
        self.when_lost: Callable[[Framed], object] = bool

    def connection_made(self, transport: Any) -> None:
        self._outer: asyncio.Transport = transport
        sock = transport.get_extra_info("socket")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEP_ALIVE:
            sock.setsockopt(socket.IPPROTO_TCP, option, value)
        self._inner.connection_made(self)
        writer = asyncio.StreamWriter(self, self._inner, self._reader, asyncio.get_running_loop())
        self.streams = self._reader, writer

    def data_received(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest and not self._ended:
            if self._owed:
                part, rest = rest[: self._owed], rest[self._owed :]
                self._owed -= len(part)
                self._reader.feed_data(part)
                continue
            wanted = frames.HEADER.size - len(self._header)
            self._header, rest = self._header + rest[:wanted], rest[wanted:]
            if len(self._header) == frames.HEADER.size:
                (kind, self._owed), self._header = frames.HEADER.unpack(self._header), b""
                if kind == frames.END:
                    self._ended = True
                    self._reader.feed_eof()

    def connection_lost(self, exc: Exception | None) -> None:
        """What has come before an end can still be read."""
        self._inner.connection_lost(None if self._ended else ConnectionResetError("the connection broke"))
        self.lost.set()
        self.when_lost(self)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._outer.get_extra_info(name, default)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if data and not self.is_closing():
            self._outer.write(frames.pack(frames.DATA, bytes(data)))

    def writelines(self, list_of_data: Iterable[bytes | bytearray | memoryview]) -> None:
        self.write(b"".join(list_of_data))

    def can_write_eof(self) -> bool:
        return True

    def write_eof(self) -> None:
        if not self.is_closing():
            self._outer.write(frames.pack(frames.END))

    def pause_reading(self) -> None:
        if not self.is_closing():
            self._outer.pause_reading()

    def resume_reading(self) -> None:
        if not self.is_closing():
            self._outer.resume_reading()

    def is_closing(self) -> bool:
        return self.lost.is_set() or self._outer.is_closing()

    def close(self) -> None:
        self.abort()

    def abort(self) -> None:
        if not self.lost.is_set():
            self._outer.abort()


async def read_frame(reader: asyncio.StreamReader, most: int) -> tuple[int, bytes]:
    try:
        kind, size = frames.HEADER.unpack(await reader.readexactly(frames.HEADER.size))
        if size > most:
            raise ConnectionError(f"the peer announced a frame of {size} bytes; the limit is {most}")
        return kind, await reader.readexactly(size)
    except EOFError:
        raise ConnectionResetError("the peer closed the connection") from None


async def pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(_BUFFER_BYTES):
        if writer.is_closing():
            raise ConnectionResetError("the connection broke")
        writer.write(data)
        await writer.drain()
    if not writer.is_closing():
        writer.write_eof()
