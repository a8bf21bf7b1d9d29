"""One client's view of one command, which outlasts the connections to the agent that carry it."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

from sqlalchemy import Connection

from spacebox.control import changes, tracing
from spacebox.control.activity import Activity
from spacebox.control.agents import (
    SILENCE_SECONDS,
    SMALL_FRAME,
    AgentConnection,
    AgentLost,
    Agents,
    UnknownProcess,
    garbled,
    parse,
)
from spacebox.control.sandboxes import Sandboxes, note_use
from spacebox.model import events, states, times
from spacebox.model.commands import Exit, ExitStatus
from spacebox.model.errors import Code, SpaceError
from spacebox.model.idle import Source
from spacebox.model.sandboxes import Sandbox
from spacebox.model.sessions import Session
from spacebox.model.states import State
from spacebox.store import sandboxes, sessions
from spacebox.store.database import Database
from spacebox.wire import frames
from spacebox.wire.agent import MAX_SEQ, Agreed, AttachReply, ExitReply
from spacebox.wire.racing import within

_WAKE_SECONDS = 5.0
_RECONNECT_SECONDS = 120.0
_RETRY_SECONDS = 0.25
_DETACH_SECONDS = 1.0
_HOLD_SECONDS = 3.0
# A start that the store has recorded may still be on its way to the agent for this long.
_START_SECONDS = 3.0


def _not_ready() -> SpaceError:
    return SpaceError(Code.NOT_READY, "the sandbox is not running yet", retry_after=2)


class Attachment:
    sandbox: Sandbox

    def __init__(
        self,
        db: Database,
        sandbox_cases: Sandboxes,
        agents: Agents,
        activity: Activity,
        feed: changes.Changes,
        session: Session,
        reader: str,
    ) -> None:
        self._db = db
        self._sandboxes = sandbox_cases
        self._activity = activity
        self._changes = feed
        self._reader = reader
        self._link = AsyncExitStack()
        self._connection: AgentConnection | None = None
        self._pid: int | None = None
        self._seq = self._last = 0
        self._gaps: list[events.Gap] = []
        self._exit: Exit | None = None
        self._truncated = False
        self.agents = agents
        self.session = session
        self.revoked = asyncio.Event()
        self.follows = True
        """Else it ends with the output that was there at the attach."""

    async def open(self, after: int | None, interactive: bool, running: Sandbox | None) -> None:
        """Whatever keeps the stream from opening is raised here."""
        self._seq = after or 0
        if after is None:
            self._gaps.append(events.Gap(0, misplaced=True))
        use = Source.ACCESS if self.session.started_at else Source.COMMAND
        sandbox = running or await self._sandboxes.use(
            self.session.org_id, self.session.sandbox_id, _WAKE_SECONDS, use
        )
        if not sandbox:
            raise _not_ready()
        self.sandbox = sandbox
        # Connect first: once the start is recorded, a failure to reach the agent would lose the command.
        connection = await self._link.enter_async_context(self.agents.connect(sandbox))
        with self._activity.starting(sandbox.id):
            first = self.session.started_at is None and await self._db.write(self._record_start, sandbox.id)
            spec = self.session.command
            with tracing.step("guest start" if first else "guest attach") as span:
                env = {"TRACEPARENT": span.header, **spec.env} if span else spec.env
                start = replace(spec, stdin=spec.stdin and interactive, env=env)
                await self._attach(connection, start if first else None)

    def _record_start(self, db: Connection) -> bool:
        """True for the one caller that may start the command."""
        now = times.now()
        if sessions.mark_started(db, self.session.id, self.sandbox, now):
            self.session = replace(self.session, started_at=now, updated_at=now)
            return True
        session = sessions.get(db, self.session.id)
        if session is None or session.started_at is None:
            raise _not_ready()
        self.session = session
        return False

    async def _attach(self, connection: AgentConnection, start: object = None) -> None:
        session = self.session
        patience = _START_SECONDS - (times.now() - (session.started_at or session.created_at)).total_seconds()
        arguments = {
            "id": session.id,
            "reader": self._reader,
            "after": self._seq,
            "patience": max(0, patience),
        }
        connection.request("attach", start=start, **arguments)
        try:
            reply = await connection.reply(AttachReply)
        except UnknownProcess:
            # The agent has dropped a finished command, or was never told of this one.
            self._exit = session.exit or Exit(ExitStatus.UNKNOWN, 1, times.now())
            self._truncated = self._exit.status is not ExitStatus.UNKNOWN
            if self._truncated:
                self._gaps.append(events.Gap(self._seq, misplaced=False))
            return
        if reply.misplaced:
            self._seq = 0
            self._gaps.append(events.Gap(0, misplaced=True))
        if reply.after < self._seq:
            raise garbled()
        if reply.after > self._seq:
            self._seq, self._truncated = reply.after, True
            self._gaps.append(events.Gap(reply.after, misplaced=False))
        self._connection, self._pid, self._last = connection, reply.pid, reply.last

    async def follow(self) -> AsyncGenerator[events.Event, None]:
        """Ends after Exited, or without it if the server is stopping."""
        yield events.Attached(self.session.id, self.sandbox.generation, self.sandbox.node_id or "")
        yield events.Started(self.session.id, self._pid)
        heard = asyncio.get_running_loop().time()
        while not self._changes.closing:
            if self.revoked.is_set():
                yield events.Closed("revoked")
                return
            while self._gaps:
                yield self._gaps.pop(0)
            if self._exit:
                yield events.Exited(self.session.id, self._exit, self._truncated)
                return
            if not self.follows and self._seq >= self._last:
                yield events.Closed("backend_closed")
                return
            try:
                if self._connection is None:
                    async for news in self._reconnect():
                        yield news
                elif event := self._read(
                    *await self._connection.receive(SMALL_FRAME, 2 * frames.HEARTBEAT_SECONDS)
                ):
                    yield event
                heard = asyncio.get_running_loop().time()
            except TimeoutError:
                yield events.Quiet()
                if asyncio.get_running_loop().time() - heard > SILENCE_SECONDS:
                    self._connection = None
            except AgentLost:
                self._connection = None
                await asyncio.sleep(0.02)

    def _read(self, kind: int, payload: bytes) -> events.Event | None:
        if kind == frames.HEARTBEAT:
            return events.Quiet()
        if kind == frames.EXIT:
            self._exit = parse(ExitReply, payload).value()
            return None
        self._seq += 1
        in_order = self._seq <= MAX_SEQ and payload.startswith(frames.SEQ.pack(self._seq))
        if kind not in (frames.STDOUT, frames.STDERR) or not in_order or len(payload) == frames.SEQ.size:
            raise garbled()
        return events.Output(kind == frames.STDERR, self._seq, payload[frames.SEQ.size :])

    async def _reconnect(self) -> AsyncGenerator[events.Event, None]:
        """Waits out a pause or a suspend, however long, without waking the sandbox."""
        loop = asyncio.get_running_loop()
        deadline, told = loop.time() + _RECONNECT_SECONDS, False
        with self._changes.of(self.sandbox.id) as changed:
            while not (self._changes.closing or self.revoked.is_set()):
                await self._link.aclose()
                before = self.sandbox.generation
                found = await self._db.read(lambda db: sandboxes.get(db, self.session.sandbox_id))
                self.sandbox = sandbox = found or replace(self.sandbox, state=State.DELETED)
                if sandbox.state in states.GONE:
                    raise sandbox.not_running()
                if not told:
                    told, steady = True, sandbox.state is State.RUNNING and sandbox.generation == before
                    yield events.Reconnecting(
                        "backend_restart" if steady else "route_generation_changed", before
                    )
                if sandbox.state is not State.RUNNING:
                    if not await changes.wait(changed, frames.HEARTBEAT_SECONDS):
                        yield events.Quiet()
                    deadline = loop.time() + _RECONNECT_SECONDS
                    continue
                try:
                    await self._attach(await self._link.enter_async_context(self.agents.connect(sandbox)))
                except AgentLost:
                    if loop.time() > deadline:
                        raise SpaceError(
                            Code.SERVICE_UNAVAILABLE, "the sandbox's agent has stopped answering"
                        ) from None
                    yield events.Quiet()
                    await changes.wait(changed, _RETRY_SECONDS)
                else:
                    yield events.Reconnected(sandbox.generation, sandbox.node_id or "")
                    return

    async def keep_place(self) -> None:
        """After a wake, `follow` reconnects only once its client reads on, and that may take any time."""
        while True:
            await asyncio.sleep(_HOLD_SECONDS)
            if self._connection and self._connection.closed:
                with suppress(SpaceError, TimeoutError):
                    sandbox = await self._sandboxes.get(self.session.org_id, self.session.sandbox_id)
                    # A suspend may have to wait for its turn, and the guest runs until then.
                    if sandbox.state in (State.RUNNING, State.SUSPENDING):
                        self.sandbox = sandbox
                        hold = self.agents.call(
                            sandbox, "hold", Agreed, id=self.session.id, reader=self._reader
                        )
                        await within(None if sandbox.state is State.RUNNING else _HOLD_SECONDS, hold)

    async def close(self) -> None:
        await self._link.aclose()
        if self._changes.closing or (self._pid is None and self._exit is None):
            return
        with suppress(SpaceError, TimeoutError):
            if self._exit is None:
                # Or the agent would take this for a fault of ours, and hold the command up for our return.
                async with asyncio.timeout(_DETACH_SECONDS):
                    await self.agents.call(
                        self.sandbox, "detach", Agreed, id=self.session.id, reader=self._reader
                    )
        with suppress(SpaceError):
            await self._db.write(self._record_end, self.sandbox.id)

    def _record_end(self, db: Connection) -> None:
        if sandbox := sandboxes.lock(db, self.sandbox.id):
            note_use(db, sandbox, Source.COMMAND)
        exit = self._exit
        if exit and exit != self.session.exit and not sessions.mark_ended(db, self.session, exit):
            sessions.update(db, self.session, exit=exit, updated_at=times.now())  # as after a rollback
