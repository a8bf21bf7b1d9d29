"""Attaches clients to commands."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from spacebox.control import changes
from spacebox.control.activity import Activity
from spacebox.control.agents import Agents
from spacebox.control.attachment import Attachment
from spacebox.control.processes import Processes
from spacebox.control.sandboxes import Sandboxes
from spacebox.control.sessions import Sessions
from spacebox.model import limits, occasions, times
from spacebox.model.commands import CommandSpec
from spacebox.model.errors import invalid, not_found
from spacebox.model.sandboxes import Sandbox
from spacebox.model.sessions import Session
from spacebox.store import sessions
from spacebox.store.database import Database


class Commands:
    def __init__(
        self,
        db: Database,
        sandbox_cases: Sandboxes,
        session_cases: Sessions,
        agents: Agents,
        activity: Activity,
        feed: changes.Changes,
    ) -> None:
        self._db = db
        self._sandboxes = sandbox_cases
        self._sessions = session_cases
        self._agents = agents
        self._activity = activity
        self._changes = feed

    async def by_owner(self, org_id: str, sandbox_id: str, process_id: str) -> Session:
        """A process that came with a fork or a snapshot has no session here, and gets a stand-in."""
        await self._sandboxes.get(org_id, sandbox_id)
        limits.check_text(process_id, limits.PROCESS_ID_BYTES, "process_id")
        session = await self._db.read(lambda db: sessions.get(db, process_id))
        if session and session.sandbox_id == sandbox_id:
            if session.started_at is None:
                raise not_found("the process")
            return session
        process, now = (
            await Processes(self._sandboxes, self._agents).get(org_id, sandbox_id, process_id),
            times.now(),
        )
        return Session(
            process_id, org_id, sandbox_id, CommandSpec(process.argv, {}), "", now, now, now, now, now
        )

    @asynccontextmanager
    async def attach(
        self,
        session: Session,
        after: int | None = 0,
        *,
        interactive: bool = False,
        onlooker: bool = False,
        follows: bool = True,
        running: Sandbox | None = None,
    ) -> AsyncIterator[Attachment]:
        """The first attach starts the command.

        `after` is the last chunk that the client has, or None if it named a place that cannot exist. An
        onlooker reads beside the one connection that the session itself may have.
        """
        occasions.current().sandbox_id = session.sandbox_id
        if session.command.pty and not interactive and session.started_at is None:
            raise invalid("only the WebSocket can start a command with a pty", "pty")
        async with AsyncExitStack() as stack:
            reader = secrets.token_hex(8) if onlooker else "session"
            attachment = Attachment(
                self._db, self._sandboxes, self._agents, self._activity, self._changes, session, reader
            )
            attachment.follows = follows
            if not onlooker:
                attachment.revoked = await stack.enter_async_context(
                    self._sessions.connected(session, new=bool(running))
                )
            stack.enter_context(self._activity.stream(session.org_id, session.sandbox_id))
            stack.push_async_callback(attachment.close)
            await attachment.open(after, interactive, running)
            # Not a task group, which would wrap the errors that the caller's block raises.
            keeper = asyncio.create_task(attachment.keep_place())
            stack.push_async_callback(asyncio.wait, [keeper])
            stack.callback(keeper.cancel)
            yield attachment
