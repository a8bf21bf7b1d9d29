"""Use cases on commands: creating their sessions, and attaching to them."""

import asyncio
import hmac
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from spacebox.control import changes
from spacebox.control.activity import Activity
from spacebox.control.agents import Agents
from spacebox.control.attachment import Attachment
from spacebox.control.controller import Controller
from spacebox.control.sandboxes import Sandboxes, admit_use, owned
from spacebox.model import ids, limits, times
from spacebox.model.accounts import Caller, new_token, token_hash
from spacebox.model.commands import CommandSpec, Session
from spacebox.model.errors import Code, SpaceError, invalid, not_found
from spacebox.model.sandboxes import Sandbox
from spacebox.model.states import State
from spacebox.store import idempotency, sandboxes, sessions
from spacebox.store.database import Database

TOKEN_PREFIX = "dpt_"

# A client that drops its stream and reconnects may be quicker than the news of the drop.
_HANDOVER_SECONDS = 2.0


@dataclass(frozen=True)
class Issued:
    session: Session
    token: str
    running: Sandbox | None
    """The sandbox, if it was seen running just now. An attach that follows at once need not look again."""


class Commands:
    def __init__(
        self,
        db: Database,
        sandbox_cases: Sandboxes,
        controller: Controller,
        agents: Agents,
        activity: Activity,
        feed: changes.Changes,
    ) -> None:
        self._db = db
        self._sandboxes = sandbox_cases
        self._controller = controller
        self._agents = agents
        self._activity = activity
        self._changes = feed
        self._attached: set[str] = set()

    async def create(
        self, caller: Caller, key_text: str, sandbox_id: str, spec: CommandSpec, resumes: str | None = None
    ) -> Issued:
        """Runs nothing. A replay replaces the token.

        `resumes` names the session that an earlier request made. Then this one is a replay for certain, even
        if the key has expired.
        """
        spec.check()
        key = idempotency.Key.of(caller.org_id, "command", key_text, sandbox_id, spec)
        token = TOKEN_PREFIX + new_token()

        def record(db: Connection) -> tuple[Issued, bool]:
            now = times.now()
            fresh: dict[str, Any] = {
                "token_hash": token_hash(token),
                "token_expires_at": now + limits.ATTACHMENT_TOKEN_LIFETIME,
                "updated_at": now,
            }
            if made := resumes or idempotency.replayed(db, key, now):
                session = sessions.get(db, made)
                if session and (session.org_id, session.sandbox_id) != (caller.org_id, sandbox_id):
                    session = None
                if session is None or session.is_over(now):
                    raise SpaceError(Code.CONFLICT, "the session has ended", {"reason": "session_ended"})
                return Issued(sessions.update(db, session, **fresh), token, None), False
            sandbox = owned(sandboxes.lock(db, sandbox_id), caller.org_id)
            kick = admit_use(db, sandbox)
            fresh |= {"created_at": now, "expires_at": now + limits.SESSION_LIFETIME}
            session = Session(ids.mint(ids.Prefix.COMMAND), caller.org_id, sandbox_id, spec, **fresh)
            sessions.add(db, session)
            idempotency.remember(db, key, session.id, now)
            return Issued(session, token, sandbox if sandbox.state is State.RUNNING else None), kick

        issued, kick = await self._db.write(record)
        if kick:
            self._controller.kick(sandbox_id)
        return issued

    async def _find(self, session_id: str) -> Session:
        session = await self._db.read(lambda db: sessions.get(db, session_id))
        if session is None or session.is_over(times.now()):
            raise not_found("the session")
        return session

    async def by_token(self, session_id: str, token: str) -> Session:
        session = await self._find(session_id)
        if (
            not hmac.compare_digest(session.token_hash, token_hash(token))
            or session.token_expires_at <= times.now()
        ):
            raise SpaceError(
                Code.UNAUTHORIZED,
                "the attachment token is wrong, replaced or expired; repeat the request that made it",
            )
        return session

    async def by_owner(self, org_id: str, sandbox_id: str, process_id: str) -> Session:
        await self._sandboxes.get(org_id, sandbox_id)
        limits.check_text(process_id, limits.PROCESS_ID_BYTES, "process_id")
        session = await self._db.read(lambda db: sessions.get(db, process_id))
        if session is None or session.sandbox_id != sandbox_id or session.started_at is None:
            raise not_found("the process")
        return session

    async def _await_handover(self, session_id: str) -> None:
        with self._changes.of(session_id) as released:
            if session_id in self._attached:
                await changes.wait(released, _HANDOVER_SECONDS)
        if session_id in self._attached:
            raise SpaceError(
                Code.CONFLICT, "another connection is attached to this session", retryable=True, retry_after=1
            )

    @contextmanager
    def _hold(self, session_id: str) -> Iterator[None]:
        self._attached.add(session_id)
        try:
            yield
        finally:
            self._attached.remove(session_id)
            self._changes.announce(session_id)

    @asynccontextmanager
    async def attach(
        self,
        session: Session,
        after: int | None = 0,
        *,
        interactive: bool = False,
        onlooker: bool = False,
        running: Sandbox | None = None,
    ) -> AsyncIterator[Attachment]:
        """The first attach starts the command.

        `after` is the last chunk that the client has, or None if it named a place that cannot exist. An
        onlooker reads beside the one connection that the session itself may have.
        """
        if session.spec.pty and not interactive and session.started_at is None:
            raise invalid("only the WebSocket can start a command with a pty", "pty")
        async with AsyncExitStack() as stack:
            if not onlooker:
                await self._await_handover(session.id)
                stack.enter_context(self._hold(session.id))
            stack.enter_context(self._activity.stream(session.org_id, session.sandbox_id))
            reader = secrets.token_hex(8) if onlooker else "session"
            attachment = Attachment(
                self._db, self._sandboxes, self._agents, self._activity, self._changes, session, reader
            )
            stack.push_async_callback(attachment.close)
            await attachment.open(after, interactive, running)
            # Not a task group, which would wrap the errors that the caller's block raises.
            keeper = asyncio.create_task(attachment.keep_place())
            stack.push_async_callback(asyncio.wait, [keeper])
            stack.callback(keeper.cancel)
            yield attachment
