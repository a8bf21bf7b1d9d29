"""Remembers what each idempotency key made."""

import hashlib
import json
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, bindparam, select

from spacebox.model import limits, occasions
from spacebox.model.errors import Code, SpaceError
from spacebox.store.schema import idempotency_keys

_GET = select(idempotency_keys).where(idempotency_keys.c.id == bindparam("key"))
_INSERT = idempotency_keys.insert()


def _fields(value: object) -> dict[str, object]:
    """A value is sealed differently each time."""
    return {name: each for name, each in vars(value).items() if name != "sealed"}


def _hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_fields).encode()).hexdigest()


@dataclass(frozen=True)
class Key:
    id: str
    request_hash: str

    @classmethod
    def of(cls, org_id: str, route: str, text: str, *request: object) -> "Key":
        return cls(_hash(org_id, route, text), _hash(*request))


def replayed(db: Connection, key: Key, now: datetime) -> str | None:
    """The id of what the key made, if it has been used."""
    row = db.execute(_GET, {"key": key.id}).first()
    if row is None:
        return None
    if row.expires_at <= now:
        forget(db, key)
        return None
    if row.request_hash != key.request_hash:
        raise SpaceError(Code.IDEMPOTENCY_CONFLICT, "this Idempotency-Key was used for a different request")
    occasions.note(replay=True)
    return str(row.resource_id)


def remember(db: Connection, key: Key, resource_id: str, now: datetime) -> None:
    db.execute(
        _INSERT, {**vars(key), "resource_id": resource_id, "expires_at": now + limits.IDEMPOTENCY_LIFETIME}
    )


def forget(db: Connection, key: Key) -> None:
    db.execute(idempotency_keys.delete().where(idempotency_keys.c.id == key.id))
