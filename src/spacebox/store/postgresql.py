"""Transactions on PostgreSQL. Advisory locks give them the isolation that `Database.write` promises."""

import logging
import time
import zlib
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Engine, NullPool, create_engine
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from spacebox.model.errors import invalid
from spacebox.store.database import Database, StoreAway, T, Work

log = logging.getLogger(__name__)

_WRITERS, _READERS = 8, 4
_TRIES = 5
_DEFAULTS = {
    "application_name": "spacebox",
    "connect_timeout": 3,
    "tcp_user_timeout": 4000,
    "keepalives_idle": 2,
    "keepalives_interval": 1,
}
# A replica that is cut off in the middle of a transaction holds up the others for this long.
_SESSION = "SET idle_in_transaction_session_timeout = '8s'; SET lock_timeout = '30s'; SET jit = off"
_EVERYTHING, _SOMETHING = 0x53504143, 0x53504144
_RACES = (errors.DeadlockDetected, errors.SerializationFailure, errors.UniqueViolation)
_OUTAGES = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    errors.IdleInTransactionSessionTimeout,
    errors.ReadOnlySqlTransaction,  # as in a failover
)


def options(url: str) -> dict[str, Any]:
    try:
        return _DEFAULTS | conninfo_to_dict(url) | {"autocommit": True, "client_encoding": "utf8"}
    except psycopg.ProgrammingError:  # whose text may quote the password
        raise invalid("SPACE_DATABASE_URL has a parameter that PostgreSQL's client cannot read") from None


def open_engine(url: str) -> Engine:
    """Nothing begins a transaction but an explicit BEGIN."""
    chosen = options(url)

    def connect() -> psycopg.Connection[Any]:
        connection = psycopg.connect(**chosen)
        connection.execute(_SESSION)
        return connection

    return create_engine("postgresql+psycopg://", creator=connect, poolclass=NullPool, hide_parameters=True)


class Postgresql(Database):
    def __init__(self, url: str) -> None:
        super().__init__(open_engine(url), _WRITERS, _READERS)
        self.url = url
        self.replica_id: str | None = None
        """Once this is set, no write succeeds without that replica's lease."""
        self._failed_at = 0.0

    def _opening(self, writes: bool, about: str | None) -> list[str]:
        if not writes:
            return ["BEGIN ISOLATION LEVEL REPEATABLE READ"]
        lock = f"pg_advisory_xact_lock({_EVERYTHING}, 0)"
        if about is not None:
            key = zlib.crc32(about.encode()) >> 1
            lock = (
                f"pg_advisory_xact_lock_shared({_EVERYTHING}, 0), pg_advisory_xact_lock({_SOMETHING}, {key})"
            )
        lease = [f"SELECT FROM replicas WHERE id = '{self.replica_id}'"] if self.replica_id else []
        return ["BEGIN ISOLATION LEVEL READ COMMITTED", f"SELECT {lock}", *lease]

    def _hang_up(self) -> None:
        if connection := vars(self._local).pop("connection", None):
            self._connections.remove(connection)
            with suppress(SQLAlchemyError):
                connection.invalidate()

    def _transact(self, work: Work[T], writes: bool, about: str | None, asked: float) -> T:
        if asked < self._failed_at:  # or all that have queued up would wait for a timeout in turn
            raise StoreAway("it does not answer")
        for tries_left in reversed(range(_TRIES)):
            reused, begun = hasattr(self._local, "connection"), False
            try:
                with (connection := self._connection()).begin():
                    cursor: Any = connection.connection.cursor()
                    cursor.execute("; ".join(self._opening(writes, about)), prepare=False)
                    while cursor.nextset():
                        pass
                    if writes and self.replica_id and not cursor.rowcount:
                        raise StoreAway("this replica has lost its lease")
                    begun = True
                    return work(connection)
            except (DBAPIError, psycopg.Error) as error:
                cause = getattr(error, "orig", error)
                if isinstance(cause, _RACES) and tries_left:
                    continue
                if isinstance(cause, psycopg.DataError):
                    raise invalid("the request has a NUL character, or a number out of range") from None
                if not isinstance(cause, _OUTAGES):
                    raise
                self._hang_up()
                if reused and not begun and time.monotonic() - asked < 1:  # as after a restart of the server
                    continue
                if not reused and not begun:
                    self._failed_at = time.monotonic()
                log.warning("PostgreSQL: %s", " ".join(str(cause).split()))  # it names hosts and users
                raise StoreAway("it does not answer") from None
        raise StoreAway("it is too busy")
