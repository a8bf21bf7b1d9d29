"""Control's side of the worker's socket."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

from spacebox.host.files import short_path
from spacebox.model.errors import Code, SpaceError
from spacebox.model.operations import Fault
from spacebox.model.pools import Started
from spacebox.wire import codec, frames, gateway, layers, pools
from spacebox.wire import worker as wire
from spacebox.wire.channel import Channel
from spacebox.wire.racing import within

T = TypeVar("T")

# The worker gives each step a deadline that fits the sandbox. This one is for a worker that hangs.
_LIFECYCLE_SECONDS = 6 * 3600
_QUICK_SECONDS = 2 * wire.WATCH_SECONDS

_Question = wire.Describe | wire.Watch | wire.Inspect | wire.Measure | wire.Recall | wire.Provide | pools.Call


class WorkerAway(SpaceError):
    """The call may or may not have taken effect, and can be made again."""

    def __init__(self, cause: OSError) -> None:
        super().__init__(Code.SERVICE_UNAVAILABLE, f"the worker is unavailable ({cause!r})", retry_after=1)


class WorkerLink:
    def __init__(self, path: Path) -> None:
        self._path = path

    @asynccontextmanager
    async def _exchange(
        self, call: wire.Call, seconds: float, *passing: socket.socket
    ) -> AsyncIterator[tuple[Channel, bytes]]:
        try:
            sock = socket.socket(socket.AF_UNIX)
            with Channel(sock) as channel:
                with short_path(self._path) as address:
                    sock.connect(address)  # a Unix socket connects at once or not at all
                async with asyncio.timeout(seconds):
                    await channel.send(frames.REQUEST, codec.encode(wire.Request(call)), *passing)
                    kind, payload = await channel.receive(wire.REPLY_BYTES)
                if kind != frames.OK:
                    raise codec.decode(Fault, payload).error()
                yield channel, payload
        except OSError as error:
            raise WorkerAway(error) from None

    async def ask(self, call: _Question, reply: type[T]) -> T:
        seconds = _LIFECYCLE_SECONDS if isinstance(call, wire.Inspect | wire.Provide) else _QUICK_SECONDS
        async with self._exchange(call, seconds) as (_, payload):
            return codec.decode(reply, payload)

    async def start(self, call: wire.Start) -> Started:
        async with self._exchange(call, _LIFECYCLE_SECONDS) as (_, payload):
            return codec.decode(Started, payload)

    async def save(self, call: wire.Save) -> wire.SnapshotReport:
        async with self._exchange(call, _LIFECYCLE_SECONDS) as (_, payload):
            return codec.decode(wire.SnapshotReport, payload)

    async def work_on_layers(self, call: layers.Call, reply: type[T], *passing: socket.socket) -> T:
        async with self._exchange(call, _LIFECYCLE_SECONDS, *passing) as (_, payload):
            return codec.decode(reply, payload)

    async def tell(self, call: wire.Order | layers.Keep) -> None:
        async with self._exchange(call, _LIFECYCLE_SECONDS):
            return

    async def connect(self, sandbox_id: str, generation: int) -> socket.socket:
        async with self._exchange(wire.Connect(sandbox_id, generation), _QUICK_SECONDS) as (channel, _):
            return channel.take_sockets()[0]

    async def ask_gateway(self, question: gateway.Question, seconds: float | None) -> bytes:
        async with self._exchange(wire.AskGateway(question), _QUICK_SECONDS) as (channel, _):
            with Channel(channel.take_sockets()[0]) as answer:
                return (await within(seconds, answer.receive(gateway.MESSAGE_BYTES)))[1]
