"""Transactions. Each is one function that runs whole on a thread, so no cancellation can cut one short."""

import asyncio
import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event
from sqlalchemy.exc import OperationalError

from spacebox.model import occasions
from spacebox.model.errors import Code, SpaceError
from spacebox.store import audit, news, upgrade

T = TypeVar("T")

Work = Callable[[Connection], T]


class StoreAway(SpaceError):
    """The transaction may or may not have been committed."""

    def __init__(self, cause: object) -> None:
        super().__init__(Code.SERVICE_UNAVAILABLE, f"the store is unavailable: {cause}", retry_after=1)


def open_engine(path: Path) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        poolclass=NullPool,
        hide_parameters=True,  # an error's text would otherwise carry a command's environment into the log
        connect_args={"timeout": 30, "check_same_thread": False},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.isolation_level = None  # the driver's own BEGIN comes too late, after the first read
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "temp_store=MEMORY"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


class Database:
    def __init__(self, engine: Engine, writers: int, readers: int) -> None:
        self._engine = engine
        self._local = threading.local()
        self._connections: list[Connection] = []
        self._writers = ThreadPoolExecutor(writers, "store-writer")
        self._readers = ThreadPoolExecutor(readers, "store-reader")
        self.audits = True
        self.hearers: list[Callable[[object], None]] = []
        """Each is called with every item of `news.tell`."""

    def _connection(self) -> Connection:
        if not hasattr(self._local, "connection"):
            self._local.connection = self._engine.connect()
            self._connections.append(self._local.connection)
        connection: Connection = self._local.connection
        return connection

    def _transact(self, work: Work[T], writes: bool, about: str | None, asked: float) -> T:
        raise NotImplementedError

    async def read(self, work: Work[T]) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._readers, self._transact, work, False, None, time.monotonic())

    async def write(self, work: Work[T], about: str | None = None) -> T:
        """It runs alone; or, if it is `about` something, beside those that are about something else.

        Then it has to lock each row that it reads, if it writes by what it has read and they may too.
        `work` may be called again after a rollback.
        """
        loop, asked, occasion = asyncio.get_running_loop(), time.monotonic(), occasions.current()
        told: list[object] = []

        def whole(db: Connection) -> tuple[T, occasions.Deed | None]:
            told.clear()
            db.info[news.KEY], db.info[audit.KEPT] = told, self.audits
            result, deed = work(db), occasion.deed
            if deed and not deed.recorded and self.audits:
                audit.add(db, occasion.entry())
            return result, deed

        def commit() -> T:
            with occasions.during(occasion):
                result, deed = self._transact(whole, True, about, asked)
            if deed:
                deed.recorded = True
            if told and not loop.is_closed():
                loop.call_soon_threadsafe(self._tell, told)
            return result

        return await loop.run_in_executor(self._writers, commit)

    def _tell(self, told: list[object]) -> None:
        for item, hear in itertools.product(told, self.hearers):
            hear(item)

    async def upgrade(self) -> None:
        await self.write(upgrade.to_latest)

    def close(self) -> None:
        self._writers.shutdown()
        self._readers.shutdown()
        for connection in self._connections:
            with suppress(OperationalError):
                connection.close()


class Sqlite(Database):
    def __init__(self, path: Path) -> None:
        # It has one writer at a time. Queueing here is fair, and its own busy handler is not.
        super().__init__(open_engine(path), 1, 2)

    def _transact(self, work: Work[T], writes: bool, about: str | None, asked: float) -> T:
        try:
            with (connection := self._connection()).begin():
                connection.connection.cursor().execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                return work(connection)
        except (OperationalError, self._engine.dialect.loaded_dbapi.OperationalError) as error:
            raise StoreAway(getattr(error, "orig", error)) from error
