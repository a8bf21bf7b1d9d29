"""Connections to agents. Every frame that comes back is bounded and has a deadline."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TypeVar

from spacebox.control.worker_link import WorkerLink
from spacebox.model import limits
from spacebox.model.errors import Code, SpaceError
from spacebox.model.sandboxes import Sandbox
from spacebox.wire import codec, frames
from spacebox.wire.agent import Refused

T = TypeVar("T")

SILENCE_SECONDS = 30.0
SMALL_FRAME = frames.CHUNK_BYTES + frames.SEQ.size

_GUEST_CODES = (
    *(Code.INVALID_REQUEST, Code.FORBIDDEN, Code.NOT_FOUND),
    *(Code.CONFLICT, Code.FAILED_PRECONDITION, Code.RATE_LIMITED),
)


class AgentLost(SpaceError):
    """The connection broke or fell silent. The sandbox may well be fine."""

    def __init__(self, why: str) -> None:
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


class Quota:
    """Refuses at once what would exceed a count."""

    def __init__(self, most: int, what: str) -> None:
        self._most = most
        self._what = what
        self.held: Counter[str] = Counter()

    @contextmanager
    def take(self, holder: str) -> Iterator[None]:
        if self.held[holder] >= self._most:
            raise SpaceError(
                Code.RATE_LIMITED, f"the limit of {self._most} {self._what} is reached", retry_after=1
            )
        self.held[holder] += 1
        try:
            yield
        finally:
            self.held[holder] -= 1
            if not self.held[holder]:
                del self.held[holder]


class AgentConnection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._header: tuple[int, int] | None = None
        self._heartbeat_at = 0.0

    def send(self, kind: int, payload: bytes) -> None:
        """Nothing more is sent until this has been answered, which bounds the buffer."""
        if not self._writer.is_closing():
            self._writer.write(frames.pack(kind, payload))

    def request(self, call: str, **arguments: object) -> None:
        self.send(frames.REQUEST, json.dumps({"call": call, **arguments}, default=vars).encode())

    async def receive(self, most: int, seconds: float) -> tuple[int, bytes]:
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

    async def reply(self, shape: type[T], most: int = SMALL_FRAME, *, patient: bool = False) -> T:
        """`patient` accepts heartbeats in place of the answer, for as long as they come."""
        try:
            kind, payload = await self.receive(most, SILENCE_SECONDS)
            while patient and kind == frames.HEARTBEAT:
                kind, payload = await self.receive(most, SILENCE_SECONDS)
        except TimeoutError:
            raise AgentLost(f"it did not answer within {SILENCE_SECONDS:.0f} s") from None
        if kind == frames.OK:
            return parse(shape, payload)
        if kind != frames.ERROR:
            raise garbled()
        refused = parse(Refused, payload)
        if refused.code == "unknown_process":
            raise UnknownProcess
        code = Code(refused.code) if refused.code in _GUEST_CODES else Code.FAILED_PRECONDITION
        raise SpaceError(code, refused.message, retryable=False)  # a refused start is final

    @property
    def closed(self) -> bool:
        return self._writer.is_closing()

    def close(self) -> None:
        self._writer.transport.abort()


class Agents:
    def __init__(self, worker: WorkerLink) -> None:
        self._worker = worker
        self._open: dict[str, set[AgentConnection]] = {}
        self._calls = Quota(limits.CALLS_PER_SANDBOX, "simultaneous calls to one sandbox")

    @asynccontextmanager
    async def connect(self, sandbox: Sandbox) -> AsyncIterator[AgentConnection]:
        try:
            sock = await self._worker.connect(sandbox.id, sandbox.generation)
        except SpaceError as error:
            raise AgentLost(error.message) from None
        try:
            connection = AgentConnection(*await asyncio.open_connection(sock=sock, limit=2 * SMALL_FRAME))
        except OSError as error:
            sock.close()
            raise AgentLost(repr(error)) from None
        others = self._open.setdefault(sandbox.id, set())
        others.add(connection)
        try:
            yield connection
        finally:
            connection.close()
            others.remove(connection)
            if not others:
                del self._open[sandbox.id]

    async def call(self, sandbox: Sandbox, name: str, reply: type[T], **arguments: object) -> T:
        with self._calls.take(sandbox.id):
            async with self.connect(sandbox) as connection:
                connection.request(name, **arguments)
                return await connection.reply(reply, frames.MESSAGE_BYTES)

    def hang_up(self, sandbox_id: str | None = None) -> None:
        """A guest that has stopped sends no reset, so its connections would wait for their deadlines."""
        for name in [sandbox_id] if sandbox_id else list(self._open):
            for connection in list(self._open.get(name, ())):
                connection.close()
