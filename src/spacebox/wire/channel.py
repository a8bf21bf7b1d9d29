"""Frames and file descriptors over a non-blocking socket."""

import array
import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import suppress

from spacebox.wire import frames

log = logging.getLogger(__name__)

_FD_SPACE = socket.CMSG_SPACE(2 * array.array("i").itemsize)


class Channel:
    """Owns a socket and any descriptor that arrives on it. Callers set the deadlines."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self._socket = sock
        self._passed: list[int] = []

    def __enter__(self) -> "Channel":
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()
        while self._passed:
            os.close(self._passed.pop())

    async def send(self, kind: int, payload: bytes, *passing: socket.socket) -> None:
        data = frames.pack(kind, payload)
        sent = 0
        if passing:
            sent = socket.send_fds(self._socket, [data], [each.fileno() for each in passing])
        else:
            with suppress(BlockingIOError):
                sent = self._socket.send(data)
        while sent < len(data):
            await self._ready(writing=True)
            sent += self._socket.send(data[sent:])

    async def receive(self, most: int) -> tuple[int, bytes]:
        kind, size = frames.HEADER.unpack(await self._read(frames.HEADER.size))
        if size > most:
            raise ConnectionError(f"the peer announced a frame of {size} bytes; the limit is {most}")
        return kind, await self._read(size)

    def take_sockets(self) -> list[socket.socket]:
        passed, self._passed = self._passed, []
        return [socket.socket(fileno=fd) for fd in passed]

    async def hung_up(self) -> None:
        """For a peer that has nothing more to send."""
        await self._ready(writing=False)

    async def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            try:
                part, extras, _, _ = self._socket.recvmsg(
                    size - len(data), _FD_SPACE, socket.MSG_CMSG_CLOEXEC
                )
            except BlockingIOError:
                await self._ready(writing=False)
                continue
            for level, kind, content in extras:
                if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS):
                    self._passed += array.array("i", content)
            if not part:
                raise ConnectionResetError("the peer closed the connection")
            data += part
        return bytes(data)

    async def _ready(self, *, writing: bool) -> None:
        await ready(self._socket.fileno(), writing=writing)


async def accepted(listener: socket.socket) -> AsyncIterator[socket.socket]:
    listener.setblocking(False)
    while True:
        try:
            yield listener.accept()[0]
        except BlockingIOError:
            await ready(listener.fileno())
        except OSError as error:
            log.error("cannot accept a call: %s", error)
            await asyncio.sleep(0.1)


async def ready(fd: int, *, writing: bool = False) -> None:
    """Wait until a descriptor can be read or written."""
    loop = asyncio.get_running_loop()
    event = asyncio.Event()
    (loop.add_writer if writing else loop.add_reader)(fd, event.set)
    try:
        await event.wait()
    finally:
        (loop.remove_writer if writing else loop.remove_reader)(fd)
