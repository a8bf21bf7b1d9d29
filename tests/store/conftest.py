"""A database with an organization, a user and a sandbox, on SQLite and on PostgreSQL."""

from contextlib import closing
from datetime import UTC, datetime

import pytest
from harness.stores import Postgresql

from spacebox.model.accounts import Organization, Role, User
from spacebox.model.sandboxes import Sandbox, SandboxSpec
from spacebox.model.shapes import Resources
from spacebox.model.states import State
from spacebox.store import accounts, sandboxes, upgrade
from spacebox.store.database import open_engine
from spacebox.store.postgresql import open_engine as open_postgresql


@pytest.fixture
def now():
    return datetime(2027, 1, 5, 8, 30, 0, 250001, UTC)


@pytest.fixture(scope="session")
def postgresql(sealed, tmp_path_factory):
    """With a database in which no test commits anything."""
    with closing(Postgresql(tmp_path_factory.mktemp("postgresql"))) as server:
        yield server.start()


@pytest.fixture(params=["sqlite", "postgresql"])
def empty(request, tmp_path, postgresql):
    on_sqlite = request.param == "sqlite"
    engine = open_engine(tmp_path / "store.db") if on_sqlite else open_postgresql(postgresql.url("postgres"))
    with engine.connect() as connection:
        connection.exec_driver_sql("BEGIN")
        yield connection


@pytest.fixture
def db(empty, now):
    upgrade.to_latest(empty)
    accounts.add_organization(empty, Organization("org", "default", now))
    accounts.add_user(empty, User("user", "org", "ada@local", Role.ADMIN, False, None, now))
    spec = SandboxSpec("seed", None, "etl", {}, {"job": 17, "nightly": True}, Resources(), None)
    sandboxes.add(empty, Sandbox("sbx", "org", spec, State.RUNNING, now, now, due_at=now))
    return empty
