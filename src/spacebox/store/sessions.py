"""Queries on sessions."""

from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, bindparam, select

from spacebox.model.commands import Session
from spacebox.store.rows import first
from spacebox.store.schema import sessions

_GET = select(sessions).where(sessions.c.id == bindparam("session"))
_UPDATE = sessions.update().where(sessions.c.id == bindparam("session"))
_INSERT = sessions.insert()


def add(db: Connection, session: Session) -> None:
    db.execute(_INSERT, vars(session))


def get(db: Connection, session_id: str) -> Session | None:
    return first(Session, db.execute(_GET, {"session": session_id}))


def update(db: Connection, session: Session, **changes: Any) -> Session:
    db.execute(_UPDATE, {"session": session.id, **changes})
    return replace(session, **changes)
