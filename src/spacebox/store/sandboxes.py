"""Queries on sandboxes."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Text,
    bindparam,
    exists,
    func,
    literal,
    or_,
    select,
    tuple_,
    type_coerce,
)

from spacebox.model import states
from spacebox.model.limits import metadata_text
from spacebox.model.parcels import Kind
from spacebox.model.sandboxes import Sandbox, SandboxFilter
from spacebox.model.states import State
from spacebox.store.fleet_schema import blobs, workers
from spacebox.store.rows import every, first
from spacebox.store.schema import labels, sandboxes, snapshots, volumes

_ITS_BLOB = blobs.c.parcel == literal(Kind.SNAPSHOT.of("")) + sandboxes.c.snapshot_id
IS_STORED = exists().where(_ITS_BLOB)

_UNREACHABLE = exists().where(workers.c.id == sandboxes.c.worker_id, ~workers.c.reachable)
# With EXISTS in its place, PostgreSQL hashes every blob for one page of the list.
_STORED = select(blobs.c.key).where(_ITS_BLOB).scalar_subquery().is_not(None)
_ALL = select(sandboxes, _UNREACHABLE.label("unreachable"), _STORED.label("stored"))
_GET = _ALL.where(sandboxes.c.id == bindparam("sandbox"))
_LOCK = _GET.with_for_update(of=sandboxes)
_INSERT = sandboxes.insert()
_UPDATE = sandboxes.update().where(sandboxes.c.id == bindparam("sandbox"))


def add(db: Connection, sandbox: Sandbox) -> None:
    db.execute(_INSERT, {column.name: getattr(sandbox, column.name) for column in sandboxes.c})
    _add_labels(db, sandbox)


def relabel(db: Connection, sandbox: Sandbox) -> None:
    db.execute(labels.delete().where(labels.c.sandbox_id == sandbox.id))
    _add_labels(db, sandbox)


def _add_labels(db: Connection, sandbox: Sandbox) -> None:
    if pairs := sandbox.spec.metadata.items():
        db.execute(
            labels.insert(),
            [{"sandbox_id": sandbox.id, "key": k, "value": metadata_text(v)} for k, v in pairs],
        )


def get(db: Connection, sandbox_id: str) -> Sandbox | None:
    return first(Sandbox, db.execute(_GET, {"sandbox": sandbox_id}))


def lock(db: Connection, sandbox_id: str) -> Sandbox | None:
    """As `get`, for a transaction that goes on to write."""
    return first(Sandbox, db.execute(_LOCK, {"sandbox": sandbox_id}))


def update(db: Connection, sandbox: Sandbox, **changes: Any) -> Sandbox:
    """`due_at` follows from the rest, unless it is given."""
    changed = replace(sandbox, **changes)
    changes.setdefault("due_at", next((due.moment for due in changed.upcoming), None))
    db.execute(_UPDATE, {"sandbox": sandbox.id, **changes})
    return replace(changed, due_at=changes["due_at"])


def remove(db: Connection, sandbox_id: str) -> None:
    db.execute(sandboxes.delete().where(sandboxes.c.id == sandbox_id))


def matching(
    db: Connection, org_id: str, wanted: SandboxFilter, last: tuple[datetime, str] | None, count: int
) -> Iterator[Sandbox]:
    """Those that follow `last`."""
    column = sandboxes.c
    query = _ALL.where(column.org_id == org_id, column.build_id.is_(None))
    if wanted.states:
        query = query.where(column.state.in_(wanted.states))
    for key, value in wanted.metadata:
        query = query.where(
            exists().where(labels.c.sandbox_id == column.id, labels.c.key == key, labels.c.value == value)
        )
    if wanted.since:
        query = query.where(column.created_at >= wanted.since)
    if wanted.search and re.fullmatch(r"[\w .:@/-]+", wanted.search, re.ASCII):  # which JSON leaves as it is
        texts = column.id, type_coerce(column.spec, Text)
        query = query.where(or_(*(each.icontains(wanted.search, autoescape=True) for each in texts)))
    place = tuple_(column.created_at, column.id)
    if last:
        query = query.where(place > last if wanted.oldest_first else place < last)
    order = (each.asc() if wanted.oldest_first else each.desc() for each in (column.created_at, column.id))
    with db.execute(
        query.order_by(*order).limit(None if wanted.template or wanted.search else count)
    ) as rows:
        found = (Sandbox(**row) for row in rows.mappings())
        yield from islice(filter(wanted.lets_through, found), count)


def any_in(db: Connection, org_id: str) -> bool:
    return bool(db.scalar(select(exists().where(sandboxes.c.org_id == org_id))))


def of_builds(db: Connection, build_id: str) -> dict[str, str]:
    """Each with its organization."""
    return dict(db.execute(select(sandboxes.c.id, sandboxes.c.org_id).filter_by(build_id=build_id)).all())


def resting_on(db: Connection, snapshot_id: str) -> list[str]:
    return list(db.scalars(select(sandboxes.c.id).filter_by(snapshot_id=snapshot_id)))


def hidden_for(db: Connection) -> set[str]:
    """The builds and volumes that have any."""
    return set(db.scalars(select(sandboxes.c.build_id).where(sandboxes.c.build_id > "")))


def ids_in(db: Connection, wanted: set[State]) -> list[str]:
    return list(db.scalars(select(sandboxes.c.id).where(sandboxes.c.state.in_(wanted))))


def _depend_on_their_worker() -> ColumnElement[bool]:
    state = sandboxes.c.state
    return state.not_in((State.FAILED, State.CREATING)) & ~(state.in_(states.SAVED) & IS_STORED)


def depending_on(db: Connection, worker_id: str) -> list[Sandbox]:
    """Those of which it has an instance, or the only snapshot."""
    query = _ALL.where(sandboxes.c.worker_id == worker_id, _depend_on_their_worker())
    return every(Sandbox, db.execute(query.order_by(sandboxes.c.id)))


def failed_on(db: Connection, worker_id: str) -> list[Sandbox]:
    query = _ALL.where(sandboxes.c.worker_id == worker_id, sandboxes.c.state == State.FAILED)
    return every(Sandbox, db.execute(query))


def count_by_worker(db: Connection) -> dict[str, int]:
    query = select(sandboxes.c.worker_id, func.count()).where(_depend_on_their_worker())
    return dict(db.execute(query.group_by(sandboxes.c.worker_id)).all())


def everyone(db: Connection) -> list[Sandbox]:
    return every(Sandbox, db.execute(_ALL))


def leave_all(db: Connection) -> None:
    for table in (sandboxes, snapshots, volumes):
        db.execute(table.update().values(worker_id=None))


def leave(db: Connection, worker_id: str) -> None:
    for table in (sandboxes, snapshots):
        db.execute(table.update().filter_by(worker_id=worker_id).values(worker_id=None))


def count_queued(db: Connection, org_id: str) -> int:
    query = select(func.count()).where(sandboxes.c.org_id == org_id, sandboxes.c.state == State.CREATING)
    return db.scalar(query) or 0


def due(db: Connection, now: datetime, count: int) -> list[str]:
    query = select(sandboxes.c.id).where(sandboxes.c.due_at <= now)
    return list(db.scalars(query.order_by(sandboxes.c.due_at).limit(count).with_for_update(skip_locked=True)))


def next_due(db: Connection) -> datetime | None:
    moment: datetime | None = db.scalar(select(func.min(sandboxes.c.due_at)))
    return moment


def count_by_state(db: Connection, org_id: str | None) -> dict[State, int]:
    query = select(sandboxes.c.state, func.count()).where(sandboxes.c.build_id.is_(None))
    query = query.where(sandboxes.c.org_id == org_id) if org_id else query
    return dict(db.execute(query.group_by(sandboxes.c.state)).all())
