"""A client's view of the changes to files, which is taken up again after a pause or a suspend."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from spacebox.control import changes
from spacebox.control.activity import Activity
from spacebox.control.agents import (
    SILENCE_SECONDS,
    SLOW_SECONDS,
    AgentConnection,
    AgentLost,
    Agents,
    answer,
    parse,
)
from spacebox.control.sandboxes import Sandboxes
from spacebox.control.sessions import Sessions
from spacebox.model import events, states
from spacebox.model.errors import Code, SpaceError
from spacebox.model.sandboxes import Sandbox
from spacebox.model.sessions import Session, WatchSpec
from spacebox.model.states import State
from spacebox.wire import frames
from spacebox.wire.agent import Agreed, ChangeReply

_RETRIES = 10


class Watch:
    def __init__(
        self,
        sandbox_cases: Sandboxes,
        agents: Agents,
        feed: changes.Changes,
        session: Session,
        revoked: asyncio.Event,
    ) -> None:
        self._sandboxes = sandbox_cases
        self._agents = agents
        self._changes = feed
        self._link = AsyncExitStack()
        self._connection: AgentConnection | None = None
        self._opening: list[events.Event] = []
        self.session = session
        self.revoked = revoked

    async def _connect(self, sandbox: Sandbox) -> None:
        await self.close()
        connection = await self._link.enter_async_context(self._agents.connect(sandbox))
        assert isinstance(self.session.spec, WatchSpec)
        connection.request("files", verb="watch", **vars(self.session.spec))
        await connection.reply(Agreed, seconds=SLOW_SECONDS)
        self._connection = connection

    async def open(self, resumed: bool) -> None:
        sandbox = await self._sandboxes.running(self.session.org_id, self.session.sandbox_id)
        await self._connect(sandbox)
        attached = events.Attached(self.session.id, sandbox.generation, sandbox.node_id or "")
        self._opening = [attached, events.Gap(0, misplaced=True) if resumed else events.Quiet()]

    async def close(self) -> None:
        self._connection = None
        await self._link.aclose()

    async def _take_up_again(self) -> bool:
        """False after a wait in vain. It does not wake the sandbox."""
        with self._changes.of(self.session.sandbox_id) as changed:
            sandbox = await self._sandboxes.get(self.session.org_id, self.session.sandbox_id)
            if sandbox.state in states.GONE:
                raise sandbox.not_running()
            if sandbox.state is State.RUNNING:
                await self._connect(sandbox)
            else:
                await changes.wait(changed, frames.HEARTBEAT_SECONDS)
        return self._connection is not None

    async def _next(self) -> list[events.Event]:
        if self._connection is None:
            return [events.Unwatched() if await self._take_up_again() else events.Quiet()]
        kind, payload = await self._connection.next_frame(frames.DATA_BYTES, SILENCE_SECONDS)
        if kind == frames.HEARTBEAT:
            return [events.Quiet()]
        if kind != frames.DATA:
            answer(Agreed, kind, payload)
            return [events.Closed("backend_closed")]
        return [
            events.Unwatched()
            if each.kind == "lost"
            else events.FileChanged(each.path.encode("latin-1"), each.kind)
            for each in parse(list[ChangeReply], payload)
        ]

    async def follow(self) -> AsyncGenerator[events.Event, None]:
        """Ends after Closed, or without it if the server is stopping."""
        news, failures = self._opening, 0
        while not self._changes.closing:
            for event in [events.Closed("revoked")] if self.revoked.is_set() else news:
                yield event
                if isinstance(event, events.Closed):
                    return
            try:
                news = await self._next()
                failures = failures if self._connection is None or news == [events.Unwatched()] else 0
            except AgentLost:
                if (failures := failures + 1) > _RETRIES:
                    raise SpaceError(
                        Code.SERVICE_UNAVAILABLE, "the sandbox's agent has stopped answering"
                    ) from None
                await self.close()
                news = [events.Quiet()]
                await asyncio.sleep(0.01 * 2**failures)


class Watches:
    def __init__(
        self,
        sandbox_cases: Sandboxes,
        session_cases: Sessions,
        agents: Agents,
        activity: Activity,
        feed: changes.Changes,
    ) -> None:
        self._sandboxes = sandbox_cases
        self._sessions = session_cases
        self._agents = agents
        self._activity = activity
        self._changes = feed

    @asynccontextmanager
    async def attach(self, session: Session, *, resumed: bool) -> AsyncIterator[Watch]:
        """Every change from its return on is seen."""
        async with self._sessions.connected(session) as revoked, AsyncExitStack() as stack:
            stack.enter_context(self._activity.stream(session.org_id, session.sandbox_id))
            stack.push_async_callback(self._sandboxes.used, session.sandbox_id)
            watch = Watch(self._sandboxes, self._agents, self._changes, session, revoked)
            stack.push_async_callback(watch.close)
            await watch.open(resumed)
            yield watch
