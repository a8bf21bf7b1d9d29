"""Use cases on sessions of every kind: their records, their tokens, and their one connection."""

import asyncio
import hmac
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import accumulate

from sqlalchemy import Connection

from spacebox.control import changes, ports
from spacebox.control.controller import Controller
from spacebox.control.identity import RECHECK_SECONDS, still_holds
from spacebox.control.peers import News, Peers, Question
from spacebox.control.sandboxes import admit_use, owned
from spacebox.model import ids, limits, occasions, times
from spacebox.model.accounts import ATTACHMENT_PREFIX, Caller, Role, new_token, token_hash
from spacebox.model.commands import CommandSpec
from spacebox.model.errors import Code, SpaceError, not_found
from spacebox.model.idle import Source
from spacebox.model.pages import Page
from spacebox.model.ports import Place, ability_for
from spacebox.model.sandboxes import Sandbox
from spacebox.model.sessions import ABILITIES, PREFIXES, Kind, PortSpec, Session, Spec
from spacebox.model.states import State
from spacebox.store import idempotency, sandboxes, sessions
from spacebox.store.database import Database
from spacebox.wire import codec

# A client that drops its stream and reconnects may be quicker than the news of the drop.
_HANDOVER_SECONDS = 2.0


@dataclass(frozen=True)
class Issued:
    session: Session
    token: str
    running: Sandbox | None
    """The sandbox, if it was seen running just now. An attach that follows at once need not look again."""


def _visible(db: Connection, caller: Caller, sandbox_id: str, session_id: str) -> Session | None:
    session = sessions.get(db, session_id)
    if session is None or (session.org_id, session.sandbox_id) != (caller.org_id, sandbox_id):
        return None
    if isinstance(session.spec, PortSpec) and not caller.can(ability_for(session.spec.port)):
        return None
    return session if caller.can(ABILITIES[session.kind]) and not session.is_over(times.now()) else None


def _get(db: Connection, caller: Caller, sandbox_id: str, session_id: str) -> Session:
    if session := _visible(db, caller, sandbox_id, session_id):
        return session
    raise not_found("the session")


def _renew(db: Connection, caller: Caller, session: Session | None) -> Issued:
    if session is None or session.revoked_at:
        raise SpaceError(Code.CONFLICT, "the session has ended", {"reason": "session_ended"})
    token, now = ATTACHMENT_PREFIX + new_token(), times.now()
    renewed = sessions.update(
        db,
        session,
        token_hash=token_hash(token),
        token_expires_at=caller.cap(now + limits.ATTACHMENT_TOKEN_LIFETIME),
        reconnects=session.reconnects + 1,
        updated_at=now,
        scoped_by=caller.token_hash if caller.scope else None,
    )
    return Issued(renewed, token, None)


def _unauthorized() -> SpaceError:
    message = "the attachment token is wrong, replaced, revoked or expired; repeat the request that made it"
    return SpaceError(Code.UNAUTHORIZED, message)


class Sessions:
    def __init__(self, db: Database, controller: Controller, peers: Peers, feed: changes.Changes) -> None:
        self._db = db
        self._controller = controller
        self._changes = feed
        self._peers = peers
        self._revocations = changes.Changes(partial(peers.tell, News.REVOKED))
        self._attached: set[str] = set()
        self._gap = asyncio.Event()
        peers.on(News.REVOKED, self._revocations.wake)
        peers.on(News.GAP, lambda _: self._gap.set())
        peers.answer(Question.ATTACHED, self._stays_attached)

    async def run(self) -> None:
        """Finds the revocations whose news was missed."""

        def revoked(db: Connection, names: list[str]) -> list[str]:
            return [name for name in names if (session := sessions.get(db, name)) and session.revoked_at]

        while await self._gap.wait():
            self._gap.clear()
            with suppress(SpaceError):  # its end is another gap
                self._revocations.wake(*await self._db.read(partial(revoked, names=list(self._attached))))

    async def _stays_attached(self, session_id: str) -> str | None:
        with self._changes.of(session_id) as released:
            if session_id in self._attached:
                await changes.wait(released, _HANDOVER_SECONDS)
        return "yes" if session_id in self._attached else None

    async def create(
        self,
        caller: Caller,
        key_text: str,
        sandbox_id: str,
        kind: Kind,
        spec: Spec,
        resumes: str | None = None,
    ) -> Issued:
        """Runs nothing. A replay replaces the token.

        `resumes` names the session that an earlier request made. Then this one is a replay for certain, even
        if the key has expired.
        """
        spec.check()
        key = idempotency.Key.of(caller.org_id, kind, key_text, sandbox_id, spec)
        token = ATTACHMENT_PREFIX + new_token()

        def record(db: Connection) -> tuple[Issued, bool]:
            now = times.now()
            if made := resumes or idempotency.replayed(db, key, now):
                return _renew(db, caller, _visible(db, caller, sandbox_id, made)), False
            sandbox = owned(sandboxes.lock(db, sandbox_id), caller.org_id)
            kick = admit_use(db, sandbox, Source.COMMAND if isinstance(spec, CommandSpec) else Source.ACCESS)
            if isinstance(spec, PortSpec):
                ports.ensure_open(db, caller, Place(sandbox_id, spec.port))
            session = Session(
                *(ids.mint(PREFIXES[kind]), caller.org_id, sandbox_id, spec, token_hash(token)),
                token_expires_at=caller.cap(now + limits.ATTACHMENT_TOKEN_LIFETIME),
                created_at=now,
                updated_at=now,
                expires_at=now + limits.SESSION_LIFETIME,
                kind=kind,
                scoped_by=caller.token_hash if caller.scope else None,
            )
            sessions.add(db, session)
            occasions.note(session_id=session.id)
            idempotency.remember(db, key, session.id, now)
            return Issued(session, token, sandbox if sandbox.state is State.RUNNING else None), kick

        issued, kick = await self._db.write(record, key.id)
        if kick:
            self._controller.kick(sandbox_id)
        return issued

    async def create_for(self, sandbox: Sandbox, kind: Kind, spec: Spec) -> Issued:
        """For the holder of a token that was derived for that sandbox."""
        occasions.by_token_of(sandbox.org_id, sandbox.id)
        if isinstance(spec, CommandSpec):
            occasions.do("createCommand", command=spec.argv, cwd=spec.cwd, user=spec.user)
        holder = Caller(sandbox.org_id, "", Role.MEMBER, False, "", by_login=False)
        return await self.create(holder, new_token(), sandbox.id, kind, spec)

    async def renew(self, caller: Caller, sandbox_id: str, session_id: str) -> Issued:
        return await self._db.write(
            lambda db: _renew(db, caller, _get(db, caller, sandbox_id, session_id)), session_id
        )

    async def get(self, caller: Caller, sandbox_id: str, session_id: str) -> Session:
        return await self._db.read(lambda db: _get(db, caller, sandbox_id, session_id))

    async def page(
        self,
        caller: Caller,
        sandbox_id: str,
        kind: str | None,
        before: tuple[datetime, str] | None,
        limit: int,
    ) -> Page[Session]:
        kinds = [each for each in Kind if kind in (None, each) and caller.can(ABILITIES[each])]

        def read(db: Connection) -> list[Session]:
            owned(sandboxes.get(db, sandbox_id), caller.org_id)
            return sessions.newest_first(db, sandbox_id, kinds, before, times.now(), limit + 1)

        found = await self._db.read(read)
        sizes = accumulate(len(codec.encode(each.spec)) for each in found[:limit])
        return Page.cut(found, max(1, sum(size <= limits.PAGE_BYTES for size in sizes)))

    async def revoke(self, caller: Caller, sandbox_id: str, session_id: str) -> Session:
        def record(db: Connection) -> Session:
            session, now = _get(db, caller, sandbox_id, session_id), times.now()
            return sessions.update(db, session, revoked_at=session.revoked_at or now, updated_at=now)

        session = await self._db.write(record)
        self._revocations.announce(session_id)
        self._changes.announce(ports.channel(sandbox_id))
        return session

    async def by_token(self, session_id: str, token: str) -> Session:
        session, now = await self._db.read(lambda db: sessions.get(db, session_id)), times.now()
        if session is None or session.is_over(now):
            raise not_found("the session")
        right = hmac.compare_digest(session.token_hash, token_hash(token))
        if not right or session.token_expires_at <= now or session.revoked_at:
            raise _unauthorized()
        if session.scoped_by and not await self._db.read(partial(still_holds, hashed=session.scoped_by)):
            raise _unauthorized()
        return session

    async def _revoke_at_the_end_of(self, scoped_by: str, sandbox_id: str, revoked: asyncio.Event) -> None:
        with suppress(SpaceError), self._changes.of(ports.channel(sandbox_id)) as changed:
            while await self._db.read(partial(still_holds, hashed=scoped_by)):
                await changes.wait(changed, RECHECK_SECONDS)
        revoked.set()

    @asynccontextmanager
    async def connected(self, session: Session, *, new: bool = False) -> AsyncIterator[asyncio.Event]:
        """Holds the session's one connection. The event is set if the right to it ends.

        Nobody else can know of a `new` one.
        """
        taken = SpaceError(
            Code.CONFLICT, "another connection is attached to this session", retryable=True, retry_after=1
        )
        if await self._stays_attached(session.id):
            raise taken
        self._attached.add(session.id)
        try:
            if not new and await self._peers.ask(Question.ATTACHED, session.id, 2 * _HANDOVER_SECONDS):
                raise taken
            async with AsyncExitStack() as stack:
                revoked = stack.enter_context(self._revocations.of(session.id))
                if session.scoped_by:
                    watching = self._revoke_at_the_end_of(session.scoped_by, session.sandbox_id, revoked)
                    stack.push_async_callback(asyncio.wait, [guard := asyncio.create_task(watching)])
                    stack.callback(guard.cancel)
                # A command's start looks for itself.
                if session.started_at or not isinstance(session.spec, CommandSpec):
                    latest = await self._db.read(lambda db: sessions.get(db, session.id))
                    if latest and latest.revoked_at:
                        raise _unauthorized()
                yield revoked
        finally:
            self._attached.remove(session.id)
            self._changes.wake(session.id)
