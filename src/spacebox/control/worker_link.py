"""Control's calls to one worker."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from spacebox.control import tracing
from spacebox.control.doors import Door, Reply
from spacebox.model import occasions
from spacebox.model.errors import Code, SpaceError
from spacebox.model.operations import Fault
from spacebox.model.parcels import LACKING
from spacebox.model.pools import PHASES, Started
from spacebox.wire import codec, frames, gateway, layers, parcels, pools
from spacebox.wire import worker as wire
from spacebox.wire.framed import Streams, read_frame
from spacebox.wire.racing import within

T = TypeVar("T")

# The worker gives each step a deadline that fits the sandbox. This one is for a worker that hangs.
_LIFECYCLE_SECONDS = 6 * 3600
_QUICK_SECONDS = 2 * wire.WATCH_SECONDS
# A snapshot comes first, and then names its programs.
_SUPPLIES = 3

_Question = (
    wire.Describe
    | wire.Gauge
    | wire.Watch
    | wire.Inspect
    | wire.Measure
    | wire.Recall
    | wire.Survey
    | wire.Scrape
    | wire.Provide
    | pools.Call
)
Supply = Callable[[str, Sequence[str], Sequence[str]], Awaitable[bool]]
"""Brings a worker what it says it lacks, as far as a call on those parcels needs it. False if it cannot."""


class WorkerAway(SpaceError):
    """The call may or may not have taken effect, and can be made again."""

    def __init__(self, cause: OSError) -> None:
        why = (
            cause.strerror if isinstance(cause, socket.gaierror) else type(cause).__name__
        )  # never its address
        super().__init__(Code.SERVICE_UNAVAILABLE, f"the worker is unavailable ({why})", retry_after=1)
        self.cause = cause


def parse(shape: type[T], payload: bytes) -> T:
    """What a worker or its gateway has sent, which must not end the task that asked."""
    try:
        return codec.decode(shape, payload)
    except ValueError:
        raise SpaceError(Code.UPSTREAM_ERROR, "the worker broke the protocol", retryable=False) from None


async def _payload(reply: Reply) -> bytes:
    return reply.payload


class WorkerLink:
    """What a call finds lacking on the worker is brought there, and the call is made again."""

    def __init__(self, worker_id: str, door: Door, supply: Supply) -> None:
        self.id = worker_id
        self._door = door
        self._supply = supply

    async def _exchange(
        self,
        call: wire.Call,
        seconds: float,
        take: Callable[[Reply], Awaitable[T]],
        body: socket.socket | None = None,
    ) -> T:
        with tracing.step(f"worker {call.call}", {"spacebox.worker": self.id}) as span:
            result = await self._insist(call, seconds, take, body)
            if span and isinstance(result, Started):
                span.add_phases({name: each for name, each in result.milliseconds.items() if name in PHASES})
            return result

    async def _insist(
        self,
        call: wire.Call,
        seconds: float,
        take: Callable[[Reply], Awaitable[T]],
        body: socket.socket | None,
    ) -> T:
        # To supply a parcel's own transfer would wait for that very transfer.
        supplies = 0 if isinstance(call, parcels.Take | parcels.Send) else _SUPPLIES
        occasion = occasions.current()
        request = codec.encode(wire.Request(call, occasion.request_id, occasion.operation_id, occasion.trace))
        while True:
            try:
                async with (
                    asyncio.timeout(seconds),
                    self._door.call(request, body) as reply,
                ):
                    if reply.kind == frames.OK:
                        return await take(reply)
            except OSError as error:
                raise WorkerAway(error) from None
            refusal = parse(Fault, reply.payload).error()
            lacking, supplies = refusal.details.pop(LACKING, "").split(), supplies - 1
            if not (
                lacking and supplies >= 0 and await self._supply(self.id, wire.parcels_of(call), lacking)
            ):
                raise refusal

    async def ask(self, call: _Question, reply: type[T]) -> T:
        seconds = _LIFECYCLE_SECONDS if isinstance(call, wire.Inspect | wire.Provide) else _QUICK_SECONDS
        return parse(reply, await self._exchange(call, seconds, _payload))

    async def start(self, call: wire.Start) -> Started:
        async def take(reply: Reply) -> Started:
            return parse(Started, reply.payload)

        return await self._exchange(call, _LIFECYCLE_SECONDS, take)

    async def save(self, call: wire.Save) -> wire.SnapshotReport:
        return parse(wire.SnapshotReport, await self._exchange(call, _LIFECYCLE_SECONDS, _payload))

    async def work_on_layers(self, call: layers.Call, reply: type[T], body: socket.socket | None = None) -> T:
        return parse(reply, await self._exchange(call, _LIFECYCLE_SECONDS, _payload, body))

    async def tell(
        self,
        call: wire.Order | layers.Keep | parcels.Require | parcels.Spare | parcels.Take,
        body: socket.socket | None = None,
    ) -> None:
        await self._exchange(call, _LIFECYCLE_SECONDS, _payload, body)

    async def open(self, call: wire.Connect | wire.AskGateway | parcels.Send) -> Streams:
        """The caller aborts the writer's transport."""
        return await self._exchange(call, _QUICK_SECONDS, lambda reply: reply.stream())

    async def ask_gateway(self, question: gateway.Question, seconds: float | None) -> bytes:
        reader, writer = await self.open(wire.AskGateway(question))
        try:
            return (await within(seconds, read_frame(reader, gateway.MESSAGE_BYTES)))[1]
        except OSError as error:
            raise WorkerAway(error) from None
        finally:
            writer.transport.abort()
