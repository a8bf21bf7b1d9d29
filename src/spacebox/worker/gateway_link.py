"""The worker's side of the gateway's socket. Root reads no more from the gateway than a frame's header."""

import asyncio
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from spacebox.host.files import short_path
from spacebox.wire import codec, frames
from spacebox.wire import gateway as wire
from spacebox.wire.channel import Channel


class GatewayLink:
    """Each method raises OSError. A call waits for a gateway that is being started again."""

    def __init__(self, path: Path, seconds: float) -> None:
        self._path = path
        self._seconds = seconds

    def _connect(self) -> socket.socket:
        sock = socket.socket(socket.AF_UNIX)
        try:
            sock.setblocking(False)
            with short_path(self._path) as address:
                sock.connect(address)
        except OSError:
            sock.close()
            raise
        return sock

    @asynccontextmanager
    async def _exchange(
        self, call: wire.Call, passing: Sequence[socket.socket], seconds: float
    ) -> AsyncIterator[Channel]:
        with Channel(self._connect()) as channel:
            async with asyncio.timeout(seconds):
                await channel.send(frames.REQUEST, codec.encode(wire.Request(call)), *passing)
                for sock in passing:  # or a dead gateway's listener would go on accepting
                    sock.close()
                kind, _ = await channel.receive(0)
            if kind != frames.OK:
                raise ConnectionRefusedError(f"the gateway refused the call {call.call}")
            yield channel

    async def admit(self, call: wire.Admit, listeners: Sequence[socket.socket]) -> None:
        async with self._exchange(call, listeners, self._seconds):
            return

    async def release(self, instance: str) -> None:
        """A gateway that is late with its answer still finds the call."""
        async with self._exchange(wire.Release(instance), (), self._seconds / 10):
            return

    @asynccontextmanager
    async def retaining(self, instances: Sequence[str]) -> AsyncIterator[Channel]:
        async with self._exchange(wire.Retain(tuple(instances)), (), self._seconds) as channel:
            yield channel

    def ask(self, call: wire.Question) -> socket.socket:
        """A socket on which the answer will come. The gateway takes no second call on it."""
        sock = self._connect()
        try:
            sock.sendall(frames.pack(frames.REQUEST, codec.encode(wire.Request(call))))
        except OSError:
            sock.close()
            raise
        return sock
