"""Queries on templates, releases and tags."""

from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select

from spacebox.model import ids
from spacebox.model.egress.policy import Policy
from spacebox.model.templates import Release, Template
from spacebox.store.schema import releases, tags, templates

SYSTEM = ""

_NAMED = (
    select(templates)
    .where(templates.c.scope.in_((bindparam("org"), SYSTEM)), templates.c.name == bindparam("name"))
    .order_by(templates.c.scope.desc())
)


def _whole(db: Connection, row: Row[Any]) -> Template:
    built = db.scalars(select(releases.c.content).where(releases.c.template_id == row.id))
    newest_first = tuple(sorted(built, key=lambda release: release.built_at, reverse=True))
    named = db.execute(select(tags.c.tag, tags.c.digest).where(tags.c.template_id == row.id))
    return Template(
        row.name, row.description, newest_first, dict(named.all()), row.created_at, row.updated_at
    )


def _row(db: Connection, org_id: str, name: str) -> Row[Any] | None:
    return db.execute(_NAMED, {"org": org_id, "name": name}).first()


def get(db: Connection, org_id: str, name: str) -> Template | None:
    row = _row(db, org_id, name)
    return _whole(db, row) if row else None


def scope(db: Connection, org_id: str, name: str) -> str | None:
    row = _row(db, org_id, name)
    return row.scope if row else None


def policy(db: Connection, org_id: str, name: str) -> Policy | None:
    row = _row(db, org_id, name)
    return row.network_policy if row else None


def update(db: Connection, scope: str, name: str, now: datetime, **settings: object) -> None:
    query = templates.update().where(templates.c.scope == scope, templates.c.name == name)
    db.execute(query, {**settings, "updated_at": now})


def restore_hook(db: Connection, org_id: str, name: str) -> tuple[str, ...] | None:
    row = _row(db, org_id, name)
    return row.restore_hook if row else None


def page(db: Connection, org_id: str, after: str, count: int) -> list[Template]:
    query = select(templates).where(templates.c.scope.in_((org_id, SYSTEM)), templates.c.name > after)
    return [_whole(db, row) for row in db.execute(query.order_by(templates.c.name).limit(count)).all()]


def publish(db: Connection, scope: str, name: str, description: str, release: Release, now: datetime) -> None:
    """Add the release, and move `latest` to it."""
    template_id = db.scalar(
        select(templates.c.id).where(templates.c.scope == scope, templates.c.name == name)
    )
    if template_id is None:
        template_id = ids.mint()
        row = {"id": template_id, "scope": scope, "name": name, "description": description}
        db.execute(templates.insert(), row | {"created_at": now, "updated_at": now})
    digest = release.image.digest
    latest = (tags.c.template_id == template_id, tags.c.tag == "latest")
    if db.scalar(select(tags.c.digest).where(*latest)) == digest:
        return
    if not db.scalar(
        select(releases.c.digest).where(releases.c.template_id == template_id, releases.c.digest == digest)
    ):
        db.execute(releases.insert(), {"template_id": template_id, "digest": digest, "content": release})
    db.execute(tags.delete().where(*latest))
    db.execute(tags.insert(), {"template_id": template_id, "tag": "latest", "digest": digest})
    db.execute(
        templates.update().where(templates.c.id == template_id),
        {"description": description, "updated_at": now},
    )
