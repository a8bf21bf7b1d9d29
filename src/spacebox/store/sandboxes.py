"""Queries on sandboxes."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import Any

from sqlalchemy import Connection, bindparam, exists, func, select, tuple_

from spacebox.model.limits import metadata_text
from spacebox.model.sandboxes import Sandbox, SandboxFilter
from spacebox.model.states import State
from spacebox.store.rows import first
from spacebox.store.schema import labels, sandboxes

_GET = select(sandboxes).where(sandboxes.c.id == bindparam("sandbox"))
_LOCK = _GET.with_for_update()
_UPDATE = sandboxes.update().where(sandboxes.c.id == bindparam("sandbox"))


def add(db: Connection, sandbox: Sandbox) -> None:
    db.execute(sandboxes.insert(), vars(sandbox))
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
    query = select(sandboxes).where(column.org_id == org_id, column.build_id.is_(None))
    if wanted.states:
        query = query.where(column.state.in_(wanted.states))
    for key, value in wanted.metadata:
        query = query.where(
            exists().where(labels.c.sandbox_id == column.id, labels.c.key == key, labels.c.value == value)
        )
    if wanted.since:
        query = query.where(column.created_at >= wanted.since)
    place = tuple_(column.created_at, column.id)
    if last:
        query = query.where(place > last if wanted.oldest_first else place < last)
    order = (each.asc() if wanted.oldest_first else each.desc() for each in (column.created_at, column.id))
    with db.execute(query.order_by(*order).limit(None if wanted.template else count)) as rows:
        found = (Sandbox(**row) for row in rows.mappings())
        yield from islice(
            (each for each in found if wanted.template in (None, each.spec.template_name)), count
        )


def any_in(db: Connection, org_id: str) -> bool:
    return bool(db.scalar(select(exists().where(sandboxes.c.org_id == org_id))))


def of_builds(db: Connection, build_id: str | None) -> dict[str, str]:
    """Of one build or of all, each with its organization."""
    column = sandboxes.c
    wanted = column.build_id == build_id if build_id else column.build_id.is_not(None)
    return dict(db.execute(select(column.id, column.org_id).where(wanted)).all())


def ids_in(db: Connection, states: set[State]) -> list[str]:
    return list(db.scalars(select(sandboxes.c.id).where(sandboxes.c.state.in_(states))))


def count_queued(db: Connection, org_id: str) -> int:
    query = select(func.count()).where(sandboxes.c.org_id == org_id, sandboxes.c.state == State.CREATING)
    return db.scalar(query) or 0


def due(db: Connection, now: datetime, count: int) -> list[str]:
    query = select(sandboxes.c.id).where(sandboxes.c.due_at <= now)
    return list(db.scalars(query.order_by(sandboxes.c.due_at).limit(count)))


def next_due(db: Connection) -> datetime | None:
    moment: datetime | None = db.scalar(select(func.min(sandboxes.c.due_at)))
    return moment
