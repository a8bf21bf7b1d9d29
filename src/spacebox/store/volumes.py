"""Queries on volumes, and on the sandboxes that hold them."""

from datetime import datetime
from typing import Any

from sqlalchemy import Connection, select

from spacebox.model.shapes import RuntimeName
from spacebox.model.volumes import Mount, Volume
from spacebox.store.rows import every, first
from spacebox.store.schema import volume_uses, volumes


def add(db: Connection, volume: Volume) -> None:
    db.execute(volumes.insert(), vars(volume))


def get(db: Connection, volume_id: str) -> Volume | None:
    return first(Volume, db.execute(select(volumes).where(volumes.c.id == volume_id, volumes.c.ready)))


def find(db: Connection, org_id: str, name_or_id: str) -> Volume | None:
    named = (volumes.c.id == name_or_id) | (volumes.c.name == name_or_id)
    return first(Volume, db.execute(select(volumes).where(volumes.c.org_id == org_id, named)))


def of_organization(db: Connection, org_id: str) -> list[Volume]:
    return every(
        Volume, db.execute(select(volumes).where(volumes.c.org_id == org_id).order_by(volumes.c.name))
    )


def update(db: Connection, volume_id: str, **changes: Any) -> None:
    db.execute(volumes.update().where(volumes.c.id == volume_id), changes)


def remove(db: Connection, volume_id: str) -> None:
    db.execute(volumes.delete().where(volumes.c.id == volume_id))


def remove_unready(db: Connection, before: datetime) -> None:
    db.execute(volumes.delete().where(~volumes.c.ready, volumes.c.created_at < before))


def everyone(db: Connection) -> list[Volume]:
    return every(Volume, db.execute(select(volumes)))


def on(db: Connection, worker_id: str) -> list[Volume]:
    return every(Volume, db.execute(select(volumes).filter_by(worker_id=worker_id)))


def lock_unsettled(db: Connection, org_id: str) -> None:
    query = select(volumes.c.id).filter_by(org_id=org_id, worker_id=None)
    db.execute(query.order_by(volumes.c.id).with_for_update()).all()


def settle(db: Connection, org_id: str, runtime: RuntimeName, worker_id: str) -> None:
    """Gives it those of the organization that have none, and that are that runtime's."""
    query = volumes.update().filter_by(org_id=org_id, runtime=runtime, worker_id=None)
    db.execute(query.values(worker_id=worker_id))


def unsettle(db: Connection, volume_id: str) -> None:
    db.execute(volumes.update().filter_by(id=volume_id).values(worker_id=None))


def users(db: Connection, volume_id: str, count: int) -> dict[str, bool]:
    """Sandboxes, with whether each writes."""
    query = select(volume_uses.c.sandbox_id, volume_uses.c.writable).where(
        volume_uses.c.volume_id == volume_id
    )
    return dict(db.execute(query.order_by(volume_uses.c.sandbox_id).limit(count)).all())


def add_use(db: Connection, sandbox_id: str, mount: Mount) -> None:
    db.execute(
        volume_uses.insert(),
        {"volume_id": mount.volume_id, "sandbox_id": sandbox_id, "writable": mount.writable},
    )
