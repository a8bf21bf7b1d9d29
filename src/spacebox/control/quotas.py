"""Holds an organization to its quotas."""

from sqlalchemy import Connection

from spacebox.model import quotas
from spacebox.model.quotas import Quotas, Usage
from spacebox.store import quotas as store


def require(db: Connection, org_id: str, wanted: Usage) -> None:
    if (limits := store.lock(db, org_id)) != Quotas():
        quotas.check(limits, store.usage(db, org_id), wanted)
