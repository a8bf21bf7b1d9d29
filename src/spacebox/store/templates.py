"""Queries on templates, releases and tags."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, bindparam, exists, func, select

from spacebox.model import ids
from spacebox.model.egress.policy import Policy
from spacebox.model.templates import Defaults, Input, Release, Template
from spacebox.store.rows import every, first
from spacebox.store.schema import releases, tags, templates

SYSTEM = ""

_NAMED = (
    select(templates)
    .where(templates.c.scope.in_((bindparam("org"), SYSTEM)), templates.c.name == bindparam("name"))
    .order_by(templates.c.scope.desc())
)
_TAGGED = select(tags.c.digest).where(tags.c.template_id == bindparam("id"), tags.c.tag == bindparam("tag"))
_OF_TEMPLATE = select(releases.c.content).where(releases.c.template_id == bindparam("id"))
_BY_TAG = _OF_TEMPLATE.where(releases.c.digest == _TAGGED.scalar_subquery())
IS_TAGGED = exists().where(tags.c.template_id == releases.c.template_id, tags.c.digest == releases.c.digest)


@dataclass(frozen=True)
class Entry:
    """A template without its releases."""

    id: str
    scope: str
    name: str
    description: str
    created_at: datetime
    updated_at: datetime
    network_policy: Policy | None = None
    restore_hook: tuple[str, ...] | None = None
    defaults: Defaults | None = None


def find(db: Connection, scope: str, name: str) -> Entry | None:
    """That of the scope, or else the system's."""
    return first(Entry, db.execute(_NAMED, {"org": scope, "name": name}))


def tags_of(db: Connection, template_id: str) -> dict[str, str]:
    return dict(db.execute(select(tags.c.tag, tags.c.digest).where(tags.c.template_id == template_id)).all())


def whole(db: Connection, entry: Entry) -> Template:
    built = db.scalars(_OF_TEMPLATE, {"id": entry.id})
    return Template(
        entry.name,
        entry.description,
        tuple(sorted(built, key=lambda release: release.built_at, reverse=True)),
        tags_of(db, entry.id),
        entry.created_at,
        entry.updated_at,
        entry.scope == SYSTEM,
        entry.defaults or Defaults(),
    )


def matching(db: Connection, template_id: str, tag: str | None, digest_prefix: str | None) -> list[Release]:
    if tag:
        return list(db.scalars(_BY_TAG, {"id": template_id, "tag": tag}))
    query = _OF_TEMPLATE.where(releases.c.digest.startswith(digest_prefix or "")).limit(2)
    return list(db.scalars(query, {"id": template_id}))


def inputs(db: Connection, template_id: str, digest: str) -> tuple[Input, ...]:
    query = select(releases.c.inputs).where(
        releases.c.template_id == template_id, releases.c.digest == digest
    )
    return db.scalar(query) or ()


def page(db: Connection, org_id: str, after: str, count: int) -> list[Template]:
    column, own = templates.c, templates.alias("own")
    hidden = exists().where(own.c.scope == org_id, own.c.name == column.name)
    shown = (column.scope == org_id) | ((column.scope == SYSTEM) & ~hidden)
    query = select(templates).where(shown, column.name > after).order_by(column.name).limit(count)
    return [whole(db, entry) for entry in every(Entry, db.execute(query))]


def count(db: Connection, scope: str) -> int:
    return db.scalar(select(func.count()).where(templates.c.scope == scope)) or 0


def obtain(db: Connection, scope: str, name: str, now: datetime) -> Entry:
    entry = find(db, scope, name)
    if entry is None or entry.scope != scope:
        db.execute(templates.insert(), vars(entry := Entry(ids.mint(), scope, name, "", now, now)))
    return entry


def update(db: Connection, template_id: str, now: datetime, **settings: object) -> None:
    db.execute(templates.update().where(templates.c.id == template_id), {**settings, "updated_at": now})


def remove(db: Connection, template_id: str) -> None:
    db.execute(templates.delete().where(templates.c.id == template_id))


def add_release(
    db: Connection, template_id: str, release: Release, made_of: Sequence[Input], now: datetime
) -> None:
    """One that is there stays as it is."""
    key = {"template_id": template_id, "digest": release.image.digest}
    if not db.scalar(select(releases.c.digest).filter_by(**key)):
        row = {"content": release, "inputs": tuple(made_of), "size_bytes": release.size_bytes, "used_at": now}
        db.execute(releases.insert(), key | row)


def touch(db: Connection, template_id: str, digest: str | None, now: datetime) -> None:
    db.execute(releases.update().filter_by(template_id=template_id, digest=digest), {"used_at": now})


def put_tag(db: Connection, template_id: str, tag: str, digest: str | None, now: datetime) -> bool:
    """None removes it. Returns whether that was a change."""
    if (before := db.scalar(_TAGGED, {"id": template_id, "tag": tag})) == digest:
        return False
    touch(db, template_id, before, now)
    db.execute(tags.delete().filter_by(template_id=template_id, tag=tag))
    if digest:
        db.execute(tags.insert(), {"template_id": template_id, "tag": tag, "digest": digest})
    update(db, template_id, now)
    return True
