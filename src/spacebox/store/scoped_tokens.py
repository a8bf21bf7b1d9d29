"""Queries on scoped tokens."""

from datetime import datetime

from sqlalchemy import Connection, bindparam, select

from spacebox.model.accounts import ScopedToken
from spacebox.store.rows import every, first
from spacebox.store.schema import scoped_tokens

_LIVE = select(scoped_tokens).where(scoped_tokens.c.expires_at > bindparam("now"))
_BY_HASH = _LIVE.where(scoped_tokens.c.token_hash == bindparam("hash"))


def add(db: Connection, token: ScopedToken) -> None:
    db.execute(scoped_tokens.insert(), vars(token))


def by_hash(db: Connection, token_hash: str, now: datetime) -> ScopedToken | None:
    return first(ScopedToken, db.execute(_BY_HASH, {"hash": token_hash, "now": now}))


def of_sandbox(db: Connection, sandbox_id: str, now: datetime) -> list[ScopedToken]:
    query = _LIVE.where(scoped_tokens.c.sandbox_id == sandbox_id).order_by(scoped_tokens.c.id.desc())
    return every(ScopedToken, db.execute(query, {"now": now}))


def remove(db: Connection, sandbox_id: str, token_id: str) -> bool:
    query = scoped_tokens.delete().where(
        scoped_tokens.c.sandbox_id == sandbox_id, scoped_tokens.c.id == token_id
    )
    return db.execute(query).rowcount == 1
