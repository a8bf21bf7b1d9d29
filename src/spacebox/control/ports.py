"""Use cases on a guest's ports: who may reach one, and the tunnel to it."""

import asyncio
import hmac
import math
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial

from sqlalchemy import Connection

from spacebox.control import changes
from spacebox.control.activity import Activity
from spacebox.control.agents import AgentConnection, Agents
from spacebox.control.identity import RECHECK_SECONDS, still_holds
from spacebox.control.sandboxes import Sandboxes, owned
from spacebox.control.turnstile import Turnstile
from spacebox.model import limits, times
from spacebox.model.accounts import LINK_PREFIX, Caller, ScopedToken
from spacebox.model.errors import Code, SpaceError, forbidden, unmet
from spacebox.model.ports import INTERPRETER_PORT, Exposure, Place, ability_for
from spacebox.model.sandboxes import Sandbox
from spacebox.model.sessions import PortSpec, Session
from spacebox.store import exposures, idempotency, sandboxes, scoped_tokens, sessions
from spacebox.store.database import Database
from spacebox.wire import frames
from spacebox.wire.agent import Agreed

_LINK = re.compile(rf"{LINK_PREFIX}([0-9]{{1,11}})_([0-9a-f]{{48}})")


@dataclass(frozen=True)
class Visit:
    """A place, and the right by which it is reached. With none, the port must be public."""

    place: Place
    link: str | None = None
    caller: Caller | None = None
    session: Session | None = None
    entitled: bool = False
    """By a token that was derived for the sandbox."""

    @classmethod
    def of(cls, session: Session) -> "Visit":
        assert isinstance(session.spec, PortSpec)
        return cls(Place(session.sandbox_id, session.spec.port), session=session)


def channel(sandbox_id: str) -> str:
    """On which a change of who may reach its ports is announced."""
    return f"ports {sandbox_id}"


def _check_port(port: int) -> None:
    limits.check_range(port, 1, 65535, "port")
    if port == frames.AGENT_PORT:
        raise forbidden(f"port {port} is the agent's")


def _put(db: Connection, place: Place, *, opened: bool, public: bool) -> Exposure:
    _check_port(place.port)
    now = times.now()
    if (old := exposures.get(db, place)) is None:
        if len(exposures.of_sandbox(db, place.sandbox_id)) >= limits.EXPOSURES:
            raise unmet(f"a sandbox can have at most {limits.EXPOSURES} ports opened or closed")
        old = Exposure(place.sandbox_id, place.port, False, True, now, now)
    new = replace(old, open=opened, public=public, closings=old.closings + (not opened), updated_at=now)
    exposures.put(db, new)
    return new


def _is_public(sandbox: Sandbox, place: Place, exposure: Exposure | None) -> bool:
    if exposure:
        return exposure.open and exposure.public
    ingress = sandbox.spec.ingress
    return bool(ingress and ingress.public) and place.port not in (INTERPRETER_PORT, frames.AGENT_PORT)


def ensure_open(db: Connection, caller: Caller, place: Place) -> Exposure:
    caller.require(ability_for(place.port))
    if (exposure := exposures.get(db, place)) and exposure.open:
        return exposure
    if exposure and caller.scope:
        raise forbidden(f"port {place.port} has been closed, and a scoped token cannot open it")
    sandbox = sandboxes.get(db, place.sandbox_id)
    return _put(db, place, opened=True, public=bool(sandbox and _is_public(sandbox, place, exposure)))


def _private() -> SpaceError:
    """The same whether or not there is such a sandbox."""
    return SpaceError(
        Code.UNAUTHORIZED, "this port is private, or the link to it has expired; ask for a new link"
    )


class Ports:
    def __init__(
        self,
        db: Database,
        sandbox_cases: Sandboxes,
        agents: Agents,
        activity: Activity,
        feed: changes.Changes,
        master_key: bytes,
    ) -> None:
        self._db = db
        self._sandboxes = sandbox_cases
        self._agents = agents
        self._activity = activity
        self._changes = feed
        self._key = hmac.digest(master_key, b"preview links", "sha256")
        # Below the limit on streams, so that visitors cannot crowd out commands.
        self._tunnels = Turnstile(limits.TUNNELS_PER_SANDBOX, "connections to one sandbox's ports")

    async def exposures(self, org_id: str, sandbox_id: str) -> list[Exposure]:
        return await self._db.read(
            lambda db: exposures.of_sandbox(db, owned(sandboxes.get(db, sandbox_id), org_id).id)
        )

    async def expose(
        self, org_id: str, key_text: str, place: Place, *, opened: bool, public: bool
    ) -> Exposure:
        key = idempotency.Key.of(org_id, f"port {opened}", key_text, place, public)

        def record(db: Connection) -> Exposure:
            owned(sandboxes.lock(db, place.sandbox_id), org_id)
            if idempotency.replayed(db, key, now := times.now()) and (exposure := exposures.get(db, place)):
                return exposure
            exposure = _put(db, place, opened=opened, public=public)
            idempotency.remember(db, key, place.sandbox_id, now)
            return exposure

        exposure = await self._db.write(record)
        self._changes.announce(channel(place.sandbox_id))
        return exposure

    def _sign(self, exposure: Exposure, expiry: int, scope: ScopedToken | None) -> str:
        signed = f"{exposure.sandbox_id} {exposure.port} {exposure.closings} {expiry} {scope and scope.id}"
        return f"{LINK_PREFIX}{expiry}_{hmac.digest(self._key, signed.encode(), 'sha256')[:24].hex()}"

    async def link(self, caller: Caller, place: Place, seconds: int) -> tuple[str, datetime]:
        """Its token and its expiry."""

        def record(db: Connection) -> Exposure:
            owned(sandboxes.lock(db, place.sandbox_id), caller.org_id)
            return ensure_open(db, caller, place)

        exposure = await self._db.write(record)
        expiry = caller.cap(times.now() + timedelta(seconds=seconds + 1)).replace(microsecond=0)
        return self._sign(exposure, int(expiry.timestamp()), caller.scope), expiry

    def _link_holds(self, db: Connection, exposure: Exposure, link: re.Match[str]) -> bool:
        """One that a scoped token has made ends with that token."""

        def made_by(scope: ScopedToken | None) -> bool:
            return hmac.compare_digest(link[0], self._sign(exposure, int(link[1]), scope))

        return made_by(None) or any(
            made_by(scope) and still_holds(db, scope.token_hash)
            for scope in scoped_tokens.of_sandbox(db, exposure.sandbox_id, times.now())
        )

    def _judge(self, db: Connection, visit: Visit) -> tuple[Sandbox, datetime | None]:
        """With the time at which the right ends."""
        place, caller, until = visit.place, visit.caller, None
        sandbox, exposure = sandboxes.get(db, place.sandbox_id), exposures.get(db, place)
        link = _LINK.fullmatch(visit.link or "")
        if visit.entitled:
            entitled = True
        elif visit.session:
            entitled = (latest := sessions.get(db, visit.session.id)) is not None and not latest.revoked_at
            if scoped_by := visit.session.scoped_by:
                entitled = entitled and still_holds(db, scoped_by)
        elif caller:
            entitled = (
                sandbox is not None
                and sandbox.org_id == caller.org_id
                and caller.can(ability_for(place.port))
            )
            entitled = entitled and still_holds(db, caller.token_hash)
            if scope := caller.scope:
                entitled, until = entitled and scope.sandbox_id == place.sandbox_id, scope.expires_at
        elif entitled := bool(link and exposure and self._link_holds(db, exposure, link)):
            assert link
            until = datetime.fromtimestamp(int(link[1]), UTC)
        if sandbox and not visit.session and _is_public(sandbox, place, exposure):
            return sandbox, None
        if sandbox is None or not entitled or (until and until <= times.now()):
            raise _private()
        _check_port(place.port)
        if exposure and not exposure.open:
            raise forbidden(f"port {place.port} has been closed")
        return sandbox, until

    async def admit(self, visit: Visit) -> datetime | None:
        return (await self._db.read(partial(self._judge, visit=visit)))[1]

    async def _cut_when_over(
        self, visit: Visit, until: datetime | None, changed: asyncio.Event, tunnel: AgentConnection
    ) -> None:
        with suppress(SpaceError):
            while True:
                left = (until - times.now()).total_seconds() if until else math.inf
                await changes.wait(changed, min(left, RECHECK_SECONDS))
                until = await self.admit(visit)
        tunnel.close()

    @asynccontextmanager
    async def tunnel(self, visit: Visit) -> AsyncIterator[AgentConnection]:
        """A connection to the port, which is cut when the right to it ends."""
        async with AsyncExitStack() as stack:
            changed = stack.enter_context(self._changes.of(channel(visit.place.sandbox_id)))
            sandbox, until = await self._db.read(partial(self._judge, visit=visit))
            stack.enter_context(self._tunnels.take(sandbox.id))
            stack.enter_context(self._activity.stream(sandbox.org_id, sandbox.id))
            sandbox = await self._sandboxes.running(sandbox.org_id, sandbox.id)
            stack.push_async_callback(self._sandboxes.used, sandbox.id)
            tunnel = await stack.enter_async_context(self._agents.connect(sandbox))
            tunnel.request("dial", port=visit.place.port)
            await tunnel.reply(Agreed, seconds=limits.STALL_SECONDS)
            guard = asyncio.create_task(self._cut_when_over(visit, until, changed, tunnel))
            stack.push_async_callback(asyncio.wait, [guard])
            stack.callback(guard.cancel)
            yield tunnel
