"""Queries on builds, their logs, and the uploads that wait for one."""

from datetime import datetime
from typing import Any

from sqlalchemy import Connection, func, select

from spacebox.model.builds.requests import Build, LogEntry, Request
from spacebox.store.rows import every, first
from spacebox.store.schema import build_logs, builds, drafts, uploads

_OPEN = builds.c.completed_at.is_(None)


def add(db: Connection, build: Build) -> None:
    db.execute(builds.insert(), vars(build))


def get(db: Connection, build_id: str) -> Build | None:
    return first(Build, db.execute(select(builds).where(builds.c.id == build_id)))


def update(db: Connection, build_id: str, **changes: Any) -> bool:
    """Whether it was still open. One that has ended stays as it is."""
    return bool(db.execute(builds.update().where(builds.c.id == build_id, _OPEN), changes).rowcount)


def all_open(db: Connection) -> list[Build]:
    return every(Build, db.execute(select(builds).where(_OPEN).order_by(builds.c.id)))


def count_open(db: Connection, org_id: str) -> int:
    return db.scalar(select(func.count()).where(builds.c.org_id == org_id, _OPEN)) or 0


def newest_first(
    db: Connection, org_id: str, with_system: bool, name: str | None, before: str, count: int
) -> list[Build]:
    query = select(builds).where(builds.c.org_id == org_id).order_by(builds.c.id.desc())
    query = query if with_system else query.where(~builds.c.system)
    query = query.where(builds.c.name == name) if name else query
    return every(Build, db.execute((query.where(builds.c.id < before) if before else query).limit(count)))


def append_log(db: Connection, build_id: str, text: str) -> None:
    last = db.scalar(select(func.max(build_logs.c.sequence)).where(build_logs.c.build_id == build_id))
    db.execute(build_logs.insert(), {"build_id": build_id, "sequence": (last or 0) + 1, "text": text})


def log(db: Connection, build_id: str, after: int, count: int) -> list[LogEntry]:
    column = build_logs.c
    query = select(column.sequence, column.text).where(
        column.build_id == build_id, column.sequence > min(after, 2**62)
    )
    return every(LogEntry, db.execute(query.order_by(column.sequence).limit(count)))


def add_draft(db: Connection, build_id: str, org_id: str, request: Request, expires_at: datetime) -> None:
    db.execute(
        drafts.insert(), {"id": build_id, "org_id": org_id, "request": request, "expires_at": expires_at}
    )


def count_drafts(db: Connection, org_id: str, now: datetime) -> int:
    return db.scalar(select(func.count()).where(drafts.c.org_id == org_id, drafts.c.expires_at > now)) or 0


def draft(db: Connection, org_id: str, build_id: str, now: datetime) -> Request | None:
    query = select(drafts.c.request).filter_by(id=build_id, org_id=org_id).where(drafts.c.expires_at > now)
    request: Request | None = db.scalar(query)
    return request


def remove_draft(db: Connection, build_id: str) -> None:
    db.execute(drafts.delete().filter_by(id=build_id))


def add_upload(db: Connection, upload_id: str, org_id: str, layer: str, expires_at: datetime) -> None:
    db.execute(uploads.delete().filter_by(id=upload_id, org_id=org_id))
    db.execute(
        uploads.insert(), {"id": upload_id, "org_id": org_id, "layer": layer, "expires_at": expires_at}
    )


def count_uploads(db: Connection, org_id: str, prefix: str, now: datetime) -> int:
    query = select(func.count()).where(uploads.c.org_id == org_id, uploads.c.expires_at > now)
    return db.scalar(query.where(uploads.c.id.startswith(prefix))) or 0


def renew_upload(db: Connection, org_id: str, upload_id: str, now: datetime, until: datetime) -> str | None:
    """Its layer."""
    query = uploads.update().filter_by(id=upload_id, org_id=org_id).where(uploads.c.expires_at > now)
    layer: str | None = db.scalar(query.values(expires_at=until).returning(uploads.c.layer))
    return layer


def take_upload(db: Connection, org_id: str, upload_id: str, now: datetime) -> str | None:
    """Its layer."""
    query = uploads.delete().where(
        uploads.c.id == upload_id, uploads.c.org_id == org_id, uploads.c.expires_at > now
    )
    layer: str | None = db.scalar(query.returning(uploads.c.layer))
    return layer
