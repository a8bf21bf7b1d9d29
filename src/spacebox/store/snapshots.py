"""Queries on the snapshots that stand by themselves."""

from collections.abc import Collection

from sqlalchemy import Connection, exists, select

from spacebox.model.snapshots import Retention, Snapshot
from spacebox.store.rows import every, first
from spacebox.store.schema import sandboxes, snapshots

_LISTED = select(snapshots).where(snapshots.c.retention != Retention.NONE).order_by(snapshots.c.id.desc())
_UNUSED = (
    snapshots.c.retention == Retention.NONE,
    snapshots.c.ready,
    ~exists().where(sandboxes.c.snapshot_id == snapshots.c.id),
)


def add(db: Connection, snapshot: Snapshot) -> None:
    db.execute(snapshots.insert(), vars(snapshot))


def get(db: Connection, snapshot_id: str) -> Snapshot | None:
    return first(Snapshot, db.execute(select(snapshots).where(snapshots.c.id == snapshot_id)))


def newest_first(
    db: Connection, org_id: str, sandbox_id: str | None, before: str, count: int
) -> list[Snapshot]:
    """The listed ones. Ids are in the order of time."""
    query = _LISTED.where(snapshots.c.org_id == org_id)
    query = query.where(snapshots.c.sandbox_id == sandbox_id) if sandbox_id else query
    return every(
        Snapshot, db.execute((query.where(snapshots.c.id < before) if before else query).limit(count))
    )


def kept(
    db: Connection, org_id: str, sandbox_id: str | None, label: str | None, before: str, count: int
) -> list[Snapshot]:
    """Newest first."""
    given = {name: value for name, value in (("sandbox_id", sandbox_id), ("label", label)) if value}
    query = _LISTED.filter_by(org_id=org_id, retention=Retention.KEPT, ready=True, **given)
    return every(
        Snapshot, db.execute((query.where(snapshots.c.id < before) if before else query).limit(count))
    )


def move_label(db: Connection, snapshot: Snapshot, label: str) -> None:
    db.execute(snapshots.update().filter_by(sandbox_id=snapshot.sandbox_id, label=label).values(label=None))
    db.execute(snapshots.update().filter_by(id=snapshot.id).values(label=label))


def mark_ready(db: Connection, snapshot_id: str, size_bytes: int, worker_id: str | None) -> None:
    changes = {"ready": True, "size_bytes": size_bytes, "worker_id": worker_id}
    db.execute(snapshots.update().where(snapshots.c.id == snapshot_id), changes)


def unlist(db: Connection, snapshot_ids: Collection[str]) -> None:
    """Also for one that will never be ready."""
    query = snapshots.update().where(snapshots.c.id.in_(snapshot_ids))
    db.execute(query, {"retention": Retention.NONE, "ready": True})


def unlist_of_sandbox(db: Connection, sandbox_id: str) -> None:
    query = snapshots.update().where(
        snapshots.c.sandbox_id == sandbox_id, snapshots.c.retention != Retention.KEPT
    )
    db.execute(query, {"retention": Retention.NONE})


def any_unused(db: Connection) -> bool:
    return bool(db.scalar(select(exists().where(*_UNUSED))))


def remove_unused(db: Connection) -> dict[str, str | None]:
    """Each with its worker."""
    return dict(
        db.execute(snapshots.delete().where(*_UNUSED).returning(snapshots.c.id, snapshots.c.worker_id)).all()
    )


def made_by(db: Connection, worker_id: str) -> list[Snapshot]:
    return every(Snapshot, db.execute(select(snapshots).filter_by(worker_id=worker_id)))


def everyone(db: Connection) -> list[Snapshot]:
    return every(Snapshot, db.execute(select(snapshots)))
