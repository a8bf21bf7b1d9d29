"""Queries on the ports that have been opened or closed."""

from sqlalchemy import Connection, bindparam, select

from spacebox.model.ports import Exposure, Place
from spacebox.store.rows import every, first
from spacebox.store.schema import exposures

_AT = exposures.c.sandbox_id == bindparam("sandbox"), exposures.c.port == bindparam("number")
_GET = select(exposures).where(*_AT)


def get(db: Connection, place: Place) -> Exposure | None:
    return first(Exposure, db.execute(_GET, {"sandbox": place.sandbox_id, "number": place.port}))


def of_sandbox(db: Connection, sandbox_id: str) -> list[Exposure]:
    query = select(exposures).where(exposures.c.sandbox_id == sandbox_id).order_by(exposures.c.port)
    return every(Exposure, db.execute(query))


def put(db: Connection, exposure: Exposure) -> None:
    db.execute(exposures.delete().where(*_AT), {"sandbox": exposure.sandbox_id, "number": exposure.port})
    db.execute(exposures.insert(), vars(exposure))
