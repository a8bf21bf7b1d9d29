"""Queries on layers: their sizes, the build cache, and all that refers to them."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, bindparam, func, select

from spacebox.model.builds.requests import Cached
from spacebox.model.templates import Image, Layer
from spacebox.store.schema import build_cache, layers, releases, sandboxes, snapshots, uploads
from spacebox.store.templates import IS_TAGGED


@dataclass(frozen=True)
class Stored:
    template_id: str
    image: Image
    tagged: bool
    used_at: datetime


@dataclass(frozen=True)
class CacheEntry:
    scope: str
    key: str
    image: Image
    used_at: datetime


def note(db: Connection, layer: Layer, now: datetime) -> None:
    if not db.execute(layers.update().filter_by(digest=layer.digest).values(used_at=now)).rowcount:
        db.execute(layers.insert(), vars(layer) | {"used_at": now})


def last_uses(db: Connection) -> dict[str, datetime]:
    return dict(db.execute(select(layers.c.digest, layers.c.used_at)).all())


def touch(db: Connection, digests: Collection[str], now: datetime) -> None:
    if digests:
        query = layers.update().where(layers.c.digest == bindparam("layer")).values(used_at=now)
        db.execute(query, [{"layer": each} for each in digests])


def size_of(db: Connection, digests: Collection[str]) -> int:
    return int(db.scalar(select(func.sum(layers.c.size_bytes)).where(layers.c.digest.in_(digests))) or 0)


def sizes(db: Connection) -> dict[str, int]:
    return dict(db.execute(select(layers.c.digest, layers.c.size_bytes)).all())


def forget(db: Connection, digest: str) -> None:
    db.execute(layers.delete().where(layers.c.digest == digest))


def recall(db: Connection, scope: str, key: str, now: datetime) -> Cached | None:
    query = build_cache.update().filter_by(scope=scope, key=key).values(used_at=now)
    cached: Cached | None = db.scalar(query.returning(build_cache.c.content))
    return cached


def remember(db: Connection, scope: str, key: str, cached: Cached, now: datetime) -> None:
    drop_entry(db, scope, key)
    db.execute(build_cache.insert(), {"scope": scope, "key": key, "content": cached, "used_at": now})


def drop_entry(db: Connection, scope: str, key: str) -> None:
    db.execute(build_cache.delete().filter_by(scope=scope, key=key))


def drop_cache(db: Connection, scope: str) -> None:
    db.execute(build_cache.delete().filter_by(scope=scope))


def cache_entries(db: Connection) -> list[CacheEntry]:
    rows = db.execute(select(build_cache))
    return [CacheEntry(row.scope, row.key, row.content.image, row.used_at) for row in rows]


def all_releases(db: Connection) -> list[Stored]:
    rows = db.execute(select(releases.c.template_id, releases.c.content, IS_TAGGED, releases.c.used_at))
    return [Stored(owner, release.image, bool(tagged), used) for owner, release, tagged, used in rows]


def drop_release(db: Connection, template_id: str, digest: str) -> None:
    db.execute(releases.delete().filter_by(template_id=template_id, digest=digest))


def images_in_use(db: Connection) -> list[Image]:
    """By sandboxes and snapshots."""
    found = list(db.scalars(select(sandboxes.c.image).where(sandboxes.c.image.is_not(None)).distinct()))
    return [*found, *(origin.image for origin in db.scalars(select(snapshots.c.origin)))]


def uploaded(db: Connection, now: datetime) -> list[str]:
    return list(db.scalars(select(uploads.c.layer).where(uploads.c.expires_at > now)))
