"""Takes what arrives on one guest's listeners, within that guest's caps."""

import asyncio
import logging
import socket
import struct
from collections.abc import Callable, Coroutine
from contextlib import suppress
from ipaddress import IPv4Address
from typing import TypeVar

from spacebox.gateway.connections import Connection
from spacebox.gateway.guests import Guest
from spacebox.gateway.lookups import MESSAGE_BYTES, Lookups
from spacebox.gateway.streams import Stream
from spacebox.model import times
from spacebox.model.egress.events import Event, EventKind, Reason
from spacebox.wire.channel import ready

log = logging.getLogger(__name__)

T = TypeVar("T")

_ORIGINAL_DESTINATION = 80
_ROOMY_CONNECTIONS = 16


class Listeners:
    """Owns the two sockets. Which of them something arrives on is the only proof of who sent it."""

    def __init__(self, guest: Guest, tcp: socket.socket, udp: socket.socket, most_connections: int) -> None:
        self.guest = guest
        self._tcp, self._udp = tcp, udp
        self._most = most_connections
        self._lookups = Lookups(guest)
        self._open = self._roomy = 0

    async def _next(self, sock: socket.socket, take: Callable[[], T]) -> T:
        while True:
            try:
                return take()
            except BlockingIOError:
                await ready(sock.fileno())
            except OSError as error:
                log.warning("cannot take what %s sends: %s", self.guest.charter.sandbox_id, error)
                await asyncio.sleep(0.1)

    def _spawn(
        self, tasks: asyncio.TaskGroup, work: Coroutine[None, None, None], end: Callable[[], None]
    ) -> None:
        async def guarded() -> None:
            try:
                await work
            except OSError as error:
                log.debug("%s: %r", self.guest.charter.sandbox_id, error)
            except Exception:
                log.exception("serving %s failed", self.guest.charter.sandbox_id)

        def finish(_: object) -> None:
            work.close()  # it may be cancelled before it has begun
            end()

        tasks.create_task(guarded()).add_done_callback(finish)

    async def _serve(self, stream: Stream, address: IPv4Address, port: int) -> None:
        if port == 53:
            await self._lookups.serve_stream(stream)
            stream.close()
        else:
            await Connection(self.guest, stream, address, port).serve()

    def _begin(self, tasks: asyncio.TaskGroup, sock: socket.socket) -> None:
        stream = Stream(sock, self.guest.turns, roomy=self._roomy < _ROOMY_CONNECTIONS)
        port, packed = struct.unpack_from("!2xH4s", sock.getsockopt(socket.SOL_IP, _ORIGINAL_DESTINATION, 16))
        address = IPv4Address(packed)
        if self._open >= self._most:
            reason, host = (
                Reason.TOO_MANY_CONNECTIONS,
                next(reversed(self.guest.answers.names(address)), None),
            )
            self.guest.record(
                Event(times.now(), EventKind.CONNECTION, reason, None, host, str(address), port)
            )
            stream.reset()
            return

        def count(step: int) -> None:
            self._open += step
            self._roomy += step * stream.roomy

        def end() -> None:
            stream.reset()
            count(-1)

        count(1)
        self._spawn(tasks, self._serve(stream, address, port), end)

    async def _accept(self, tasks: asyncio.TaskGroup) -> None:
        while True:
            sock, _ = await self._next(self._tcp, self._tcp.accept)
            try:
                self._begin(tasks, sock)
            except OSError:
                sock.close()
            await self.guest.turns.take()

    async def _reply(self, query: bytes, sender: tuple[str, int]) -> None:
        if reply := await self._lookups.answer(query):
            with suppress(BlockingIOError):
                self._udp.sendto(reply, sender)

    async def serve(self) -> None:
        """Until it is cancelled, which closes every connection."""
        self._tcp.setblocking(False)
        self._udp.setblocking(False)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._accept(tasks))
            while True:
                query, sender = await self._next(self._udp, lambda: self._udp.recvfrom(MESSAGE_BYTES))
                self._spawn(tasks, self._reply(query, sender), lambda: None)
                await self.guest.turns.take()

    def close(self) -> None:
        self._tcp.close()
        self._udp.close()
