"""Queries on an organization's logins to registries."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, select

from spacebox.store.rows import every
from spacebox.store.schema import registry_logins


@dataclass(frozen=True)
class Login:
    org_id: str
    registry: str
    username: str
    sealed: str
    updated_at: datetime


def of_organization(db: Connection, org_id: str) -> list[Login]:
    query = select(registry_logins).filter_by(org_id=org_id).order_by(registry_logins.c.registry)
    return every(Login, db.execute(query))


def add(db: Connection, login: Login) -> None:
    db.execute(registry_logins.insert(), vars(login))


def remove(db: Connection, org_id: str, registry: str) -> bool:
    return bool(db.execute(registry_logins.delete().filter_by(org_id=org_id, registry=registry)).rowcount)
