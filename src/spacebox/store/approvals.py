"""Queries on approvals. Each change is announced to the webhooks."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, func, select

from spacebox.model.approvals import Approval, ApprovalState
from spacebox.model.webhooks import Topic
from spacebox.store import webhooks
from spacebox.store.oversight_schema import approvals
from spacebox.store.rows import every, first

_IS_PENDING = approvals.c.state == ApprovalState.PENDING


def lock(db: Connection, approval_id: str) -> Approval | None:
    return first(Approval, db.execute(select(approvals).filter_by(id=approval_id).with_for_update()))


def get(db: Connection, approval_id: str) -> Approval | None:
    return first(Approval, db.execute(select(approvals).filter_by(id=approval_id)))


def add(db: Connection, approval: Approval) -> None:
    db.execute(approvals.insert(), vars(approval))
    webhooks.announce(db, approval.org_id, Topic.APPROVAL_REQUESTED, approval.shown())


def end(db: Connection, approval: Approval, state: ApprovalState, now: datetime, **more: Any) -> Approval:
    changes = {"state": state, "ended_at": now, **more}
    db.execute(approvals.update().filter_by(id=approval.id), changes)
    ended = replace(approval, **changes)
    webhooks.announce(db, approval.org_id, Topic.APPROVAL_ENDED, ended.shown())
    return ended


def newest_first(
    db: Connection, org_id: str, sandbox_id: str | None, state: ApprovalState | None, before: str, count: int
) -> list[Approval]:
    exact = {name: value for name, value in (("sandbox_id", sandbox_id), ("state", state)) if value}
    query = select(approvals).filter_by(org_id=org_id, **exact)
    query = query.where(approvals.c.id < before) if before else query
    return every(Approval, db.execute(query.order_by(approvals.c.id.desc()).limit(count)))


def overdue(db: Connection, moment: datetime, count: int) -> list[str]:
    query = select(approvals.c.id).where(_IS_PENDING, approvals.c.expires_at <= moment)
    return list(db.scalars(query.limit(count)))


def count_pending(db: Connection) -> int:
    return db.scalar(select(func.count()).where(_IS_PENDING)) or 0
