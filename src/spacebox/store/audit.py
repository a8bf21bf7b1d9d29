"""Queries on the audit log."""

from sqlalchemy import Connection, bindparam, select, text

from spacebox.model import ids
from spacebox.model.audit import Entry, Filter
from spacebox.store.oversight_schema import audit_entries
from spacebox.store.rows import every

_NAMES = audit_entries.c.keys()
_PUT = text(
    f"INSERT INTO audit_entries ({', '.join(_NAMES)}) VALUES (:{', :'.join(_NAMES)}) "
    "ON CONFLICT (id) DO UPDATE SET status = excluded.status, details = excluded.details"
).bindparams(*(bindparam(each.name, type_=each.type) for each in audit_entries.c))


def put(db: Connection, entry: Entry) -> None:
    db.execute(_PUT, vars(entry))


def matching(db: Connection, wanted: Filter, last: str, count: int, *, oldest_first: bool) -> list[Entry]:
    """Those that follow `last`."""
    column = audit_entries.c
    exact = {name: value for name in ("org_id", "sandbox_id", "action") if (value := getattr(wanted, name))}
    query = select(audit_entries).filter_by(**exact)
    if wanted.since:
        query = query.where(column.id >= ids.first_at(wanted.since))
    if wanted.until:
        query = query.where(column.id < ids.first_at(wanted.until))
    if last:
        query = query.where(column.id > last if oldest_first else column.id < last)
    return every(
        Entry, db.execute(query.order_by(column.id if oldest_first else column.id.desc()).limit(count))
    )
