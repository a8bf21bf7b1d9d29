"""Queries on the room that pods hold."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, exists, select

from spacebox.model.fleet import Reservation
from spacebox.model.shapes import Size
from spacebox.model.states import State
from spacebox.store.fleet_schema import reservations
from spacebox.store.rows import first
from spacebox.store.sandboxes import IS_STORED
from spacebox.store.schema import operations, sandboxes


@dataclass(frozen=True)
class Use:
    """A reservation, with how its sandbox stands."""

    reservation: Reservation
    state: State | None
    generation: int
    stored: bool
    busy: bool


def add(db: Connection, reservation: Reservation) -> None:
    db.execute(reservations.insert(), vars(reservation))


def of(db: Connection, sandbox_id: str, generation: int) -> Reservation | None:
    query = select(reservations).filter_by(sandbox_id=sandbox_id, generation=generation, evicted=False)
    return first(Reservation, db.execute(query))


def spare(db: Connection, size: Size, worker_ids: Collection[str]) -> Reservation | None:
    wanted = {"sandbox_id": None, "evicted": False, "vcpu": size.vcpu, "memory_mib": size.memory_mib}
    query = select(reservations).filter_by(**wanted).where(reservations.c.worker_id.in_(worker_ids))
    return first(Reservation, db.execute(query.limit(1).with_for_update(skip_locked=True)))


def uses(db: Connection) -> list[Use]:
    column = reservations.c
    busy = exists().where(operations.c.sandbox_id == column.sandbox_id, operations.c.completed_at.is_(None))
    standing = sandboxes.c.state, sandboxes.c.generation, IS_STORED, busy
    query = select(*standing, reservations).select_from(reservations)
    rows = db.execute(query.outerjoin(sandboxes, sandboxes.c.id == column.sandbox_id))
    return [
        Use(Reservation(*row), state, generation or 0, bool(stored), bool(is_busy))
        for state, generation, stored, is_busy, *row in rows
    ]


def update(db: Connection, name: str, **changes: Any) -> None:
    db.execute(reservations.update().filter_by(name=name), changes)


def remove(db: Connection, reservation: Reservation) -> None:
    """Unless a sandbox has taken it meanwhile."""
    db.execute(reservations.delete().filter_by(name=reservation.name, sandbox_id=reservation.sandbox_id))
