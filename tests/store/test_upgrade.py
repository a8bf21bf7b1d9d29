"""Migrations."""

import asyncio

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect

from spacebox.model.errors import Code, SpaceError
from spacebox.store import accounts, upgrade
from spacebox.store import fleet_schema as schema
from spacebox.store.database import Sqlite
from spacebox.store.postgresql import Postgresql


def test_the_migrations_produce_exactly_the_schema(db):
    context = MigrationContext.configure(db, opts={"compare_type": True, "compare_server_default": True})
    assert compare_metadata(context, schema.metadata) == []
    for table in schema.metadata.tables.values():  # Alembic does not compare primary keys
        key = inspect(db).get_pk_constraint(table.name)
        assert key["constrained_columns"] == table.primary_key.columns.keys()


def test_the_files_names_give_the_revisions_in_alembics_order(empty):
    scripts = ScriptDirectory.from_config(upgrade.alembic_config(empty))
    assert [script.revision for script in scripts.walk_revisions()][::-1] == upgrade.revisions()


def test_a_second_upgrade_keeps_the_data(db):
    upgrade.to_latest(db)
    assert accounts.get_organization(db, "org").name == "default"


def test_a_database_of_a_newer_spacebox_is_refused_and_left_alone(db):
    db.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(SpaceError, match=r"a newer spacebox .*revision 9999.*use that version") as refusal:
        upgrade.to_latest(db)
    assert refusal.value.code is Code.FAILED_PRECONDITION
    assert db.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() == "9999"


@pytest.mark.parametrize("on_sqlite", [True, False])
def test_an_interrupted_upgrade_leaves_nothing_and_can_be_repeated(tmp_path, postgresql, on_sqlite):
    def interrupted(connection):
        upgrade.to_latest(connection)
        raise InterruptedError

    def tables():
        return set(asyncio.run(database.read(lambda connection: inspect(connection).get_table_names())))

    database = (
        Sqlite(tmp_path / "store.db") if on_sqlite else Postgresql(postgresql.url(postgresql.new_database()))
    )
    try:
        with pytest.raises(InterruptedError):
            asyncio.run(database.write(interrupted))
        assert tables() == set()
        asyncio.run(database.upgrade())
        assert tables() == {*schema.metadata.tables, "alembic_version"}
    finally:
        database.close()
