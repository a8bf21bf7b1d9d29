"""Queries on workers, and on the tokens by which they join."""

from datetime import datetime
from typing import Any

from sqlalchemy import Connection, select

from spacebox.model.fleet import Worker
from spacebox.store.fleet_schema import join_tokens, workers
from spacebox.store.rows import every, first


def add(db: Connection, worker: Worker) -> None:
    db.execute(workers.insert(), vars(worker))


def get(db: Connection, worker_id: str) -> Worker | None:
    return first(Worker, db.execute(select(workers).filter_by(id=worker_id)))


def everyone(db: Connection) -> list[Worker]:
    return every(Worker, db.execute(select(workers).order_by(workers.c.id)))


def update(db: Connection, worker_id: str, **changes: Any) -> None:
    db.execute(workers.update().filter_by(id=worker_id), changes)


def remove(db: Connection, worker_id: str) -> None:
    db.execute(workers.delete().filter_by(id=worker_id))


def add_token(db: Connection, token_id: str, uses: int, expires_at: datetime) -> None:
    db.execute(join_tokens.insert(), {"id": token_id, "uses": uses, "expires_at": expires_at})


def use_token(db: Connection, token_id: str, now: datetime) -> bool:
    column = join_tokens.c
    query = join_tokens.update().where(column.id == token_id, column.uses > 0, column.expires_at > now)
    return db.execute(query.values(uses=column.uses - 1)).rowcount == 1
