"""Queries on what the blob store holds."""

from collections.abc import Collection
from datetime import datetime
from itertools import islice

from sqlalchemy import Connection, exists, func, select

from spacebox.model.parcels import Blob, Kind, split
from spacebox.store.fleet_schema import blob_needs, blobs
from spacebox.store.rows import every, first
from spacebox.store.schema import layers

_AT_ONCE = 500


def get(db: Connection, parcel: str) -> Blob | None:
    return first(Blob, db.execute(select(blobs).filter_by(parcel=parcel)))


def among(db: Connection, parcels: Collection[str]) -> set[str]:
    found, rest = set[str](), iter(parcels)
    while some := list(islice(rest, _AT_ONCE)):
        found.update(db.scalars(select(blobs.c.parcel).where(blobs.c.parcel.in_(some))))
    return found


def of_sandbox(db: Connection, sandbox_id: str) -> list[Blob]:
    return every(Blob, db.execute(select(blobs).filter_by(sandbox_id=sandbox_id)))


def vouched(db: Connection) -> list[str]:
    """Digests."""
    return [split(each)[1] for each in db.scalars(select(blobs.c.parcel).filter_by(vouched=True))]


def vouch(db: Connection, digest: str) -> None:
    db.execute(blobs.update().filter_by(parcel=Kind.PROGRAM.of(digest)).values(vouched=True))


def add(db: Connection, blob: Blob) -> None:
    db.execute(blobs.insert(), vars(blob))
    if blob.saved and blob.saved.needs:
        db.execute(blob_needs.insert(), [{"key": blob.key, "parcel": each} for each in set(blob.saved.needs)])


def replace(db: Connection, blob: Blob) -> None:
    db.execute(blobs.update().filter_by(key=blob.key), vars(blob))


def _dropped(now: datetime) -> dict[str, object]:
    return {"parcel": None, "sandbox_id": None, "drop_at": now}


def drop(db: Connection, parcels: Collection[str], now: datetime) -> None:
    db.execute(blobs.update().where(blobs.c.parcel.in_(parcels)), _dropped(now))


def drop_of_sandbox(db: Connection, sandbox_id: str, now: datetime) -> None:
    db.execute(blobs.update().filter_by(sandbox_id=sandbox_id), _dropped(now))


def drop_unneeded(db: Connection, now: datetime) -> None:
    """Layers and drives. Programs are few, and stay."""
    parcel, start = blobs.c.parcel, len(Kind.LAYER.of("")) + 1
    for kind, needed in (
        (Kind.LAYER, exists().where(layers.c.digest == func.substr(parcel, start))),
        (Kind.DRIVE, exists().where(blob_needs.c.parcel == parcel)),
    ):
        db.execute(blobs.update().where(parcel.startswith(kind.of("")), ~needed), _dropped(now))


def due(db: Connection, now: datetime, count: int) -> list[str]:
    return list(db.scalars(select(blobs.c.key).where(blobs.c.drop_at <= now).limit(count)))


def remove(db: Connection, keys: Collection[str]) -> None:
    db.execute(blobs.delete().where(blobs.c.key.in_(keys)))
