"""Connections to agents. Every frame that comes back is bounded and has a deadline."""

import asyncio
import json
import math
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from spacebox.control import changes, tracing
from spacebox.control.fleet import Fleet
from spacebox.control.peers import News, Peers, Question
from spacebox.control.turnstile import Turnstile
from spacebox.control.worker_link import WorkerAway
from spacebox.model import limits
from spacebox.model.errors import Code, SpaceError, invalid
from spacebox.model.sandboxes import Sandbox
from spacebox.wire import codec, frames
from spacebox.wire.agent import Refused
from spacebox.wire.worker import Connect

T = TypeVar("T")
U = TypeVar("U")

SILENCE_SECONDS = 30.0
# For a call that may walk the whole disk.
SLOW_SECONDS = 600.0
SMALL_FRAME = frames.CHUNK_BYTES + frames.SEQ.size

_GUEST_CODES = (
    *(Code.INVALID_REQUEST, Code.FORBIDDEN, Code.NOT_FOUND),
    *(Code.CONFLICT, Code.FAILED_PRECONDITION, Code.RATE_LIMITED, Code.IDEMPOTENCY_CONFLICT),
)
_GUEST_REASONS = {
    "unknown_path": (Code.NOT_FOUND, {"resource": "path"}),
    "unknown_user": (Code.INVALID_REQUEST, {"reason": "unknown_user"}),
    "disk_full": (Code.FAILED_PRECONDITION, {"reason": "disk_full"}),
    "port_closed": (Code.UPSTREAM_ERROR, {"reason": "port_closed"}),
}
# Before a checkpoint, calls that are under way get this long to end.
_SETTLE_SECONDS = 5.0


class AgentLost(SpaceError):
    """The connection broke or fell silent. The sandbox may well be fine."""

    def __init__(self, why: str, *, by_worker: bool = False) -> None:
        self.by_worker = by_worker
        super().__init__(
            Code.SERVICE_UNAVAILABLE, f"the sandbox's agent cannot be reached: {why}", retry_after=1
        )


class UnknownProcess(SpaceError):
    def __init__(self) -> None:
        super().__init__(Code.NOT_FOUND, "the process was not found")


def garbled() -> SpaceError:
    return SpaceError(Code.SERVICE_UNAVAILABLE, "the sandbox's agent broke the protocol", retryable=False)


def parse(reply: type[T], payload: bytes) -> T:
    try:
        return codec.decode(reply, payload)
    except ValueError:
        raise garbled() from None


def answer(shape: type[T], kind: int, payload: bytes) -> T:
    """Of the frame that ends a call."""
    if kind == frames.OK:
        return parse(shape, payload)
    if kind != frames.ERROR:
        raise garbled()
    refused = parse(Refused, payload)
    if refused.code == "unknown_process":
        raise UnknownProcess
    plain = Code(refused.code) if refused.code in _GUEST_CODES else Code.FAILED_PRECONDITION
    code, details = _GUEST_REASONS.get(refused.code, (plain, {}))
    raise SpaceError(code, refused.message, details, retryable=False)  # a refused start is final


class AgentConnection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._header: tuple[int, int] | None = None
        self._heartbeat_at = 0.0
        self._aborted = False

    def send(self, kind: int, payload: bytes) -> None:
        """Nothing more is sent until this has been answered, which bounds the buffer."""
        if not self._writer.is_closing():
            self._writer.write(frames.pack(kind, payload))

    def request(self, call: str, **arguments: object) -> None:
        self.send(frames.REQUEST, json.dumps({"call": call, **arguments}, default=vars).encode())

    async def receive(self, most: int, seconds: float | None) -> tuple[int, bytes]:
        """After a TimeoutError it can be called again."""
        try:
            async with asyncio.timeout(seconds):
                self._header = self._header or frames.HEADER.unpack(
                    await self._reader.readexactly(frames.HEADER.size)
                )
                kind, size = self._header
                if size > most:
                    raise garbled()
                payload = await self._reader.readexactly(size)
        except TimeoutError:
            if self._reader.exception() is None:
                raise
            raise AgentLost("the connection timed out") from None
        except (OSError, EOFError):
            raise AgentLost("the connection broke") from None
        self._header = None
        if kind == frames.HEARTBEAT:
            # A flood of them must not keep the server busy.
            now = asyncio.get_running_loop().time()
            early, self._heartbeat_at = self._heartbeat_at + 0.1 - now, now
            await asyncio.sleep(max(0, early))
        else:
            await asyncio.sleep(0)  # reading what is buffered would never let another request in
        return kind, payload

    async def next_frame(self, most: int, seconds: float | None) -> tuple[int, bytes]:
        try:
            return await self.receive(most, seconds)
        except TimeoutError:
            raise AgentLost(f"it did not answer within {seconds:.0f} s") from None

    async def reply(
        self,
        shape: type[T],
        most: int = SMALL_FRAME,
        *,
        patient: bool = False,
        seconds: float | None = None,
    ) -> T:
        """`patient` accepts heartbeats in place of the answer, for as long as they come."""
        seconds = seconds or SILENCE_SECONDS
        kind, payload = await self.next_frame(most, seconds)
        while patient and kind == frames.HEARTBEAT:
            kind, payload = await self.next_frame(most, seconds)
        return answer(shape, kind, payload)

    async def listing(self, item: type[T], most: int, end: type[U]) -> tuple[list[T], U]:
        """A list that comes in parts, and the reply after it."""
        items: list[T] = []
        part: Any = list[item]  # type: ignore[valid-type]
        size, deadline = 0, asyncio.get_running_loop().time() + SLOW_SECONDS
        while True:
            left = deadline - asyncio.get_running_loop().time()
            kind, payload = await self.next_frame(frames.DATA_BYTES, max(0, left))
            if kind != frames.DATA:
                return items, answer(end, kind, payload)
            if (size := size + len(payload) + frames.CHUNK_BYTES) > 2 * limits.LISTING_BYTES:
                raise invalid(
                    f"the listing is larger than {limits.LISTING_BYTES} bytes; ask for less at a time"
                )
            items += parse(part, payload)
            if len(items) > most:
                raise garbled()

    async def write(self, *parts: bytes, seconds: float | None = None) -> None:
        """Returns once there is room for more."""
        try:
            if self.closed:
                raise ConnectionResetError
            self._writer.writelines(parts)
            async with asyncio.timeout(seconds):
                await self._writer.drain()
        except OSError:
            raise AgentLost("the connection broke, or it stopped reading") from None

    async def read(self) -> bytes:
        """For a tunnel, whose bytes have no frames. Empty at the end."""
        await asyncio.sleep(0)
        try:
            data = await self._reader.read(frames.DATA_BYTES)
        except OSError:
            data = None
        if data is None or (not data and self._aborted):
            raise AgentLost("the connection broke")
        return data

    def write_end(self) -> None:
        with suppress(OSError, RuntimeError):
            self._writer.write_eof()

    @property
    def closed(self) -> bool:
        return self._writer.is_closing()

    def close(self) -> None:
        self._aborted = True
        self._writer.transport.abort()


class Agents:
    def __init__(self, view: Fleet, peers: Peers) -> None:
        self._fleet = view
        self._peers = peers
        self._open: dict[str, dict[AgentConnection, int]] = {}
        self._calls = Turnstile(limits.CALLS_PER_SANDBOX, "simultaneous calls to one sandbox")
        self._working: Counter[str] = Counter()
        self._still: set[str] = set()
        self._still_for_others: set[str] = set()
        self._moves = changes.Changes()
        peers.answer(Question.STAND_STILL, self._stand_still_for_another)
        peers.answer(Question.WORKING, self._works_here)
        peers.on(News.MOVING_ON, self._move_on)
        peers.on(News.GAP, lambda _: list(map(self._move_on, list(self._still_for_others))))
        peers.on(News.HANG_UP, lambda text: self._hang_up(text.split()[0], int(text.split()[1])))

    async def _settle(self, sandbox_id: str) -> None:
        self._still.add(sandbox_id)
        with suppress(TimeoutError):
            async with asyncio.timeout(_SETTLE_SECONDS):
                while self._working.get(sandbox_id):
                    await asyncio.sleep(0.005)

    def _move_on(self, sandbox_id: str) -> None:
        self._still.discard(sandbox_id)
        self._still_for_others.discard(sandbox_id)
        self._moves.announce(sandbox_id)

    async def _stand_still_for_another(self, sandbox_id: str) -> None:
        self._still_for_others.add(sandbox_id)
        await self._settle(sandbox_id)

    @asynccontextmanager
    async def standing_still(self, sandbox_id: str) -> AsyncIterator[None]:
        """For a checkpoint. New calls wait for its end, so that it cuts none of them off."""
        try:
            await self._settle(sandbox_id)
            await self._peers.ask(Question.STAND_STILL, sandbox_id, 2 * _SETTLE_SECONDS)
            yield
        finally:
            self._move_on(sandbox_id)
            self._peers.tell(News.MOVING_ON, sandbox_id)

    async def _works_here(self, sandbox_id: str) -> str | None:
        return "yes" if sandbox_id in self._working else None

    async def is_working(self, sandbox_id: str) -> bool:
        """Whether a call is under way that could not be taken up again if its connection broke."""
        return bool(await self._works_here(sandbox_id) or await self._peers.ask(Question.WORKING, sandbox_id))

    async def _open_when_free(self, sandbox: Sandbox) -> AgentConnection:
        while True:
            if sandbox.id in self._still:
                with self._moves.of(sandbox.id) as moved:
                    await moved.wait()
                continue
            connection = await self._open_now(sandbox)
            if sandbox.id not in self._still:
                return connection
            connection.close()

    async def _open_now(self, sandbox: Sandbox) -> AgentConnection:
        try:
            return AgentConnection(
                *await self._fleet.of(sandbox).open(Connect(sandbox.id, sandbox.generation))
            )
        except SpaceError as error:
            lost = AgentLost(error.message, by_worker=sandbox.unreachable or isinstance(error, WorkerAway))
            lost.details |= error.details if sandbox.unreachable else {}
            raise lost from None

    @asynccontextmanager
    async def connect(self, sandbox: Sandbox) -> AsyncIterator[AgentConnection]:
        connection = await self._open_when_free(sandbox)
        others = self._open.setdefault(sandbox.id, {})
        others[connection] = sandbox.generation
        try:
            yield connection
        finally:
            connection.close()
            del others[connection]
            if not others:
                del self._open[sandbox.id]

    @asynccontextmanager
    async def calling(
        self, sandbox: Sandbox, name: str, /, **arguments: object
    ) -> AsyncIterator[AgentConnection]:
        with self._calls.take(sandbox.id), tracing.step(f"guest {name}"):
            async with self.connect(sandbox) as connection:
                self._working[sandbox.id] += 1
                try:
                    connection.request(name, **arguments)
                    yield connection
                finally:
                    self._working -= Counter([sandbox.id])

    async def call(self, sandbox: Sandbox, name: str, reply: type[T], /, **arguments: object) -> T:
        async with self.calling(sandbox, name, **arguments) as connection:
            return await connection.reply(reply, frames.MESSAGE_BYTES)

    def _hang_up(self, sandbox_id: str, generation: float) -> None:
        for connection, its in list(self._open.get(sandbox_id, {}).items()):
            if its <= generation:
                connection.close()

    def hang_up(self, sandbox: Sandbox) -> None:
        """A guest that has stopped sends no reset, so its connections would wait for their deadlines."""
        self._hang_up(sandbox.id, sandbox.generation)
        self._peers.tell(News.HANG_UP, f"{sandbox.id} {sandbox.generation}")

    def hang_up_all(self) -> None:
        for sandbox_id in list(self._open):
            self._hang_up(sandbox_id, math.inf)
