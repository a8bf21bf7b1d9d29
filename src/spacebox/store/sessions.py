"""Queries on sessions."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, bindparam, exists, select

from spacebox.model import limits, times
from spacebox.model.commands import Exit
from spacebox.model.sandboxes import Sandbox
from spacebox.model.sessions import Kind, Session
from spacebox.model.states import State
from spacebox.model.webhooks import Topic
from spacebox.store import webhooks
from spacebox.store.rows import every, first
from spacebox.store.schema import sandboxes, sessions

_GET = select(sessions).where(sessions.c.id == bindparam("session"))
_UPDATE = sessions.update().where(sessions.c.id == bindparam("session"))
_UPDATE_OWN = _UPDATE.where(sessions.c.sandbox_id == bindparam("sandbox"))
_MARK_ENDED = _UPDATE_OWN.where(sessions.c.exit.is_(None))
_INSERT = sessions.insert()
_MARK_STARTED = _UPDATE.where(
    sessions.c.started_at.is_(None),
    sessions.c.revoked_at.is_(None),
    exists().where(
        sandboxes.c.id == bindparam("sandbox"),
        sandboxes.c.generation == bindparam("generation_seen"),
        sandboxes.c.state == State.RUNNING,
    ),
)


def add(db: Connection, session: Session) -> None:
    db.execute(_INSERT, vars(session))


def get(db: Connection, session_id: str) -> Session | None:
    return first(Session, db.execute(_GET, {"session": session_id}))


def newest_first(
    db: Connection,
    sandbox_id: str,
    kinds: Collection[Kind],
    before: tuple[datetime, str] | None,
    now: datetime,
    count: int,
) -> list[Session]:
    """Those that are not over."""
    column = sessions.c
    unfinished = column.started_at.is_not(None) & column.exit.is_(None)
    lasts = (column.expires_at > now) | unfinished & (
        column.expires_at > now - limits.UNFINISHED_SESSION_LIFETIME
    )
    query = select(sessions).where(column.sandbox_id == sandbox_id, column.kind.in_(kinds), lasts)
    if before:
        query = query.where(
            (column.created_at < before[0]) | (column.created_at == before[0]) & (column.id < before[1])
        )
    return every(Session, db.execute(query.order_by(column.created_at.desc(), column.id.desc()).limit(count)))


def update(db: Connection, session: Session, **changes: Any) -> Session:
    """A fork's copy of a command has the same id, and changes nothing."""
    db.execute(_UPDATE_OWN, {"session": session.id, "sandbox": session.sandbox_id, **changes})
    return replace(session, **changes)


def mark_started(db: Connection, session_id: str, sandbox: Sandbox, now: datetime) -> bool:
    """False if it has started before, or if that instance of the sandbox is not running any more."""
    where = {"session": session_id, "sandbox": sandbox.id, "generation_seen": sandbox.generation}
    return db.execute(_MARK_STARTED, {**where, "started_at": now, "updated_at": now}).rowcount == 1


def mark_ended(db: Connection, session: Session, exit: Exit) -> bool:
    """False if it has an exit already."""
    where = {"session": session.id, "sandbox": session.sandbox_id}
    if not db.execute(_MARK_ENDED, {**where, "exit": exit, "updated_at": times.now()}).rowcount:
        return False
    data = {"sandbox_id": session.sandbox_id, "process_id": session.id, "exit_code": exit.code}
    webhooks.announce(
        db, session.org_id, Topic.COMMAND_EXITED, data | {"status": exit.status, "cause": exit.cause}
    )
    return True


def unfinished(db: Connection, org_id: str, since: datetime, count: int) -> list[Session]:
    """The latest commands of running sandboxes that have started since then, and have no exit on record."""
    column = sessions.c
    query = select(sessions).where(column.org_id == org_id, column.exit.is_(None), column.started_at >= since)
    query = query.where(
        exists().where(sandboxes.c.id == column.sandbox_id, sandboxes.c.state == State.RUNNING)
    )
    return every(Session, db.execute(query.order_by(column.started_at.desc()).limit(count)))
