"""Queries on the replicas of control, and on the work that each has claimed."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import Connection, bindparam, exists, select

from spacebox.store.fleet_schema import claims, replicas, shared_keys
from spacebox.store.schema import operations

_HOLDER = select(claims.c.replica_id).where(claims.c.name == bindparam("name"))
_INSERT = claims.insert()
_RELEASE = claims.delete().where(
    claims.c.name == bindparam("work"), claims.c.replica_id == bindparam("holder")
)


def add_replica(db: Connection, replica_id: str, now: datetime) -> None:
    db.execute(replicas.insert(), {"id": replica_id, "seen_at": now})


def remove_replicas(db: Connection, prefix: str, unseen_since: datetime | None = None) -> None:
    """With their claims."""
    query = replicas.delete().where(replicas.c.id.startswith(prefix, autoescape=True))
    db.execute(query.where(replicas.c.seen_at < unseen_since) if unseen_since else query)


def take(db: Connection, name: str, replica_id: str) -> bool:
    """Also true if it has it already."""
    if (holder := db.scalar(_HOLDER, {"name": name})) is None:
        db.execute(_INSERT, {"name": name, "replica_id": replica_id})
    return holder in (None, replica_id)


def release(db: Connection, name: str, replica_id: str) -> None:
    db.execute(_RELEASE, {"work": name, "holder": replica_id})


def taken(db: Connection, names: Collection[str]) -> set[str]:
    return set(db.scalars(select(claims.c.name).where(claims.c.name.in_(names))))


def take_abandoned(db: Connection, replica_id: str, before: datetime, count: int) -> set[str]:
    """The sandboxes whose operations wait for nobody. Replicas that look at once each get others."""
    column = operations.c
    waiting = column.completed_at.is_(None), column.updated_at < before
    query = select(column.sandbox_id).where(*waiting, ~exists().where(claims.c.name == column.sandbox_id))
    found = db.scalars(query.order_by(column.position).limit(count).with_for_update(skip_locked=True))
    return {name for name in sorted(set(found)) if take(db, name, replica_id)}


def shared_key(db: Connection, name: str) -> str | None:
    sealed: str | None = db.scalar(select(shared_keys.c.sealed).filter_by(name=name))
    return sealed


def set_shared_key(db: Connection, name: str, sealed: str) -> None:
    db.execute(shared_keys.delete().filter_by(name=name))
    db.execute(shared_keys.insert(), {"name": name, "sealed": sealed})
