"""Carries each of control's connections to the worker, and to whichever socket that answers with."""

import asyncio
import logging
import socket
import ssl
from contextlib import ExitStack, suppress
from pathlib import Path

from spacebox.host.files import short_path
from spacebox.wire import frames
from spacebox.wire import worker as wire
from spacebox.wire.channel import Channel, accepted
from spacebox.wire.framed import Framed, pump, read_frame
from spacebox.wire.racing import first_of, within

log = logging.getLogger(__name__)

_HANDSHAKE_SECONDS, _REQUEST_SECONDS, _PARTING_SECONDS = 5, 30, 600
_HANDSHAKES = 256


async def _opened(stack: ExitStack, sock: socket.socket) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    reader, writer = await asyncio.open_connection(sock=stack.enter_context(sock))
    stack.callback(writer.transport.abort)
    return reader, writer


async def _inward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """It ends with the connection. What the other side has to say goes on meanwhile."""
    with suppress(OSError):
        await pump(reader, writer)
    await asyncio.Event().wait()


async def _carry(outside: Framed, worker_socket: Path) -> None:
    reader, writer = outside.streams
    # A request that comes as DATA is followed by a body.
    kind, request = await within(_REQUEST_SECONDS, read_frame(reader, wire.CALL_BYTES))
    with ExitStack() as stack:
        channel = stack.enter_context(Channel(sock := socket.socket(socket.AF_UNIX)))
        with short_path(worker_socket) as address:
            sock.connect(address)

        async def answer() -> None:
            writer.write(frames.pack(*await channel.receive(wire.REPLY_BYTES)))

        if kind == frames.DATA:
            ours, theirs = socket.socketpair()
            with theirs:
                _, body = await _opened(stack, ours)
                await channel.send(frames.REQUEST, request, theirs)
            await first_of(answer(), _inward(reader, body))
        else:
            await channel.send(frames.REQUEST, request)
            await answer()
        for passed in channel.take_sockets():
            theirs_reader, theirs_writer = await _opened(stack, passed)
            inward = asyncio.create_task(_inward(reader, theirs_writer))
            try:
                await pump(theirs_reader, writer)
                await outside.lost.wait()
            finally:
                inward.cancel()
                await asyncio.wait([inward])
    writer.write_eof()
    await within(_PARTING_SECONDS, outside.lost.wait())  # control hangs up once it has read it all


async def _attend(
    sock: socket.socket, tls: ssl.SSLContext, worker_socket: Path, gate: asyncio.Semaphore
) -> None:
    outside, loop = Framed(), asyncio.get_running_loop()
    try:
        try:
            await loop.connect_accepted_socket(
                lambda: outside, sock, ssl=tls, ssl_handshake_timeout=_HANDSHAKE_SECONDS
            )
        finally:
            gate.release()
        try:
            await first_of(_carry(outside, worker_socket), outside.lost.wait())
        finally:
            outside.abort()
    except OSError as error:
        log.debug("a connection has broken: %r", error)
    except Exception:
        log.exception("a connection has failed")


async def serve(listener: socket.socket, tls: ssl.SSLContext, worker_socket: Path) -> None:
    gate = asyncio.Semaphore(_HANDSHAKES)
    async with asyncio.TaskGroup() as tasks:
        async for sock in accepted(listener):
            await gate.acquire()
            tasks.create_task(_attend(sock, tls, worker_socket, gate))
