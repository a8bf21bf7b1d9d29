"""Queries on the audit log."""

from sqlalchemy import Connection, bindparam, exists, select

from spacebox.model import ids
from spacebox.model.audit import Entry, Filter
from spacebox.store.oversight_schema import audit_entries
from spacebox.store.rows import every

KEPT = "audits"
"""In the `info` of a connection that writes: whether there is an audit log."""

_ADD = audit_entries.insert().from_select(
    audit_entries.c.keys(),
    select(*(bindparam(f"new_{each.name}", type_=each.type) for each in audit_entries.c)).where(
        ~exists().where(audit_entries.c.id == bindparam("new_id"))
    ),
)


def add(db: Connection, entry: Entry) -> None:
    """Unless it is there."""
    db.execute(_ADD, {f"new_{name}": value for name, value in vars(entry).items()})


def conclude(db: Connection, entry: Entry) -> None:
    add(db, entry)
    db.execute(audit_entries.update().filter_by(id=entry.id), {"status": entry.status})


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
