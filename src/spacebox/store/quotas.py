"""An organization's quotas, and what counts against them."""

from sqlalchemy import Connection, bindparam, case, func, select

from spacebox.model import states
from spacebox.model.quotas import Quotas, Usage, whole_mib
from spacebox.model.states import State
from spacebox.store.schema import organizations, releases, sandboxes, snapshots, templates, volumes
from spacebox.store.templates import IS_TAGGED

_GET = select(organizations.c.quotas).where(organizations.c.id == bindparam("org"))


def lock(db: Connection, org_id: str) -> Quotas:
    """An organization that has none is not locked, so its creates run side by side."""
    if (quotas := db.scalar(_GET, {"org": org_id}) or Quotas()) != Quotas():
        db.execute(_GET.with_for_update(key_share=True), {"org": org_id})
    return quotas


def put(db: Connection, org_id: str, quotas: Quotas) -> None:
    db.execute(organizations.update().where(organizations.c.id == org_id), {"quotas": quotas})


def usage(db: Connection, org_id: str) -> Usage:
    column = sandboxes.c
    resident = case((column.state.in_(states.SAVED), 0), else_=column.memory_mib)
    counted = column.org_id == org_id, column.state.in_(set(State) - {State.FAILED}), column.memory_mib > 0
    query = select(func.count(), func.sum(resident), func.sum(column.snapshot_bytes)).where(*counted)
    count, memory, at_rest = db.execute(query).one()
    shared = db.scalar(select(func.sum(snapshots.c.size_bytes)).where(snapshots.c.org_id == org_id))
    disks = db.scalar(select(func.sum(volumes.c.size_mib)).where(volumes.c.org_id == org_id))
    built = (
        select(func.sum(releases.c.size_bytes)).join(templates).where(templates.c.scope == org_id, IS_TAGGED)
    )
    saved, tagged = whole_mib(int(at_rest or 0) + int(shared or 0)), whole_mib(int(db.scalar(built) or 0))
    return Usage(count, int(memory or 0), saved, int(disks or 0), tagged)
