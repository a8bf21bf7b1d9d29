"""The two ways to a worker: its Unix socket, or its relay. Every fault is an OSError."""

import asyncio
import socket
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cryptography import x509

from spacebox.host import values
from spacebox.host.files import short_path
from spacebox.model.fleet import Worker
from spacebox.wire import frames, joining
from spacebox.wire import worker as wire
from spacebox.wire.channel import Channel
from spacebox.wire.framed import Framed, Streams, read_frame
from spacebox.wire.racing import first_of, within

_BUFFER_BYTES = 2 * (frames.CHUNK_BYTES + frames.SEQ.size)
_BODY_BYTES = 1024 * 1024
_DIAL_SECONDS = 3
# A relay that is being started again is waited for this long.
_PATIENCE_SECONDS = 8


@dataclass(frozen=True)
class Reply:
    kind: int
    payload: bytes
    stream: Callable[[], Awaitable[Streams]]
    """Takes over the socket that it has come with."""


class Door(Protocol):
    def call(self, request: bytes, body: socket.socket | None) -> AbstractAsyncContextManager[Reply]: ...


class LocalDoor:
    def __init__(self, path: Path) -> None:
        self._path = path

    @asynccontextmanager
    async def call(self, request: bytes, body: socket.socket | None) -> AsyncIterator[Reply]:
        async def stream() -> Streams:
            passed = channel.take_sockets()[0]
            try:
                return await asyncio.open_connection(sock=passed, limit=_BUFFER_BYTES)
            except BaseException:
                passed.close()
                raise

        with Channel(sock := socket.socket(socket.AF_UNIX)) as channel:
            with short_path(self._path) as address:
                sock.connect(address)  # a Unix socket connects at once or not at all
            await channel.send(frames.REQUEST, request, *filter(None, [body]))
            yield Reply(*await channel.receive(wire.REPLY_BYTES), stream)


async def _pour(body: socket.socket, writer: asyncio.StreamWriter) -> None:
    """The reply, or its absence, tells how it went."""
    body.setblocking(False)
    with suppress(OSError):
        while data := await asyncio.get_running_loop().sock_recv(body, _BODY_BYTES):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    await asyncio.Event().wait()


class RemoteDoor:
    def __init__(self, worker: Callable[[], Worker | None], tls: Callable[[], ssl.SSLContext]) -> None:
        self._worker = worker
        self._tls = tls
        self._open: set[Framed] = set()

    def hang_up(self) -> None:
        """TCP would go on sending to a host that is cut off for a quarter of an hour."""
        for each in list(self._open):
            each.abort()

    async def _dial_once(self, worker: Worker) -> Framed:
        address, framed = values.address(worker.address), Framed(limit=_BUFFER_BYTES)
        connecting = asyncio.get_running_loop().create_connection(
            lambda: framed, address.host, address.port, ssl=self._tls(), server_hostname=joining.SERVER_NAME
        )
        await within(_DIAL_SECONDS, connecting)
        shown = x509.load_der_x509_certificate(framed.get_extra_info("ssl_object").getpeercert(True))
        if shown.public_key().public_bytes_raw().hex() != worker.public_key:  # type: ignore[union-attr]
            framed.abort()
            raise ConnectionRefusedError("another worker answers at its address")
        return framed

    async def _dial(self) -> Framed:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while worker := self._worker():
            try:
                return await self._dial_once(worker)
            except OSError:
                if time.monotonic() > deadline or not worker.reachable:
                    raise
            await asyncio.sleep(0.25)
        raise ConnectionRefusedError("it is not in the fleet")

    @asynccontextmanager
    async def call(self, request: bytes, body: socket.socket | None) -> AsyncIterator[Reply]:
        framed, taken, replies = await self._dial(), False, []
        self._open.add(framed)
        framed.when_lost = self._open.discard
        reader, writer = framed.streams

        async def stream() -> Streams:
            nonlocal taken
            taken = True
            return reader, writer

        async def receive() -> None:
            replies.append(await read_frame(reader, wire.REPLY_BYTES))

        try:
            writer.write(frames.pack(frames.DATA if body else frames.REQUEST, request))
            await (first_of(receive(), _pour(body, writer)) if body else receive())
            yield Reply(*replies[0], stream)
        finally:
            if not taken:
                framed.abort()
