"""Queries on sessions."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, bindparam, exists, select

from spacebox.model.commands import Session
from spacebox.model.sandboxes import Sandbox
from spacebox.model.states import State
from spacebox.store.rows import first
from spacebox.store.schema import sandboxes, sessions

_GET = select(sessions).where(sessions.c.id == bindparam("session"))
_UPDATE = sessions.update().where(sessions.c.id == bindparam("session"))
_INSERT = sessions.insert()
_MARK_STARTED = _UPDATE.where(
    sessions.c.started_at.is_(None),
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


def update(db: Connection, session: Session, **changes: Any) -> Session:
    db.execute(_UPDATE, {"session": session.id, **changes})
    return replace(session, **changes)


def mark_started(db: Connection, session_id: str, sandbox: Sandbox, now: datetime) -> bool:
    """False if it has started before, or if that instance of the sandbox is not running any more."""
    where = {"session": session_id, "sandbox": sandbox.id, "generation_seen": sandbox.generation}
    return db.execute(_MARK_STARTED, {**where, "started_at": now, "updated_at": now}).rowcount == 1
