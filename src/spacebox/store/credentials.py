"""Queries on secrets, and on which sandboxes use them."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from spacebox.model.egress.credentials import Reference
from spacebox.store.rows import every
from spacebox.store.schema import credential_references as references
from spacebox.store.schema import credential_uses as uses

_SHOWN = select(*(column for column in references.c if column.name != "sealed"))


def add(db: Connection, reference: Reference, sealed: str) -> None:
    row = {name: value for name, value in vars(reference).items() if name in references.c}
    db.execute(references.insert(), row | {"sealed": sealed})


def of_organization(db: Connection, org_id: str) -> list[Reference]:
    return every(Reference, db.execute(_SHOWN.where(references.c.org_id == org_id)))


def sealed_values(db: Connection, org_id: str, ids: Collection[str]) -> dict[str, str]:
    query = select(references.c.id, references.c.sealed).where(references.c.org_id == org_id)
    return dict(db.execute(query.where(references.c.id.in_(ids))).all())


def set_value(db: Connection, reference: Reference, sealed: str) -> None:
    changes = {name: getattr(reference, name) for name in ("updated_at", "version", "metadata")}
    db.execute(references.update().where(references.c.id == reference.id), changes | {"sealed": sealed})


def remove(db: Connection, reference_id: str) -> None:
    db.execute(references.delete().where(references.c.id == reference_id))


def add_uses(db: Connection, sandbox_id: str, ids: Collection[str]) -> None:
    if ids:
        db.execute(uses.insert(), [{"sandbox_id": sandbox_id, "reference_id": each} for each in ids])


def remove_uses(db: Connection, sandbox_id: str) -> None:
    db.execute(uses.delete().where(uses.c.sandbox_id == sandbox_id))


def users_of(db: Connection, reference_id: str) -> list[str]:
    return list(db.scalars(select(uses.c.sandbox_id).where(uses.c.reference_id == reference_id)))
