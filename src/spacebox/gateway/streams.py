"""Byte streams over sockets, with or without TLS. They buffer one chunk, and share the loop fairly."""

import asyncio
import socket
import ssl
import struct
from contextlib import suppress

from spacebox.model.limits import KIB
from spacebox.wire.channel import ready

_LARGE_CHUNK, _SMALL_CHUNK = 256 * KIB, 32 * KIB
_RECORD_BYTES = 16 * KIB
_PARTING_SECONDS = 1.0


class Turns:
    """One sandbox's share of the loop: of all its busy tasks, one advances in each round."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    async def take(self) -> None:
        await self._lock.acquire()
        asyncio.get_running_loop().call_soon(self._lock.release)


class Share:
    """What a stream gets. One that is not `roomy` has small, fixed buffers, in the kernel too."""

    def __init__(self, turns: Turns, *, roomy: bool) -> None:
        self.turns = turns
        self.roomy = roomy


class Stream(Share):
    """Owns its socket."""

    def __init__(self, sock: socket.socket, turns: Turns, *, roomy: bool) -> None:
        sock.setblocking(False)
        if sock.family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for option in () if roomy else (socket.SO_RCVBUF, socket.SO_SNDBUF):
            sock.setsockopt(socket.SOL_SOCKET, option, 2 * _SMALL_CHUNK)
        super().__init__(turns, roomy=roomy)
        self.socket = sock
        self.unread = b""
        self.received = self.sent = 0

    async def receive(self) -> bytes:
        """Empty at the end. A cancellation loses nothing."""
        if self.unread:
            data, self.unread = self.unread, b""
            return data
        while True:
            await self.turns.take()
            try:
                data = self.socket.recv(_LARGE_CHUNK if self.roomy else _SMALL_CHUNK)
            except BlockingIOError:
                await ready(self.socket.fileno())
            else:
                self.received += len(data)
                return data

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                count = self.socket.send(rest)
            except BlockingIOError:
                await ready(self.socket.fileno(), writing=True)
            else:
                self.sent += count
                rest = rest[count:]

    async def send_end(self) -> None:
        self.socket.shutdown(socket.SHUT_WR)

    def has_news(self) -> bool:
        """Whether `receive` would return or fail at once."""
        try:
            return bool(self.unread) or self.socket.recv(1, socket.MSG_PEEK) is not None
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    async def await_news(self, seconds: float | None = None) -> bool:
        if self.has_news():
            return True
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await ready(self.socket.fileno())
                return True
        return self.has_news()

    def close(self) -> None:
        self.socket.close()

    def reset(self) -> None:
        with suppress(OSError):
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()


class TlsStream:
    """One task may receive while another sends."""

    def __init__(self, raw: Stream, context: ssl.SSLContext, server_name: str | None = None) -> None:
        """With `server_name` it is the client."""
        self.turns = raw.turns
        self.unread = b""
        self._raw = raw
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_name is None, server_name)
        self._sending = asyncio.Lock()

    async def _flush(self) -> None:
        async with self._sending:
            await self._raw.send(self._outgoing.read())

    async def shake_hands(self) -> None:
        while True:
            await self.turns.take()
            try:
                self._tls.do_handshake()
                return await self._flush()
            except ssl.SSLWantReadError:
                await self._flush()
            if not (data := await self._raw.receive()):
                raise ConnectionResetError("the peer hung up during the TLS handshake")
            self._incoming.write(data)

    async def receive(self) -> bytes:
        parts, self.unread = [self.unread], b""
        while True:
            try:
                while part := self._tls.read(_RECORD_BYTES):
                    parts.append(part)
                return b"".join(parts)
            except ssl.SSLZeroReturnError:
                return b"".join(parts)
            except ssl.SSLWantReadError:
                if data := b"".join(parts):
                    return data
            if self._outgoing.pending > _LARGE_CHUNK:  # a peer that asks for new keys without end
                raise ConnectionAbortedError("the peer does not take TLS's own messages")
            if not (data := await self._raw.receive()):
                return b""
            self._incoming.write(data)

    async def send(self, data: bytes) -> None:
        if data:
            self._tls.write(data)
            await self._flush()

    async def send_end(self) -> None:
        with suppress(ssl.SSLError):
            self._tls.unwrap()
        await self._flush()
        await self._raw.send_end()


AnyStream = Stream | TlsStream


async def _pump(source: AnyStream, sink: AnyStream) -> None:
    while data := await source.receive():
        await sink.send(data)
    with suppress(OSError):  # what the sink's peer has sent is still to be passed on
        await sink.send_end()


async def relay(guest: AnyStream, origin: AnyStream) -> None:
    """Until both directions have ended, or either has failed."""
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(_pump(guest, origin))
        await _pump(origin, guest)


async def part(stream: AnyStream) -> None:
    """To close with input unread would reset the connection, and the peer might miss our last words."""
    with suppress(OSError):
        async with asyncio.timeout(_PARTING_SECONDS):
            await stream.send_end()
            while await stream.receive():
                pass
