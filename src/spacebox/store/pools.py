"""Queries on the pools whose size the operator has set."""

from dataclasses import dataclass

from sqlalchemy import Connection, select

from spacebox.model.shapes import Shape
from spacebox.store.rows import every
from spacebox.store.schema import pools, releases, templates


@dataclass(frozen=True)
class SizedPool:
    scope: str
    reference: str
    """Of a release. With a tag, the pool moves when that does."""
    shape: Shape
    slots: int


def all_sized(db: Connection) -> list[SizedPool]:
    columns = templates.c.scope, pools.c.reference, pools.c.shape, pools.c.slots
    return every(SizedPool, db.execute(select(*columns).join_from(pools, templates).order_by(*columns)))


def put(db: Connection, template_id: str, reference: str, shape: Shape, slots: int | None) -> None:
    """None removes it."""
    key = {"template_id": template_id, "reference": reference, "shape": shape}
    db.execute(pools.delete().filter_by(**key))
    if slots is not None:
        db.execute(pools.insert(), key | {"slots": slots})


def template_names(db: Connection, scope: str) -> dict[str, str]:
    """By the digest of each release."""
    query = select(releases.c.digest, templates.c.name).join_from(releases, templates)
    return dict(db.execute(query.where(templates.c.scope == scope)).all())
